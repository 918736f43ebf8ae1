#!/bin/bash
# deb.sh BUILD VERSION MAINTAINER: packs a finished build into BUILD. Run it through make.
set -euo pipefail
umask 022

build=$1 version=$2 maintainer=$3
architecture=$(dpkg --print-architecture)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
# dpkg-shlibdeps wants a source package's layout.
root=$work/debian/epd
mkdir -p "$root/DEBIAN"
touch "$work/debian/control"

tools/packaging/tree.sh install /usr "$root" "$build"
binaries=("$root"/usr/bin/* "$root"/usr/lib/{libepd.so.0,epd/*.so,epd/epd-probe})
strip --strip-debug "${binaries[@]}"
gzip -9n "$root"/usr/share/man/*/*

for script in postinst prerm postrm; do
	install "tools/packaging/debian/$script.sh" "$root/DEBIAN/$script"
done
echo /etc/epd/epd.conf >"$root/DEBIAN/conffiles"
echo "activate-noawait ldconfig" >"$root/DEBIAN/triggers"
echo "libepd 0 epd (>= $version)" >"$root/DEBIAN/shlibs"
(cd "$root" && find usr -type f -exec md5sum {} + | sort -k 2 >DEBIAN/md5sums)
libraries=$(cd "$work" && dpkg-shlibdeps -O -xepd --warnings=0 "${binaries[@]}")

cat >"$root/DEBIAN/control" <<END
Package: epd
Version: $version
Architecture: $architecture
Maintainer: $maintainer
Installed-Size: $(du -sk "$root/usr" | cut -f 1)
Depends: ${libraries#shlibs:Depends=}
Recommends: rdma-core
Section: net
Priority: optional
Description: daemon that lends RDMA queue pairs to GPU jobs
 epd owns a node's RDMA queues, and GPU kernels post to them by themselves.
 This package has the daemon and its systemd units, epctl, epbench, libepd
 and the headers for host and device code.
END

package=$build/epd_${version}_$architecture.deb
dpkg-deb --root-owner-group -Zgzip -z6 --build "$root" "$package" >/dev/null
echo "$package"
