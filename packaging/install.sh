#!/bin/sh
# `make install` and `make uninstall`: the argument says which. PREFIX and DESTDIR come through the
# environment, where no character of a path needs quoting.
set -eu
umask 022

case $PREFIX in
\~ | \~/*) PREFIX=$HOME${PREFIX#\~} ;; # not every shell expands it after the = of an argument
/* | '') ;;
*)
    echo "PREFIX must be an absolute path, not \"$PREFIX\"" >&2
    exit 1
    ;;
esac
root=${DESTDIR:-}$PREFIX

# each_file COMMAND: calls COMMAND SOURCE FOLDER for each file of the package.
each_file() {
    $1 trainkit.h include
    $1 LICENSE share/doc/trainkit
    $1 packaging/trainkit.pc.in share/pkgconfig
    $1 packaging/trainkit-config.cmake share/cmake/trainkit
    $1 packaging/trainkit-config-version.cmake.in share/cmake/trainkit
    $1 packaging/trainkit-target.cmake share/cmake/trainkit
}

install_file() {
    file=$root/$2/$(basename "$1" .in)
    mkdir -p "$root/$2"
    if ! sed "s/@VERSION@/$version/" "$1" >"$file.tmp"; then
        rm -f "$file.tmp"
        exit 1
    fi
    mv -f "$file.tmp" "$file"
    printf 'installed %s\n' "$file"
}

# A folder that other packages share stays, even if it is empty.
uninstall_file() {
    file=$root/$2/$(basename "$1" .in)
    [ -e "$file" ] || return 0
    rm -f "$file"
    printf 'removed %s\n' "$file"
    case $2 in */trainkit) [ -n "$(ls -A "$root/$2")" ] || rmdir "$root/$2" ;; esac
}

version=$(sh packaging/version.sh)
each_file "$1_file"
