#!/bin/bash
# reload MAINPID: the unit's ExecReload. It makes the daemon read its settings again. If a new
# program has been installed, it starts that with the daemon's own flags, to replace it.
set -euo pipefail

pid=$1
kill -HUP "$pid"
mapfile -d '' command < <(grep -zvxF -e --replace -e --detach "/proc/$pid/cmdline")
program=$(command -v "${command[0]}")
if [ ! "$program" -ef "/proc/$pid/exe" ]; then
	exec "$program" --replace --detach "${command[@]:1}" >/dev/null
fi
