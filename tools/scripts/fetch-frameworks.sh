#!/bin/bash
# fetch-frameworks.sh PYTHON FOLDER LIST...: installs each list of pinned packages, NAME.txt, into
# FOLDER/TAG/NAME. TAG names the Python's version, since some of the packages are compiled.
set -euo pipefail

python=$1
root=$2/$("$python" -c 'import sys; print(sys.implementation.cache_tag)')

for list in "${@:3}"; do
	folder=$root/$(basename "$list" .txt)
	# The copy of the list is written last, and so marks a folder that is complete and current.
	if cmp -s "$list" "$folder/pins.txt"; then
		continue
	fi
	echo "Installing the packages of $list from PyPI into $folder"
	rm -rf "$folder"
	mkdir -p "$folder"
	# The frameworks' own dependencies would add gigabytes, and another torch.
	PIP_ROOT_USER_ACTION=ignore "$python" -m pip install -q --no-deps --no-compile \
		--only-binary=:all: --target "$folder" -r "$list"
	cp "$list" "$folder/pins.txt"
done
