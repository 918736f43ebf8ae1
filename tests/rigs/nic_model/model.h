/*
 * A stand-in for the kernel's mlx5 driver and for the NICs behind it, loaded with LD_PRELOAD under
 * the real libibverbs and libmlx5. A process is one host, and a thread plays its NICs. It knows
 * the NICs of other hosts by their addresses, and reaches them through wire.c.
 *
 * $MLX5_MODEL names a folder that machine.py has made. The lines of its file `setup` are run at the
 * start, and more are taken on its socket `control`; control.c lists them. Why something failed is
 * told on stderr. What no correct program does is also counted, as a complaint.
 *
 * One lock guards everything here. Functions that can fail give 0 or an errno.
 */
#ifndef EPD_TESTS_RIGS_NIC_MODEL_MODEL_H
#define EPD_TESTS_RIGS_NIC_MODEL_MODEL_H

#include <infiniband/mlx5dv.h>
#include <rdma/ib_user_verbs.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/queue.h>

#include "tests/rigs/nic_model/register.h"

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

enum {
	PAGE_BYTES = 4096,
	MAX_DEVICES = 128,
	MAX_HOSTS = 16,
	MAX_GIDS = 16,
	MAX_SUBNETS = 256,
	MAX_MESSAGE = 1 << 30,
	MAX_READS = 16, /* and atomics, in flight on a QP */
	MAX_RING_BLOCKS = 32768,
	ONLY_PORT = 1,
	NUMBER_MASK = 0xffffff, /* QPNs, PSNs, user indices and a CQ's consumer index */
};

struct gid {
	bool valid;
	enum ibv_gid_type type;
	union ibv_gid address;
	unsigned prefix_bits; /* of all 128 */
	unsigned subnet;      /* on InfiniBand, the fabric */
	bool is_elsewhere;    /* its interface is in another network namespace */
};

struct device {
	char name[IBV_SYSFS_NAME_MAX];
	bool roce;
	bool up;
	bool atomics;
	bool foreign; /* mlx5dv disowns it, so that it passes for another maker's */
	unsigned host;
	uint32_t ece; /* the options that it offers; 0 if it has no ECE */
	uint16_t lid;
	uint8_t mtu, speed, width; /* coded as in ibv_port_attr */
	struct gid gids[MAX_GIDS];
	STAILQ_HEAD(, late_write) late_writes;
};

enum kind {
	KIND_CONTEXT,
	KIND_UAR,
	KIND_PD,
	KIND_MR,
	KIND_CQ,
	KIND_QP,
	KIND_COUNT,
};

/* The first member of each of the structs below. */
struct object {
	enum kind kind;
	uint32_t handle;
	struct context *context;
	unsigned users;
	uint64_t pinned_bytes;
	TAILQ_ENTRY(object) link;
};

struct context {
	struct object object;
	struct device *device;
	ino_t inode; /* of the command fd */
	int event_reader, event_writer;
	unsigned uars_made;
};

struct uar {
	struct object object;
	uint8_t *page; /* twice its size, so that register.c leaves it alone */
	struct doorbell_table *table;
	LIST_HEAD(, qp) qps;
};

/* What an MR's key allows. */
struct grant {
	uint32_t key, pd_handle, access;
	uint8_t *memory; /* NULL for a dma-buf that the CPU cannot map */
	uint64_t iova, length;
};

struct mr {
	struct object object;
	struct object *pd;
	struct grant grant;
	void *mapping; /* of a dma-buf */
	size_t mapping_bytes;
};

struct cq {
	struct object object;
	struct mlx5_cqe64 *ring;
	const __be32 *record;
	uint32_t entries, produced;
	bool ignores_overrun;
};

struct qp {
	struct object object;
	struct object *pd;
	struct cq *cq;
	struct uar *uar;
	LIST_ENTRY(qp) on_uar;
	struct device *device;
	uint32_t number, user_index, context_handle, pd_handle;
	uint64_t user_handle;
	bool scatters_to_cqe;

	const uint8_t *ring;
	const __be32 *record;
	uint32_t blocks;
	uint16_t consumer; /* the oldest WQE that is not complete */
	uint16_t fetched;  /* the end of those in flight */
	uint16_t producer; /* as the record had it at the last doorbell */
	TAILQ_HEAD(wqe_list, wqe) in_flight;
	unsigned n_in_flight;
	uint64_t bytes_in_flight;
	uint64_t random;
	uint64_t give_up_at; /* while its peer does not answer */

	enum ibv_qp_state state;
	struct ib_uverbs_modify_qp given; /* each attribute, as it was last set */
	struct device *peer_device;
	uint32_t ece;
	uint32_t events;
	uint64_t wqes, reads, doorbells, peak_bytes;
	uint64_t ordered_wqes; /* that had the strong-ordering fence */
	uint64_t passes;       /* times that a WQE was executed before an earlier one */
};

/* A QP as the other end meets it. Devices are given by their numbers. */
struct qp_end {
	unsigned device, peer_device;
	uint32_t number, pd_handle;
	enum ibv_qp_state state;
	struct ib_uverbs_modify_qp given;
};

TAILQ_HEAD(object_list, object);

/* What becomes of the order of a QP's WQEs, and what QUERY_QP says about it. */
enum ordering {
	ORDERING_RELAXED,
	ORDERING_STRICT,
	ORDERING_UNTOLD,  /* relaxed, and QUERY_QP fails */
	ORDERING_MISTOLD, /* relaxed, and QUERY_QP says strict, which takes epd's safeguard out */
	ORDERING_COUNT,
};

/* Of a NIC's writes to memory. */
enum pci_ordering {
	PCI_ORDERING_PER_KEY,
	PCI_ORDERING_FORCED,	   /* as with PCI_WR_ORDERING=force_relax */
	PCI_ORDERING_RELAXED_KEYS, /* the NIC has no others */
	PCI_ORDERING_UNTOLD,	   /* its firmware lacks the capability to tell */
	PCI_ORDERING_COUNT,
};

struct model {
	struct device devices[MAX_DEVICES];
	unsigned n_devices;
	unsigned host;				   /* that this process plays */
	uint8_t routers[MAX_SUBNETS][MAX_SUBNETS]; /* between two subnets; 0 if there is no route */
	struct object_list live[KIND_COUNT];
	struct object_list destroyed_qps;
	uint64_t pinned_bytes, memlock;
	uint64_t complaints, stray_doorbells, untrapped_doorbells, dmabufs_registered;
	uint64_t seed;
	enum ordering ordering;
	enum pci_ordering pci_ordering;
	unsigned fewer_rd_atomics; /* by which max_qp_init_rd_atom is below MAX_READS */
	bool minds_capabilities;
	bool paused, writes_land_late, has_no_delays;
	uint64_t payloads_wait_over; /* bytes; 0: none waits */
	uint64_t paths_to_lose;
	bool lacks_write_combining;
	bool accepts_local; /* as Linux's sysctl accept_local */
};

extern struct model model;

/* model.c */
void model_lock(void);
void model_unlock(void);
bool model_is_wanted(void);
void model_start_thread(void *(*run)(void *), const char *name);
#define PRINTF_LIKE __attribute__((format(printf, 1, 2)))
PRINTF_LIKE void model_explain(const char *format, ...);
PRINTF_LIKE void model_complain(const char *format, ...);
_Noreturn void model_die(const char *what);
void *model_allocate(size_t bytes);

/* object.c */
void *object_new(enum kind kind, struct context *context, size_t size);
/* These give NULL unless it is live and of that kind; the second, unless it is that context's. */
void *object_find(enum kind kind, uint64_t handle);
void *object_find_in(const struct context *context, enum kind kind, uint64_t handle);
bool object_can_pin(uint64_t bytes);
void object_pin(struct object *object, uint64_t bytes);
void object_destroy(struct object *object);

/* context.c */
struct context *context_of(int fd);
void context_close(struct context *context);
void context_raise(struct context *context, enum ibv_event_type type, uint64_t element);
/* Takes back the unread events about `element`, and counts them. */
uint32_t context_recall(struct context *context, uint64_t element);

/* device.c */
struct device *device_named(const char *name);
void device_set_port(struct device *device, bool up);

/* node.c: the device whose node `fd` is, or NULL. */
struct device *node_device(int fd);

/* mr.c. These two give NULL unless the key grants `access` to all these bytes. */
uint8_t *grant_resolve(const struct grant *grant, uint32_t pd_handle, uint32_t key,
		       uint64_t address, uint64_t length, uint32_t access);
uint8_t *mr_resolve(const struct object *pd, uint32_t key, uint64_t address, uint64_t length,
		    uint32_t access);
uint32_t mr_handle_of(uint32_t key);
void mr_release(struct mr *mr);

/* cq.c: a syndrome of 0 is success. */
void cq_complete(const struct qp *qp, uint8_t opcode, uint32_t bytes, uint8_t syndrome);

/* qp.c */
struct qp *qp_numbered(const struct device *device, uint32_t number);
void qp_set_state(struct qp *qp, enum ibv_qp_state state);
void qp_release(struct qp *qp);
void qp_fail_with_event(struct qp *qp, enum ibv_event_type event);

/* fabric.c */
int fabric_resolve(const struct device *from, const struct ib_uverbs_qp_dest *path,
		   struct device **to);
struct qp_end fabric_end_of(const struct qp *qp);
/* Why `responder`, which has the number that `requester` sends to, does not answer; or NULL. */
const char *fabric_obstacle(const struct qp_end *requester, const struct qp_end *responder);

/* ring.c */
void ring_read_record(struct qp *qp);
/* Gives whether it did anything. */
bool ring_run(struct qp *qp);
/* Forgets what is in flight, as if it had not been fetched. */
void ring_abandon(struct qp *qp);

/* dma.c: what a NIC does to memory. */
void dma_write(struct device *device, void *to, const void *from, size_t bytes);
void dma_write_payload(struct device *device, void *to, const void *from, size_t bytes);
void dma_before_access(struct device *device, const void *memory, size_t bytes);
void dma_flush(struct device *device);

/* nic.c */
void nic_start(void);
void nic_take_doorbells(struct uar *uar);
/* After each change of a QP's state. */
void nic_expect_doorbells(const struct qp *qp);

/* wire.c. The hosts' files are in `folder`; a host that is alone only starts. */
void wire_join(const char *folder);
void wire_start(void);
void wire_list_port(const struct device *device);
void wire_list_qp(const struct qp *qp);
void wire_list_mr(uint32_t handle, const struct grant *grant);

/* control.c and report.c */
void control_start(const char *folder);
void report_state(FILE *out);
void report_qps(FILE *out);
void report_mrs(FILE *out);

#endif
