# The TRAINKIT_NO_* switches, each alone and all together. By default only two are tried alone.

strict="-std=c11 -Wall -Wextra -Wconversion -Wshadow -pedantic -Werror -I."
names=$out/registry_names

# trains FLAG...
trains() {
    clang $strict -DTRAINKIT_STATIC "$@" tests/portable/switches.c -o "$work/switches" $libraries &&
        HF_HUB_OFFLINE=1 HF_HOME=$work/hub timeout 600 "$work/switches" $(cat "$names")
}

list_names() {
    : >"$names"
    listed=$(trains) && echo "$listed" | tr '|' '\n' >"$names" && grep -q MLFlow "$names"
}

# without SWITCH...: the code must be shorter. gcc also notices a function that is declared but left
# out.
without() {
    flags=$(printf -- '-DTRAINKIT_NO_%s ' "$@")
    [ -s "$names" ] || list_names || return
    trains $flags || return
    if is_full; then
        gcc $strict -Wno-misleading-indentation -DTRAINKIT_STATIC $flags -fsyntax-only tests/portable/switches.c &&
            clang++ $strict -xc++ -std=c++17 -DTRAINKIT_IMPLEMENTATION $flags -fsyntax-only trainkit.h || return
    fi
    [ "$(code_size $flags)" -lt "$(code_size)" ]
}

code_size() {
    cc -E -P -DTRAINKIT_IMPLEMENTATION "$@" -xc trainkit.h | wc -c
}

rm -f "$names"
for switch in SERVICES PRETRAINED $(is_full && echo SIMD THREADS MMAP FILES OS); do
    check "no-$(echo $switch | tr A-Z a-z)" "clang clang++ gcc" without $switch
done
check no-anything "clang clang++ gcc" without SIMD THREADS MMAP SERVICES PRETRAINED FILES OS

unit_tests_without_mmap() {
    level=-O0
    switches="$switches -DTRAINKIT_NO_MMAP"
    unit_tests "clang -std=c11" ""
}

! is_full || check no-mmap-unit-tests clang unit_tests_without_mmap
