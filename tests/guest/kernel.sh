#!/bin/bash
# kernel.sh FOLDER: downloads Debian's kernel and unpacks it, never installs it, for the guest.
# FOLDER gets vmlinuz, and modules/ with those that the guest needs and the order to load them in.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

# Debian 12's newer series, or else the release's own.
SERIES=(linux-image-6.12-amd64 linux-image-amd64)
# Soft-RoCE asks for crc32_generic only at run time, so its dependencies do not list it.
MODULES=(virtio_pci 9pnet_virtio 9p overlay virtio_net veth crc32_generic ib_uverbs rdma_rxe)

# download APT_OPTION...
download() {
	local series image
	for series in "${SERIES[@]}"; do
		image=$(apt-cache "$@" depends "$series" | awk '/Depends: linux-image/ { print $2 }') || true
		if [ -n "$image" ]; then
			apt-get "$@" -q download "$image"
			return
		fi
	done
	return 1
}

# The machine's lists may be empty, or name a version that is gone. Our own need no root.
download_by_fresh_lists() {
	local own=(-o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD/cache")
	mkdir -p lists/partial cache
	apt-get "${own[@]}" -q update || true
	download "${own[@]}"
}

# copy_module NAME, after those that it needs. depmod would unpack each of 4,000 modules to say which.
copy_module() {
	local name=${1//-/_} pattern file needed
	pattern=${name//_/[-_]}.ko
	if [ -e "modules/$name.ko" ] || grep -q "/$pattern$" root/lib/modules/*/modules.builtin; then
		return
	fi
	file=$(find root/lib/modules -name "$pattern*")
	xz -dcf "${file:?the kernel has no module $name}" >"modules/$name.ko"
	for needed in $(modinfo -F depends "modules/$name.ko" | tr , ' '); do
		copy_module "$needed"
	done
	echo "$name.ko" >>modules/order
}

mkdir -p "$1"
folder=$(realpath "$1")
work=$(mktemp -d "$folder/unpacking.XXXXXX")
trap 'rm -rf "$work"' EXIT
cd "$work"

echo "Downloading Debian's kernel for the test guest, into $1"
if ! { download || download_by_fresh_lists; } >log 2>&1; then
	cat log >&2
	echo "kernel.sh: apt could not download any of: ${SERIES[*]}" >&2
	exit 1
fi
dpkg-deb -x linux-image-*.deb root
[ -d root/lib ] || ln -s usr/lib root/lib
mkdir modules
for module in "${MODULES[@]}"; do
	copy_module "$module"
done
rm -rf "$folder/modules"
mv modules "$folder"
cp root/boot/vmlinuz-* "$folder/vmlinuz"
