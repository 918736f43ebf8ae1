#!/bin/bash
# tree.sh install PREFIX DESTDIR BUILD, or tree.sh uninstall PREFIX DESTDIR. Run it through make.
set -euo pipefail
umask 022

action=$1 prefix=${2%/} destination=${3%/} build=${4:-}
root=$destination$prefix
settings=$destination/etc/epd/epd.conf
PROGRAMS=(epd epctl epbench)
# Nothing else lives in these.
OWN_FOLDERS=(include/epd lib/epd share/doc/epd)

if [[ $2 != /* ]]; then
	echo "PREFIX must be an absolute path, not '$2'" >&2
	exit 2
fi

# Only these belong to the whole machine, so no other prefix writes outside itself.
is_system_prefix() {
	[[ $prefix == /usr || $prefix == /usr/local ]]
}

# Calls "$1" MODE SOURCE TARGET for each file that shares its folder with other software.
each_shared_file() {
	local name page
	for name in "${PROGRAMS[@]}"; do
		"$1" 755 "$build/bin/$name" "bin/$name"
		"$1" 644 tools/packaging/completion.sh "share/bash-completion/completions/$name"
	done
	for page in docs/man/*.scd; do
		name=$(basename "$page" .scd)
		"$1" 644 "$build/share/man/$name" "share/man/man${name##*.}/$name"
	done
	"$1" 644 "$build/lib/libepd.so.0" lib/libepd.so.0
	"$1" 644 "$build/lib/pkgconfig/epd.pc" lib/pkgconfig/epd.pc
	"$1" 644 systemd/epd.service.in lib/systemd/system/epd.service
	"$1" 644 systemd/epd.socket lib/systemd/system/epd.socket
	"$1" 644 systemd/epd.sysusers lib/sysusers.d/epd.conf
}

# install makes a new file, so a running program keeps the old one.
put() {
	install -D -m "$1" "$2" "$root/$3"
}

put_built_folder() {
	local file
	while read -r file; do
		case $file in
		*/epd-probe) put 755 "$build/$file" "$file" ;;
		*) put 644 "$build/$file" "$file" ;;
		esac
	done < <(cd "$build" && find "$1" -type f)
}

name_the_programs_in_the_unit() {
	local unit=$root/lib/systemd/system/epd.service name program text
	text=$(<"$unit")
	for name in bin/epd lib/epd/reload; do
		program=${prefix//%/%%}/$name
		[[ $program != *' '* ]] || program=\"$program\"
		text=${text//"@PREFIX@/$name"/"$program"}
	done
	printf '%s\n' "$text" >"$unit"
}

remove() {
	rm -f "$root/$3"
}

refresh_library_cache() {
	if is_system_prefix && [ -z "$destination" ] && [ "$(id -u)" -eq 0 ]; then
		PATH=$PATH:/usr/sbin:/sbin ldconfig
	fi
}

install_tree() {
	each_shared_file put
	name_the_programs_in_the_unit
	ln -sf libepd.so.0 "$root/lib/libepd.so"
	put_built_folder include/epd
	put_built_folder lib/epd
	put 755 systemd/reload.sh lib/epd/reload
	install -D -m 644 -t "$root/share/doc/epd" README.md
	install -D -m 644 -t "$root/share/doc/epd/docs" docs/*.md
	install -D -m 644 -t "$root/share/doc/epd/examples" systemd/epd.conf tools/examples/hello.hip
	if is_system_prefix && [ ! -e "$settings" ]; then
		install -D -m 644 systemd/epd.conf "$settings"
	fi
}

uninstall_tree() {
	local folder
	if is_system_prefix && cmp -s "$root/share/doc/epd/examples/epd.conf" "$settings"; then
		rm "$settings"
		rmdir --ignore-fail-on-non-empty "$(dirname "$settings")"
	elif is_system_prefix && [ -e "$settings" ]; then
		echo "$settings stays, since it is not the one that was installed"
	fi
	each_shared_file remove
	rm -f "$root/lib/libepd.so"
	for folder in "${OWN_FOLDERS[@]}"; do
		rm -rf "${root:-/}/$folder"
	done
}

"${action}_tree"
refresh_library_cache
