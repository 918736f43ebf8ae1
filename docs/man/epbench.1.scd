epbench(1)

# NAME

epbench - time what ranks send through epd, and check every byte

# SYNOPSIS

*epbench* _BENCHMARK_ [_OPTION_]...

# DESCRIPTION

*epbench* starts its own ranks against the daemon at *EPD_SOCKET*, or else
_/run/epd/epd.sock_. They are threads on a GPU, and processes on the CPU. Under a
launcher such as *srun*, each process is one rank. *epbench --help* has the
defaults.

# BENCHMARKS

*check*
	Stress every path that the nodes have: signals, doorbells, gets, MoE and the
	collectives. It prints a pass or a fail for each, with the remedy, and the
	bandwidth and latency of each pair of NICs. Run it first on new hardware.

*put*, *get*
	Rate and latency, each beside its floor.

*atomic*
	Rate and latency of fetch-add and compare-swap.

*post*
	The rate of posting WQEs.

*setup*
	The time to join a job and get connected queues.

*moe*
	MoE dispatch and combine.

*alltoall*, *allgather*, *reducescatter*, *allreduce*
	A collective, for a sweep of sizes.

*overlap*
	How much of a transfer a GEMM hides.

# OPTIONS

*--ranks* _N_
	How many ranks to start.

*--path* auto | store | queue | direct | relay | proxy | soft
	Force a path. queue is whichever path this daemon's queues take.

*--platform* cpu | cuda | hip
	Where the kernels run.

*--size* _BYTES_
	The size of a message, or for *moe* of its buffer. For a collective, one
	size in place of the sweep.

*--depth* _N_
	The WQEs in each send queue.

*--iters* _N_, *--seconds* _S_
	The operations in each measurement, or the length of the whole run.

*--waves* _N_
	How many warps post at once.

*--queues* _N_
	For *post*, the queues that the waves share; for *setup*, those of each rank.

*--sustained*
	For *post*: go round the ring, not in bursts.

*--idle-queues* _N_
	For *put* and *get*: keep more open, and time a first message on each.

*--processes*
	A process for each rank on a GPU too.

*--host-heap*
	The heap is host memory on a GPU too.

*--json*
	Print one JSON object in place of the table.

*--version*, *--help*
	Print that, and exit.

## For check

Its ranks are processes, and its checks share *--seconds*, which is 120.

*--only* _NAME_
	One check: signal, doorbell, get, pairs, moe-ll, moe-ht, alltoall, allgather,
	reducescatter or allreduce.

*--report* _FILE_
	Where rank 0 writes the JSON report, in place of _epbench-check.json_.

## For moe

*--mode* ll | ht
	Low latency, or high throughput.

*--method* auto | whole | split | together | chained
	How ll is timed. whole and split need ranks that share a GPU, where auto is
	whole; elsewhere it is together. chained adds what forwarding costs.

*--tokens* _N_, *--hidden* _N_, *--experts* _N_, *--topk* _N_
	A rank's tokens, a token's channels, all experts, and those of a token.

*--routing* uniform | skewed, *--format* fp8 | bf16
	How experts are drawn, and how rows travel.

*--blocks* _N_
	The blocks of each rank's kernels, also for collectives.

*--layout* padded | plain | grouped, *--sums* none | rank | node
	How received rows lie, and the partial sums of a plain or grouped combine.

*--in-place*
	For ll: a token's owner reads the experts' output where it lies.

*--in-heap*
	For ht: received rows lie in the heap.

*--shrink*
	The buffer masks dead ranks.

*--ranks-per-node* _N_
	Ranks of one machine act as nodes of so many, with queues between them.

## For collectives

*--max-size* _BYTES_
	Where the sweep ends.

*--type* fp32 | bf16 | fp16 | fp8
	The elements' type. fp8 is not for sums.

*--ranks-per-node* _N_
	As for *moe*.

*--staged*
	The buffers lie outside the heap.

*--mpi*
	For *alltoall* on the CPU under *mpirun*: compare with Open MPI.

*--splits* _N_
	For *overlap*: the pieces of the pipeline. *--hidden* sets the length of a row.

# EXIT STATUS

0 if the data was verified, 1 for wrong data or a failed rank or check, 2 for wrong
usage, and 3 if there is no daemon.

# EXAMPLE

```
epctl run -- epbench put --path queue --size 64K
srun -N 4 --ntasks-per-node 8 epbench check
```

# SEE ALSO

*epd*(8), *epctl*(1)
