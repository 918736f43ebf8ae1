#!/bin/bash
# systemd.sh FOLDER: unpacks systemd, and the libraries for it that this machine lacks, into FOLDER.
# The guest lays that over the host's files, so the host needs no systemd installed.
set -euo pipefail
# shellcheck source=tests/guest/fetch.sh
. "$(dirname "$0")/fetch.sh"

# download APT_OPTION...
download() {
	local missing
	missing=$(apt-get "$@" --simulate --no-install-recommends install systemd |
		awk '$1 == "Inst" && $3 !~ /^\[/ { print $2 }') || return
	# shellcheck disable=SC2086 # a list of names
	apt-get "$@" -q download systemd libsystemd-shared $missing
}

fetch_for "$1" systemd
# On the host these are links into /usr, which a folder in the layer above would hide.
mkdir -p root/usr/{bin,lib,sbin}
ln -s usr/{bin,lib,sbin} root
for package in *.deb; do
	dpkg-deb --fsys-tarfile "$package" | tar -x --touch --keep-directory-symlink -C root
done
rm -rf "${folder:?}/usr"
mv root/usr "$folder"
