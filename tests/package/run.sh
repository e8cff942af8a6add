#!/bin/sh
# Uses the package as other projects do, in a folder outside the checkout whose path has a space.
# ONLY=word selects the checks whose names hold that word.
set -u
unset MAKEFLAGS MFLAGS MAKELEVEL BUILD PREFIX DESTDIR
unset GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE # which a hook of git's would hand down

checkout=$PWD
tests=$checkout/tests/package
first=$checkout/examples/minimal/first.c
version=$(sh packaging/version.sh) || exit
scratch=$(mktemp -d "${TMPDIR:-/tmp}/trainkit package.XXXXXX") || exit
trap 'rm -rf "$scratch"' EXIT
trap 'exit 1' HUP INT TERM

# The first program is compiled four times, so as quickly as can be. CMake reads these too.
export CC="${CC:-cc}"
export CFLAGS="-O0 -DTRAINKIT_NO_SIMD -DTRAINKIT_NO_PRETRAINED -DTRAINKIT_NO_SERVICES"

passed=0
failed=0
skipped=0

# check FUNCTION TOOL...: runs it in an empty folder, until a command of it fails.
check() {
    name=$1
    shift
    case $name in *"${ONLY:-}"*) ;; *) return ;; esac
    for tool in "$@"; do
        if ! command -v "$tool" >/dev/null; then
            echo "$name: skipped (needs $tool)"
            skipped=$((skipped + 1))
            return
        fi
    done
    mkdir "$scratch/$name"
    # As the condition of an `if`, the subshell would ignore -e.
    (set -ex && cd "$scratch/$name" && "$name") >"$scratch/log" 2>&1 </dev/null
    if [ $? = 0 ]; then
        echo "$name: passed"
        passed=$((passed + 1))
    else
        tail -n 40 "$scratch/log"
        echo "$name: failed"
        failed=$((failed + 1))
    fi
}

# refuses WORDS COMMAND...: the command fails, and says those words.
refuses() {
    words=$1
    shift
    if "$@" >refusal 2>&1; then
        return 1
    fi
    cat refusal
    grep -qF "$words" refusal
}

learns() {
    "$1" >output
    cat output
    awk '$1 == "accuracy" && $2 > 0.9 && $2 <= 1 { found = 1 } END { exit !found }' output
}

# Leaves the archive's files in ./trainkit.
unpack() {
    archive=$scratch/dist/trainkit-$version.tar.gz
    [ -e "$archive" ] || (cd "$checkout" && sh packaging/dist.sh "$scratch/dist")
    tar -xzf "$archive"
    mv "trainkit-$version" trainkit
}

# Leaves the package in ./prefix, which is not where it was installed, and nothing else of it.
install_and_move() {
    unpack
    make -C trainkit install PREFIX="$PWD/elsewhere" CC=false CXX=false
    mv elsewhere prefix
    rm -r trainkit
}

# build_with_cmake PROJECT OPTION...
build_with_cmake() {
    cp "$tests/$1"/* .
    shift
    cmake -S . -B build "$@"
    cmake --build build
}

copied_header() {
    cp "$checkout/trainkit.h" "$first" .
    $CC $CFLAGS first.c -o first -lm -pthread
    learns ./first
}

pkg_config() {
    install_and_move
    cp "$first" .
    export PKG_CONFIG_PATH="$PWD/prefix/share/pkgconfig"
    [ "$(pkg-config --modversion trainkit)" = "$version" ]
    refuses "trainkit >= 999" pkg-config --print-errors "trainkit >= 999"
    # pkg-config escapes the space, for a shell to read.
    eval "$CC $CFLAGS first.c -o first -MD -MF headers $(pkg-config --cflags --libs trainkit)"
    grep -q "/prefix/.*/trainkit.h" headers
    learns ./first
}

find_package() {
    install_and_move
    cp "$first" .
    build_with_cmake find_package -DCMAKE_PREFIX_PATH="$PWD/prefix"
    grep -q "^trainkit_DIR:.*/prefix/share/cmake/trainkit$" build/CMakeCache.txt
    learns build/first
}

fetch_content() {
    unpack
    git -C trainkit init -q
    git -C trainkit add .
    git -C trainkit -c user.name=test -c user.email=test@example.invalid commit -qm "The release"
    tag=$(git -C trainkit rev-parse HEAD)
    cp "$first" .
    build_with_cmake fetch_content -Durl="file://$PWD/trainkit" -Dtag="$tag"
    [ "$(find build -name '*.o' -exec basename {} \;)" = first.c.o ]
    learns build/first
}

subdirectory_in_cpp() {
    unpack
    build_with_cmake subdirectory
    [ "$(build/version)" = "$version $version" ]
}

find_version() {
    rm -rf build
    cmake -S "$tests/versions" -B build -DPREFIX="$PWD/prefix" -DWANTED="$1"
}

versions() {
    install_and_move
    for wanted in "" 1 "$version;EXACT" "1...$version" "1...<999"; do
        find_version "$wanted"
    done
    for wanted in 999 "$version.1" "0.9;EXACT" "0.1...0.9" "0.1...<$version"; do
        refuses "version: $version" find_version "$wanted"
    done
}

destdir_and_uninstall() {
    unpack
    prefix="$PWD/Ann's tools"
    staged=$PWD/stage$prefix
    mkdir -p "$staged/include"
    touch "$staged/include/other.h"

    (umask 077 && make -C trainkit install DESTDIR="$PWD/stage" PREFIX="$prefix")
    [ ! -e "$prefix" ]
    cmp "$checkout/trainkit.h" "$staged/include/trainkit.h"
    [ -z "$(find "$staged" -name '*trainkit*' ! -perm -044)" ]
    [ -z "$(grep -rlF "$scratch" stage)" ]

    make -C trainkit uninstall DESTDIR="$PWD/stage" PREFIX="$prefix"
    [ "$(find "$staged" -type f -o -name trainkit)" = "$staged/include/other.h" ]
}

prefixes() {
    unpack
    HOME=$PWD/home make -C trainkit install 'PREFIX=~/.local'
    [ -e home/.local/include/trainkit.h ]
    make -C trainkit install DESTDIR="$PWD/stage"
    [ -e stage/usr/local/include/trainkit.h ]
    refuses "absolute path" make -C trainkit install PREFIX=relative
    touch file
    refuses "$PWD/file" make -C trainkit install PREFIX="$PWD/file"
}

# To build the unit tests again would take minutes, so make only says what it would do.
whole_archive() {
    unpack
    cd trainkit
    [ ! -e .git ]
    [ ! -e build ]
    make -q trainkit.h
    sh tools/join.sh | cmp - trainkit.h
    make -n all run test >../commands
    make build/calls.c dist
    tar -tzf "$archive" | sort >../files
    tar -tzf "build/trainkit-$version.tar.gz" | sort | cmp - ../files
    grep -q "^## $version" CHANGELOG.md
}

check copied_header
check pkg_config tar gzip pkg-config
check find_package tar gzip cmake
check fetch_content tar gzip cmake git
check subdirectory_in_cpp tar gzip cmake c++
check versions tar gzip cmake
check destdir_and_uninstall tar gzip
check prefixes tar gzip
check whole_archive tar gzip

echo "$passed passed, $failed failed, $skipped skipped"
[ "$failed" = 0 ] && [ $((passed + skipped)) -gt 0 ]
