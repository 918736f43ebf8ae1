#!/bin/sh
# The user epd stays, as system users do, so that its number is never given to another.
set -e

if [ "$1" = purge ] && command -v deb-systemd-helper >/dev/null; then
	deb-systemd-helper purge epd.service >/dev/null || true
fi

if [ "$1" = remove ] && [ -z "$DPKG_ROOT" ] && [ -d /run/systemd/system ]; then
	systemctl daemon-reload || true
	rmdir /run/epd 2>/dev/null || true
fi
