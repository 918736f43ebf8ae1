/* The settings, the devices, and each port's state, GID and MTU. */
#include <glob.h>
#include <limits.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>

#include "daemon/backend/verbs/errors.h"
#include "proto/failure.h"
#include "tools/epctl/doctor/probe/probe.h"

#define INSTALL_PROVIDER                                                                           \
	"load ib_uverbs, install ibverbs-providers, and give this user or container "              \
	"/dev/infiniband"

enum {
	IPV4_LINK_LOCAL_NET = 169 << 8 | 254
};

/* What discovery does not keep. */
struct port_facts {
	struct ibv_port_attr attributes;
	struct ibv_gid_entry gid;
	bool has_gid;
};

static void check_settings(struct node *node)
{
	struct check check = check_begin("config", NULL);
	int status = node_read_settings(node);

	/* The running daemon is not harmed, but it would not start again. */
	if (status)
		check_report_failure(&check, *node->daemons_backend ? VERDICT_WARN : VERDICT_FAIL,
				     "correct the file, and try 'epd --check-config'");
	else
		check_pass(&check, "%s %s", node->options.config_path,
			   node->options.config_is_missing ? "does not exist, so the defaults hold"
							   : "is valid");
}

/* Whether or not libibverbs can use them. */
static size_t count_kernels_devices(void)
{
	char pattern[PATH_MAX];
	glob_t devices;
	size_t count;

	snprintf(pattern, sizeof(pattern), "%s/class/infiniband/*", getenv("SYSFS_PATH") ?: "/sys");
	if (glob(pattern, GLOB_NOSORT, NULL, &devices))
		return 0;
	count = devices.gl_pathc;
	globfree(&devices);
	return count;
}

static void on_skipped_device(void)
{
	check_report_failure(&(struct check){.name = "devices"}, VERDICT_WARN,
			     "use an InfiniBand or RoCE NIC; epd leaves this one out");
}

static void judge_no_port(const struct check *check, const struct node *node)
{
	size_t known = count_kernels_devices();

	if (node->options.backend == &soft_backend)
		check_skip(check, "the settings ask for backend soft");
	else if (node_daemon_has_nics(node))
		check_report(
			check, VERDICT_SKIP, "run this on the host, or in the daemon's container",
			"the daemon has NICs that this process cannot open, and jobs need not");
	else if (known)
		check_report(check, VERDICT_FAIL, INSTALL_PROVIDER,
			     "none of the kernel's %zu RDMA devices can be used", known);
	else
		check_report(check, node->options.backend ? VERDICT_FAIL : VERDICT_WARN,
			     "to reach other nodes, load the NIC's driver",
			     "there is no RDMA device, so jobs stay within this node");
}

static void check_devices(struct node *node)
{
	struct check check = check_begin("devices", NULL);
	int status = node_find_ports(node, on_skipped_device);

	if (status && !node_daemon_has_nics(node))
		check_report_failure(&check, VERDICT_FAIL,
				     "load the NIC's driver, or correct 'nics' in the settings");
	else if (status && count_kernels_devices())
		check_report_failure(&check, VERDICT_WARN,
				     "correct 'nics' in the settings, or run this on the host");
	else if (!node->n_ports)
		judge_no_port(&check, node);
	else if (!strcmp(node->daemons_backend, soft_backend.name))
		check_report(&check, VERDICT_WARN,
			     "restart epd, which looks for NICs only at its start",
			     "the node has NICs, but the daemon uses none");
	else
		check_pass(&check, "%zu port%s can be opened", node->n_ports,
			   node->n_ports == 1 ? "" : "s");
}

static int query_facts(const struct port *port, uint64_t gid_index, struct port_facts *facts)
{
	struct ibv_context *context;
	int status = discovery_open_device(port->device, &context);

	if (status)
		return status;
	status = verbs_check(port->device, "ibv_query_port",
			     ibv_query_port(context, port->number, &facts->attributes));
	gid_index = gid_index == ANY_GID_INDEX ? port->state.gid_index : gid_index;
	facts->has_gid =
		!ibv_query_gid_ex(context, port->number, (uint32_t)gid_index, &facts->gid, 0) &&
		(facts->gid.gid.global.subnet_prefix || facts->gid.gid.global.interface_id);
	ibv_close_device(context);
	return status;
}

/* Jobs do without a port if another is up, unless the settings name it. */
static enum verdict verdict_on_loss(const struct node *node)
{
	for (size_t i = 0; i < node->n_ports && !node->options.nics; i++)
		if (node->ports[i].state.is_up)
			return VERDICT_WARN;
	return VERDICT_FAIL;
}

static bool check_port(const struct node *node, const struct port *port, struct port_facts *facts)
{
	struct check check = check_begin("port", port->state.address.name);

	if (query_facts(port, node->options.gid_index, facts)) {
		check_report_failure(&check, VERDICT_FAIL, "see the kernel's log");
		return false;
	}
	if (facts->attributes.state == IBV_PORT_ACTIVE)
		check_pass(&check, "%s, active at %g Gb/s",
			   port_link_name(port->state.address.link), port->state.mbits / 1000.0);
	else if (facts->attributes.state == IBV_PORT_DOWN)
		check_report(
			&check, verdict_on_loss(node),
			"check the cable and the switch, and for RoCE 'ip link set DEVICE up'; or "
			"leave the port out of 'nics'",
			"the link is down");
	else
		check_report(&check, verdict_on_loss(node), "start the fabric's subnet manager",
			     "the link is up, but the port is not active (%s)",
			     ibv_port_state_str(facts->attributes.state));
	return facts->attributes.state == IBV_PORT_ACTIVE;
}

static bool gid_is_link_local(const union ibv_gid *gid)
{
	struct in6_addr address;

	memcpy(&address, gid, sizeof(address));
	return IN6_IS_ADDR_V4MAPPED(&address)
		       ? ntohl(address.s6_addr32[3]) >> IN_CLASSB_NSHIFT == IPV4_LINK_LOCAL_NET
		       : IN6_IS_ADDR_LINKLOCAL(&address);
}

static void check_gid(const struct node *node, const struct port *port,
		      const struct port_facts *facts)
{
	const struct port_address *address = &port->state.address;
	struct check check = check_begin("gid", address->name);
	const char *remedy =
		node->options.gid_index == ANY_GID_INDEX
			? "give the port's interface an IP address"
			: "set gid-index to a RoCE v2 GID with an IP address, or to auto";
	char text[PORT_TEXT_BYTES];

	port_address_text(address, text);
	if (!facts->has_gid)
		check_report(&check, verdict_on_loss(node), remedy, "the port has no GID to use");
	else if (facts->gid.gid_type == IBV_GID_TYPE_ROCE_V1)
		check_report(&check, VERDICT_WARN, remedy,
			     "index %u is RoCE v1, which passes no router", port->state.gid_index);
	else if (address->link == PORT_ETHERNET && gid_is_link_local(&facts->gid.gid))
		check_report(&check, VERDICT_WARN, remedy,
			     "index %u, %s, is link-local and passes no router",
			     port->state.gid_index, text);
	else
		check_pass(&check, "index %u, %s", port->state.gid_index, text);
}

static unsigned mtu_bytes(enum ibv_mtu mtu)
{
	return 128U << mtu;
}

static void check_mtu(const struct port *port, const struct ibv_port_attr *attributes)
{
	struct check check = check_begin("mtu", port->state.address.name);

	if (attributes->active_mtu >= attributes->max_mtu)
		check_pass(&check, "%u bytes", mtu_bytes(attributes->active_mtu));
	else
		check_report(
			&check, VERDICT_WARN,
			port->state.address.link == PORT_ETHERNET
				? "set the MTU of the interfaces and the switches to 4200 or more"
				: "raise the MTU in the subnet manager and the switches",
			"%u bytes, where the port can do %u", mtu_bytes(attributes->active_mtu),
			mtu_bytes(attributes->max_mtu));
}

void probe_nics(struct node *node)
{
	static const char *const of_a_port[] = {"port", "gid", "mtu", "loopback", NULL};

	check_settings(node);
	check_devices(node);
	if (!node->n_ports)
		checks_skip(of_a_port, NULL, "there is no port to check");
	for (size_t i = 0; i < node->n_ports; i++) {
		const struct port *port = &node->ports[i];
		struct port_facts facts = {0};

		if (!check_port(node, port, &facts)) {
			checks_skip(of_a_port + 1, port->state.address.name,
				    "the port is not active");
			continue;
		}
		check_gid(node, port, &facts);
		check_mtu(port, &facts.attributes);
		probe_loopback(node, port);
	}
}
