#!/bin/sh
# `make dist`: writes trainkit-VERSION.tar.gz into the folder that the argument names.
set -eu
umask 022
name=trainkit-$(sh packaging/version.sh)

mkdir -p "$1"
stage=$(mktemp -d "$1/dist.XXXXXX")
trap 'rm -rf "$stage"' EXIT

sh packaging/files.sh >"$stage/files"
tar -cf "$stage/files.tar" -T "$stage/files"
mkdir "$stage/$name"
tar -xf "$stage/files.tar" -C "$stage/$name"
chmod -R u+w,go=rX "$stage/$name"

tar -czf "$stage/$name.tar.gz" --owner=0 --group=0 --numeric-owner -C "$stage" "$name"
mv "$stage/$name.tar.gz" "$1"
echo "wrote $1/$name.tar.gz"
