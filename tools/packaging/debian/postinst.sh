#!/bin/sh
# It starts the daemon or replaces it, and never restarts it: that would end the running jobs.
set -e

case $1 in
configure | abort-upgrade | abort-deconfigure | abort-remove) ;;
*) exit 0 ;;
esac

# An image for a container may have no systemd, and then needs no user.
if command -v systemd-sysusers >/dev/null; then
	systemd-sysusers ${DPKG_ROOT:+--root="$DPKG_ROOT"} epd.conf
fi

# True on the first installation, and later unless the administrator has disabled it.
if deb-systemd-helper --quiet was-enabled epd.service; then
	deb-systemd-helper enable epd.service >/dev/null || true
else
	deb-systemd-helper update-state epd.service >/dev/null || true
fi

if [ -z "$DPKG_ROOT" ] && [ -d /run/systemd/system ]; then
	systemctl daemon-reload || true
	if ! systemctl --quiet is-active epd.service; then
		deb-systemd-invoke start epd.service >/dev/null || true
	elif ! deb-systemd-invoke reload epd.service >/dev/null; then
		echo "epd could not be replaced, and keeps running in its old version: see 'journalctl -u epd'."
		echo "Drain the node, and once it has no job: systemctl restart epd"
	fi
fi
