#!/bin/bash
# kernel.sh FOLDER: downloads Debian's kernel and unpacks it, never installs it, for the guest.
# FOLDER gets vmlinuz, and modules/ with those that the guest needs and the order to load them in.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin
# shellcheck source=tests/guest/fetch.sh
. "$(dirname "$0")/fetch.sh"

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

fetch_for "$1" "Debian's kernel"
dpkg-deb -x linux-image-*.deb root
[ -d root/lib ] || ln -s usr/lib root/lib
mkdir modules
for module in "${MODULES[@]}"; do
	copy_module "$module"
done
rm -rf "$folder/modules"
mv modules "$folder"
cp root/boot/vmlinuz-* "$folder/vmlinuz"
