epctl(1)

# NAME

epctl - look into epd and its jobs, and say why one is stuck

# SYNOPSIS

*epctl* [_COMMAND_] [_OPTION_]...

*epctl run* [*-n* _N_] [*--private*] -- _PROGRAM_...

# DESCRIPTION

*epctl* asks the node's daemon. A user sees their own jobs; the host's root and
the daemon's user see all. _JOB_ is a job's name, id or key, and *id:*_N_ always
means an id. A value that cannot be seen is shown as unknown, and never as
zero. After an upgrade, each command also covers the jobs of the daemons that
were replaced.

# COMMANDS

*health*
	The node on one screen: ports, pool, jobs and recent errors. This is the
	default.

*status*
	The daemon, how much it holds, and its warnings, such as of a GPU whose NIC
	is far from it.

*nics*
	Each port, the GPUs that get it, and its engine's counters.

*jobs*
	Each job's ranks, their traffic, faults, masks and long waits.

*queues*
	Each queue's progress.

*top*
	Live rates by job and queue, and a map of the traffic between ranks.

*explain* [_JOB_]
	Why a job is stuck, has failed or has split, which rank the others wait for,
	and what to do. It follows a process into its other jobs. *joining:*_NAME_ is
	a job whose ranks have not all come.

*dump* _QUEUE_
	The last WQEs and CQEs of the queue with that QPN, decoded.

*events*
	What has happened, also to jobs that have ended.

*doctor*
	Checks the socket, the settings, memlock, the NICs and the GPUs, and makes a
	transfer. Each check passes, warns, fails or is skipped, with a remedy. It
	needs no daemon.

*metrics*
	Counters and gauges, as Prometheus text.

*drain*
	Makes the node refuse new jobs. For the host's root and the daemon's user.

*evict* _JOB_
	Takes a job's queues away, and ends its waits. For the host's root, the
	daemon's user and the job's owner.

*config*
	The daemon's settings, and where each came from. For the host's root and the
	daemon's user.

*run*
	Runs a program against the node's daemon, or else against a private one,
	which reads no file of settings.

# OPTIONS

*epctl --help* says which commands take each of these.

*--json*
	Print JSON.

*--socket* _PATH_
	The daemon's. The default is *EPD_SOCKET*, or else _/run/epd/epd.sock_.

*--timeout* _SECONDS_
	How long to wait for each of the daemon's answers (5), or for all of
	*doctor*'s checks (30).

*--job* _JOB_, *--rank* _N_, *--nic* _NAME_, *--peer* _N_, *--path* _NAME_
	Show only what belongs to that job, rank, NIC, peer or path.

*--stalled*
	Show only what has failed or does not move.

*--stall-time* _SECONDS_
	How long without progress makes a stall (1).

*--check*
	For *health* and *explain*: exit with 5 if the node is unhealthy, or the job
	is stuck or has split.

*--from* _FILE_
	For *explain*: merge the JSON that it printed on other nodes, plain or as
	*srun -l* and *pdsh* label it. _-_ is standard input.

*--interval* _SECONDS_, *--count* _N_
	For *top*: the time between frames, and their number.

*--last* _N_
	For *dump*, the slots to show; for *events*, the events.

*-f*, *--follow*
	For *events*: go on, and print each as it comes.

*--wait* _SECONDS_
	For *drain*: wait this long for the running jobs to end.

*--undo*
	For *drain*: take new jobs again.

*-n*, *--ranks* _N_
	For *run*: start that many ranks, each with *RANK* and *WORLD_SIZE* set.

*--private*
	For *run*: start a private daemon even if the node has one.

*--version*, *--help*
	Print that, and exit.

# EXIT STATUS

[[ 0
:[ Success. For *doctor*, there may be warnings
|  1
:  Failure. For *doctor*, a check has failed
|  2
:  Wrong usage
|  3
:  No daemon
|  4
:  No such job or queue
|  5
:  *--check* or *--wait* was not met

*run* exits as its program does.

# EXAMPLE

Why is job _train_ stuck, on all of its nodes?

```
srun --jobid 1234 --overlap --ntasks-per-node 1 -l epctl explain train --json |
	epctl explain train --from -
```

# SEE ALSO

*epd*(8), *epd.conf*(5), *epbench*(1)
