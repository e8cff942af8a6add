#!/bin/sh
# Prints the version that trainkit.h states.
sed -n 's/^#define TRAINKIT_VERSION "\([0-9.]*\)".*/\1/p' trainkit.h | grep . || {
    echo "trainkit.h states no TRAINKIT_VERSION" >&2
    exit 1
}
