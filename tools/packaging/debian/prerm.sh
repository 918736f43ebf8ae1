#!/bin/sh
# Not on an upgrade. The socket goes too, or the next client would start the daemon again.
set -e

if [ "$1" = remove ] && [ -z "$DPKG_ROOT" ] && [ -d /run/systemd/system ]; then
	deb-systemd-invoke stop epd.socket epd.service >/dev/null || true
fi
