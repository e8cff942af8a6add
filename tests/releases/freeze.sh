#!/bin/sh
# Writes a release's api.txt and files/. `make freeze` gives it the build folder and the version.
set -eu
build=$(cd "$1" && pwd)
release=tests/releases/$2

if [ -e "$release/files" ]; then
    echo "$release is frozen. Only if it has not been published, delete $release/files first." >&2
    exit 1
fi

# The paths are relative, so that the files hold nothing of this machine's.
rm -rf "$build/freeze"
mkdir -p "$build/freeze/files"
(cd "$build/freeze" && "$build/release_files" write files scratch && "$build/print_api" >api.txt)
mv "$build/freeze/api.txt" "$build/freeze/files" "$release"
