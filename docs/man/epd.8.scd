epd(8)

# NAME

epd - lend a node's RDMA queues to GPU jobs

# SYNOPSIS

*epd* [_OPTION_]...

*epd* *--check-config* [_FILE_]

# DESCRIPTION

*epd* owns a node's RDMA queue pairs, doorbells and completion queues, and lends
them to jobs over a unix socket. It opens no network port.

It runs in the foreground and logs to standard error. Under systemd it takes its
socket from _epd.socket_, says when it is ready, feeds the watchdog for as long
as its loop and its engines move, and logs to the journal with fields.

Started as root, it drops CAP_NET_RAW and CAP_SYS_RAWIO before it opens a NIC.

# OPTIONS

*--config* _FILE_
	Read the settings from _FILE_, which must exist. _/dev/null_ means none.

*--check-config*
	Check the file and the flags, print what they set, and exit. A fault is
	named with its line, and an unknown key with the nearest known one.

*--replace*
	Take the socket over from the running daemon, with no refused connection,
	and serve all new jobs. That daemon keeps its running jobs, and exits after
	the last. It goes on serving if this one fails to start, or if their
	protocol, layout or handover versions differ. With no daemon running, just
	start. Under systemd, use *systemctl reload epd*, which does this once a new
	program is installed.

*--detach*
	Go to the background. The command prints the daemon's pid and exits with 0
	once that serves, or with 1 if it has failed.

*--version*, *--help*
	Print that, and exit.

Each key of *epd.conf*(5) is also a flag, as in *--max-queues* _1000_, which
overrides the file.

# SIGNALS

*SIGHUP*
	Read the file again, and apply its quotas and its log level. A bad file
	leaves the old settings in force.

*SIGTERM*
	Refuse new jobs, and exit after the last running one or after *grace*
	seconds.

*SIGINT*, or a second *SIGTERM*
	Exit at once. Running jobs lose their queues and are told.

# ENVIRONMENT

*EPD_CONFIG*
	The file of settings, unless *--config* names one.

*EPD_SOCKET*
	Where to listen. It overrides the file, and *--socket* overrides it.

# FILES

_/etc/epd/epd.conf_
	The settings. If it does not exist, the defaults hold.

_/run/epd/epd.sock_
	The socket.

# EXIT STATUS

0 after a clean stop or a good check, 1 for a failure, and 2 for wrong usage or a
bad file.

# SEE ALSO

*epd.conf*(5), *epctl*(1), *epbench*(1), and the manual in _share/doc/epd_ of the
install prefix.
