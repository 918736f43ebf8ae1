/*
 * epbench's command line. A new benchmark is a row of `commands` and a line in print_usage. A new
 * flag is a row of `flags`; unless some command lists it in `own_flags`, all commands take it.
 */
#include "tools/epbench/config.h"

#include <getopt.h>
#include <stdio.h>
#include <string.h>

#include "proto/util/failure.h"
#include "tools/common/flags.h"
#include "tools/epbench/bench.h"

#define MAX_SIZE (1ULL << 40)
#define MAX_ITERS (1ULL << 40)
#define SWEEP_FLAGS "type max-size blocks staged ranks-per-node"

enum {
	MAX_RANKS = 1024,
	MAX_WAVES = 65536,
	MAX_BLOCKS = 65536,
	MAX_SPLITS = 64,
	WORD_SIZE = sizeof(uint64_t),
};

const char *config_wanted_path(const struct config *config)
{
	const char *path = config->path ?: epd_variable("EPD_PATH");

	return path && *path ? path : "auto";
}

static int resolve_transfer(struct config *config)
{
	config->size = config->size ?: WORD_SIZE;
	return 0;
}

static int resolve_words(struct config *config)
{
	if (config->size && config->size != WORD_SIZE)
		return fail(EPD_ERR_INVALID, "%s always sends %d bytes; leave --size out",
			    config->command->name, WORD_SIZE);
	return 0;
}

static int resolve_queues(struct config *config)
{
	if (!strcasecmp(config_wanted_path(config), "auto"))
		config->path = "queue";
	return resolve_words(config);
}

static int resolve_post(struct config *config)
{
	if (!strcasecmp(config_wanted_path(config), "store"))
		return fail(EPD_ERR_INVALID,
			    "post measures queues, and path store has none; use queue");
	return resolve_queues(config);
}

static const struct command commands[] = {
	{"check", NULL, bench_check_resolve, "only report", 4, NULL, bench_check_rank},
	{"put", bench_put, resolve_transfer, "waves idle-queues", 2, "epbench"},
	{"get", bench_get, resolve_transfer, "waves idle-queues", 2, "epbench"},
	{"atomic", bench_atomic, resolve_words, "waves", 2, "epbench"},
	{"post", bench_post, resolve_post, "waves queues sustained", 1, "epbench"},
	{"setup", bench_setup, resolve_queues, "queues", 2, "epbench"},
	{"moe", bench_moe, bench_moe_resolve,
	 "mode method tokens hidden experts topk routing format blocks in-heap shrink "
	 "layout sums in-place ranks-per-node",
	 2, "epbench-moe"},
	{"alltoall", bench_alltoall, bench_sweep_resolve, SWEEP_FLAGS " mpi", 2, "epbench"},
	{"allgather", bench_allgather, bench_sweep_resolve, SWEEP_FLAGS, 2, "epbench"},
	{"reducescatter", bench_reduce_scatter, bench_sums_resolve, SWEEP_FLAGS, 2, "epbench"},
	{"allreduce", bench_allreduce, bench_sums_resolve, SWEEP_FLAGS, 2, "epbench"},
	{"overlap", bench_overlap, bench_overlap_resolve, "blocks hidden splits", 2, "epbench"},
};

static void print_usage(void)
{
	fputs("Usage: epbench BENCHMARK [OPTION]...\n"
	      "Starts ranks against $EPD_SOCKET, times what they send, and checks every byte.\n"
	      "\n"
	      "  check     stress every path that the nodes have; pass or fail, and a report\n"
	      "  put, get  rate, the engine's own rate, and latency, each beside its floor\n"
	      "  atomic    rate and latency of fetch-add and compare-swap\n"
	      "  post      rate of posting WQEs, beside the in-order protocol of other stacks\n"
	      "  setup     time to join a job and get connected queues\n"
	      "  moe       time of MoE dispatch and combine, each beside its floor\n"
	      "  alltoall, allgather, reducescatter, allreduce\n"
	      "            time and bandwidth of a collective, for a sweep of sizes\n"
	      "  overlap   how much of a transfer a GEMM hides: by ring, pipeline and bulk\n"
	      "\n",
	      stdout);
}

#define AT(field) offsetof(struct config, field)

static const struct flag flags[] = {
	{"--ranks", "N", "how many (2; post 1; check 4). Under a launcher, each process is one",
	 FLAG_NUMBER, AT(ranks), 1, MAX_RANKS},
	{"--path", "NAME",
	 "auto, store, queue, direct, relay, proxy or soft\n"
	 "($EPD_PATH; queue for post and setup)",
	 FLAG_NAME, AT(path), .choices = "auto store queue direct relay proxy soft"},
	{"--platform", "NAME", "cpu, cuda or hip ($EPD_PLATFORM, or the best there is)", FLAG_NAME,
	 AT(platform), .choices = "cpu cuda hip"},
	{"--size", "BYTES", "of a message, as in 4096, 64K or 1MiB (8). moe: of its buffer",
	 FLAG_BYTES, AT(size), 1, MAX_SIZE},
	{"--depth", "N", "of each queue, rounded up to a power of two", FLAG_NUMBER, AT(depth), 1,
	 EPD_MAX_DEPTH},
	{"--iters", "N", "operations in each measurement (setup: joins; post: whole waves)",
	 FLAG_NUMBER, AT(iters), 1, MAX_ITERS},
	{"--seconds", "S", "the length of the whole run", FLAG_SECONDS, AT(run_ns)},
	{"--waves", "N", "that post at once (put, get, atomic and post)", FLAG_NUMBER, AT(waves), 1,
	 MAX_WAVES},
	{"--queues", "N", "post: that the waves share. setup: that each rank gets (256)",
	 FLAG_NUMBER, AT(queues), 1, EPD_MAX_SET_QUEUES},
	{"--sustained", NULL, "post: with --waves or --queues, go round the ring, not in bursts",
	 FLAG_SWITCH, AT(sustained)},
	{"--idle-queues", "N",
	 "put, get: keep this many more open, and time a first message on each", FLAG_NUMBER,
	 AT(idle_queues), 0, EPD_MAX_SET_QUEUES},
	{"--processes", NULL, "a process for each rank on a GPU too, where they then take turns",
	 FLAG_SWITCH, AT(processes)},
	{"--host-heap", NULL, "the heap is host memory on a GPU too", FLAG_SWITCH, AT(host_heap)},
	{"--json", NULL, NULL, FLAG_SWITCH, AT(json)},
	{.help = "  --json, --version, --help\n"
		 "\nFor check, whose ranks are processes, and whose checks share --seconds (120):"},
	{"--only", "NAME", "signal, doorbell, get, pairs, moe-ll, moe-ht, or a collective",
	 FLAG_NAME, AT(only),
	 .choices = "signal doorbell get pairs moe-ll moe-ht alltoall allgather reducescatter "
		    "allreduce"},
	{"--report", "FILE", "where rank 0 writes the JSON report (epbench-check.json)", FLAG_NAME,
	 AT(report_file)},
	{.help = "\nFor moe:"},
	{"--mode", "NAME",
	 "ll for low latency, or ht for high throughput (ll).\n"
	 "As threads on a GPU, ll has 8 ranks and ht has 4",
	 FLAG_CHOICE, AT(mode), .choices = "ll ht"},
	{"--method", "NAME",
	 "how ll is timed: auto, whole, split, together or chained\n"
	 "(auto: whole where ranks share a GPU, and else together)",
	 FLAG_CHOICE, AT(method), .choices = "auto whole split together chained"},
	{"--tokens", "N", "of each rank (on a GPU 128 for ll and 4096 for ht; on the CPU 16)",
	 FLAG_NUMBER, AT(tokens), 1, EPD_MOE_MAX_TOKENS},
	{"--hidden", "N", "channels of a token, a multiple of 8 (7168; on the CPU 256)",
	 FLAG_NUMBER, AT(hidden), 1, EPD_MOE_MAX_HIDDEN},
	{"--experts", "N", "of all ranks together (256)", FLAG_NUMBER, AT(experts), 1,
	 EPD_MOE_MAX_EXPERTS},
	{"--topk", "N", "experts that each token goes to (8)", FLAG_NUMBER, AT(topk), 1,
	 EPD_MOE_MAX_TOPK},
	{"--routing", "NAME", "uniform, or skewed towards the first experts (uniform)", FLAG_CHOICE,
	 AT(routing), .choices = "uniform skewed"},
	{"--format", "NAME", "of dispatched rows: fp8 or bf16 (fp8)", FLAG_CHOICE, AT(format),
	 .choices = "fp8 bf16"},
	{"--layout", "NAME", "of received rows: padded, plain or grouped (ll: padded; ht: plain)",
	 FLAG_CHOICE, AT(layout), .choices = "auto padded plain grouped"},
	{"--sums", "NAME", "that a plain or grouped combine makes first: none, rank or node (none)",
	 FLAG_CHOICE, AT(sums), .choices = "auto none rank node"},
	{"--in-place", NULL, "ll: a token's owner reads the experts' output where it lies",
	 FLAG_SWITCH, AT(in_place)},
	{"--blocks", "N", "of each rank's kernels (ll: one an SM; ht: 20, on AMD 64)", FLAG_NUMBER,
	 AT(blocks), 1, MAX_BLOCKS},
	{"--in-heap", NULL, "ht: received rows lie in the heap, and need no staging", FLAG_SWITCH,
	 AT(in_heap)},
	{"--shrink", NULL, "make a buffer that masks dead ranks", FLAG_SWITCH, AT(shrink)},
	{"--ranks-per-node", "N",
	 "ranks of one machine act as nodes of so many, with queues between", FLAG_NUMBER,
	 AT(ranks_per_node), 1, EPD_MOE_MAX_RANKS},
	{.help = "\nFor collectives, which have 4 ranks as threads on a GPU:"},
	{"--size", "BYTES", "for each peer, in place of the sweep; for allreduce, the whole buffer",
	 FLAG_HELP_ONLY},
	{"--max-size", "BYTES", "where the sweep ends (16M)", FLAG_BYTES, AT(max_size), WORD_SIZE,
	 MAX_SIZE},
	{"--type", "NAME", "fp32, bf16 or fp16; also fp8 where nothing is summed (fp32)",
	 FLAG_CHOICE, AT(type), .choices = "fp32 bf16 fp16 fp8"},
	{"--blocks", "N", "the most that a rank's kernel uses (32; 2 for overlap; 1 on the CPU)",
	 FLAG_HELP_ONLY},
	{"--ranks-per-node", "N", "as for moe", FLAG_HELP_ONLY},
	{"--staged", NULL, "the buffers lie outside the heap", FLAG_SWITCH, AT(staged)},
	{"--mpi", NULL, "alltoall, on the CPU under mpirun: beside Open MPI's MPI_Alltoall",
	 FLAG_SWITCH, AT(mpi)},
	{"--hidden", "N", "overlap: BF16 values in a row (4096; without a BLAS 64)",
	 FLAG_HELP_ONLY},
	{"--splits", "N", "overlap: pieces of the pipeline (8)", FLAG_NUMBER, AT(splits), 1,
	 MAX_SPLITS},
	{.help = "\nExit codes: 0 verified, 1 wrong data or a failed rank, 2 wrong usage, 3 no "
		 "daemon."},
};

enum {
	N_COMMANDS = sizeof(commands) / sizeof(commands[0]),
	N_FLAGS = sizeof(flags) / sizeof(flags[0]),
	HELP_COLUMN = 19,
};

static const struct flag_table flag_table = {"epbench", flags, N_FLAGS, HELP_COLUMN, print_usage};

static int find_command(struct config *config, char **words)
{
	if (!words[0])
		return fail(EPD_ERR_INVALID, "name a benchmark, such as put; see --help");
	if (words[1])
		return fail(EPD_ERR_INVALID, "unexpected argument '%s'; see --help", words[1]);
	for (size_t i = 0; i < N_COMMANDS; i++) {
		if (!strcmp(words[0], commands[i].name)) {
			config->command = &commands[i];
			return 0;
		}
	}
	return fail(EPD_ERR_INVALID, "there is no benchmark '%s'; see --help", words[0]);
}

/* A flag that no command calls its own is for all of them. */
static bool command_takes(const struct command *command, const struct flag *flag)
{
	for (size_t i = 0; i < N_COMMANDS; i++)
		if (flag_is_among(flag, commands[i].own_flags))
			return flag_is_among(flag, command->own_flags);
	return true;
}

int config_parse(struct config *config, int argc, char **argv)
{
	bool given[N_FLAGS] = {0};

	*config = (struct config){0};
	TRY(flags_parse(&flag_table, argc, argv, false, config, given));
	TRY(find_command(config, argv + optind));
	for (size_t i = 0; i < N_FLAGS; i++)
		if (given[i] && !command_takes(config->command, &flags[i]))
			return fail(EPD_ERR_INVALID, "%s does not go with %s", flags[i].name,
				    config->command->name);
	return config->command->resolve(config);
}
