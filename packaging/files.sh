#!/bin/sh
# Prints the files that belong in the archive, one a line. Where git can read a repository, it
# tells them from whatever else lies about.
set -eu
entries='trainkit.h LICENSE *.md Makefile CMakeLists.txt docs examples packaging src tests tools
    .clang-format .clang-tidy ruff.toml'

if [ -e .git ] && git rev-parse --git-dir >/dev/null; then
    git -c core.quotepath=off ls-files -- $entries
else
    find $entries -name __pycache__ -prune -o -type f -print
fi
