# shellcheck shell=bash
# Downloads packages for the guest. The script that includes this defines `download APT_OPTION...`.

# The machine's lists may be empty, or name a version that is gone. Our own need no root.
download_by_fresh_lists() {
	local own=(-o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD/cache")
	mkdir -p lists/partial cache
	apt-get "${own[@]}" -q update || true
	download "${own[@]}"
}

# fetch_for FOLDER WHAT: sets $folder, and ends in a scratch folder that holds the packages.
fetch_for() {
	mkdir -p "$1"
	folder=$(realpath "$1")
	work=$(mktemp -d "$folder/unpacking.XXXXXX")
	trap 'rm -rf "$work"' EXIT
	cd "$work" || exit
	echo "Downloading $2 for the test guest, into $1"
	if ! { download || download_by_fresh_lists; } >log 2>&1; then
		cat log >&2
		echo "$(basename "$0"): apt could not download $2" >&2
		exit 1
	fi
}
