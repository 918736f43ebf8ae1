/* A client that speaks the control protocol itself, and so can do what libepd never would. */
#ifndef EPD_TESTS_RIGS_RAW_CLIENT_H
#define EPD_TESTS_RIGS_RAW_CLIENT_H

#include <string.h>

#include "libclient/base/connection.h"
#include "proto/util/clock.h"
#include "proto/util/failure.h"
#include "proto/util/memfd.h"
#include "tests/support/case.h"

#define HANG_NS (60 * NS_PER_S)

enum {
	RAW_HEAP_BYTES = 4 << 20
};

/* As CHECK_FAILS, for calls that do not go through libepd. */
#define CHECK_ANSWER(call, status, words) raw_check(__FILE__, __LINE__, call, status, words)
#define CHECK_DONE(call) CHECK_ANSWER(call, 0, "")
#define AWAIT(condition)                                                                           \
	for (uint64_t began = clock_now(); !(condition); clock_sleep(100 * NS_PER_US))             \
	(clock_now() - began < HANG_NS ? (void)0                                                   \
				       : case_fail(__FILE__, __LINE__, "never: %s", #condition))

/* The packets for a set that has queues on one NIC. */
#define RAW_CREATE_SET(queues)                                                                     \
	PACKET_OF(CREATE_SET, create_set,                                                          \
		  (&(Wire__CreateSet){PROTOBUF_C_MESSAGE_INIT(&wire__create_set__descriptor), 1,   \
				      (Wire__CreateQueues *[]){queues}}))
#define RAW_CONNECT_SET(queues)                                                                    \
	PACKET_OF(CONNECT_SET, connect_set,                                                        \
		  (&(Wire__ConnectSet){PROTOBUF_C_MESSAGE_INIT(&wire__connect_set__descriptor), 1, \
				       (Wire__ConnectQueues *[]){queues}}))

struct raw_client {
	struct connection connection;
	uint32_t rank;
	uint8_t *heap;
	uint32_t heap_key;
	int status_fd;
	int report_fd;
};

/* A valid request to join a job of two, for a case to send or to spoil first. */
struct raw_join {
	Wire__Join join;
	Wire__Heap heap;
	uint8_t secret[JOB_SECRET_BYTES];
};

struct raw_region {
	uint32_t id;
	uint32_t key;
};

void raw_check(const char *file, int line, int found, int due, const char *words);

int raw_memfd(size_t bytes, int seals);
void raw_connect(struct raw_client *client);
/* For requests that `done` answers. */
int raw_call(struct raw_client *client, Wire__Packet request, int fd);

void raw_join_init(struct raw_join *request, uint32_t rank, uint8_t secret);
int raw_join_send(struct raw_client *client, struct raw_join *request, int heap_fd);
int raw_connect_queues(struct raw_client *client, Wire__ConnectQueues request);
int raw_open_nics(struct raw_client *client, Wire__OpenNics request, int fd);
/* Connects, joins and opens NIC 0, with a heap of RAW_HEAP_BYTES. */
void raw_join(struct raw_client *client, uint32_t rank, uint8_t secret);

int raw_add_region(struct raw_client *client, int fd, uint64_t offset, uint64_t length,
		   struct raw_region *added);
int raw_remove_region(struct raw_client *client, uint32_t id);
int raw_leave(struct raw_client *client);

#endif
