#!/bin/busybox sh
# shellcheck shell=dash
# The guest's first process. Under /host it shows the host's files, with writes kept in the guest's
# memory. Then it runs each script that the console names, from the folder that both can write.
# With $SYSTEMD set, it leaves that to a child, and becomes systemd in /host.
set -e
/bin/busybox --install -s /bin
while read -r module; do
	insmod "/modules/$module"
done </modules/order

NINE_P=trans=virtio,version=9p2000.L,msize=512000
mkdir -p /lower /changes /host /exchange /proc
mount -t proc proc /proc
mount -t devtmpfs dev /dev
mount -t 9p -o "$NINE_P,ro,cache=loose" host /lower
mount -t 9p -o "$NINE_P" exchange /exchange
mount -t tmpfs changes /changes
mkdir /changes/upper /changes/work /dev/shm
layers=/lower
if [ -n "$SYSTEMD" ]; then
	mkdir /systemd
	mount -t 9p -o "$NINE_P,ro,cache=loose" systemd /systemd
	layers=/systemd:/lower
fi
mount -t overlay -o lowerdir=$layers,upperdir=/changes/upper,workdir=/changes/work root /host
mount -t proc proc /host/proc
mount -t sysfs sys /host/sys
# A checkout may be there, and the guest's own /dev would hide it.
mount --bind /host/dev/shm /dev/shm
mount --rbind /dev /host/dev
ip link set lo up

# The script's pid is its process group, which the host can signal.
run() {
	setsid sh "$1.sh" </dev/null >"$1.out" 2>"$1.err" &
	echo $! >"$1.pid"
	wait $!
	echo $? >"$1.code"
}

serve() {
	set +e
	stty -echo
	echo ready >/exchange/ready
	while read -r name; do
		run "/exchange/$name" &
	done
}

# None of the host's services may start, and nothing may take this for the host's container.
clear_hosts_units() {
	mkdir -p /host/etc/systemd /host/usr/lib/systemd
	cd /host
	rm -rf etc/systemd/system/* etc/systemd/system.conf.d etc/systemd/system-generators \
		usr/lib/systemd/system/*.wants usr/lib/systemd/system-generators usr/local/lib/systemd \
		etc/epd etc/machine-id .dockerenv usr/sbin/policy-rc.d
	tr -d - </proc/sys/kernel/random/uuid >etc/machine-id
	mount -t tmpfs -o mode=755 run run
	mkdir -p etc/systemd/system/sysinit.target.wants
	ln -s /usr/lib/systemd/system/systemd-journald.service etc/systemd/system/sysinit.target.wants
}

if [ -z "$SYSTEMD" ]; then
	serve
	exit
fi
clear_hosts_units
exec 3<&0
(
	# systemd resets the console at its start, which would drop what has been typed.
	until [ -e /host/run/systemd/journal/socket ]; do sleep 0.1; done
	serve <&3
) &
exec chroot /host /usr/lib/systemd/systemd --unit=multi-user.target 3<&-
