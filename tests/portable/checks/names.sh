# Only prefixed names are visible to a program, even the static ones of the implementation. Each
# check reads a file that has the header and then a name planted for each kind. It must find exactly
# those, so it cannot pass by seeing nothing.
prefixed='^(tk_|TK_|TRAINKIT_)'

# prepare COMPILER...: writes program.c, and system.c with the system's headers that it reads.
prepare() {
    cat >"$work/program.c" <<END
#define TRAINKIT_IMPLEMENTATION
#include "trainkit.h"
#define planted_macro
typedef struct planted_tag { int field; } planted_type;
enum planted_enum { planted_enumerator };
int planted_global;
static const int planted_table[2] = {1, 2};
static inline int planted_function(int i) { return planted_table[i]; }
END
    "$@" $switches -I. -E -dI "$work/program.c" | awk '
        /^# [0-9]+ "/ { is_ours = $3 ~ /trainkit\.h"$/ }
        is_ours && /^#include </' >"$work/system.c"
}

# finds "NAME...": these alone are in program.names, unprefixed, and not in system.names.
finds() {
    printf '%s\n' $1 | sort >"$work/expected"
    grep -Ev "$prefixed" "$work/program.names" | grep -vxFf "$work/system.names" | sort -u |
        diff "$work/expected" -
}

# A macro of the system's that the header has changed or removed counts too.
macros() {
    for file in program system; do
        "$@" $switches -I. -E -dM "$work/$file.c" | sed 's/^#define //; s/ $//' >"$work/$file.names"
    done
    finds planted_macro && ! grep -vxFf "$work/program.names" "$work/system.names"
}

# Those of a function's own static variables have a dot in them, or in C++ the function's name.
# C++'s own templates, such as sqrt for an int, are not ours.
symbols() {
    for file in program system; do
        nm --defined-only --demangle "$work/$file.o" | cut -d ' ' -f 3- | sed 's/(.*//' |
            grep -Ev '\.|^(std|__gnu_cxx)::' >"$work/$file.names"
    done
    finds "planted_global planted_table planted_function"
}

# The types, tags and enumerators at file scope, as the debugging information has them.
types() {
    for file in program system; do
        readelf --debug-dump=info --dwarf-depth=3 "$work/$file.o" | awk '
            /Abbrev Number/ {
                if (/^ <1>/)
                    is_type = /DW_TAG_(typedef|structure_type|union_type|enumeration_type)/
                is_wanted = is_type && (/^ <1>/ || /DW_TAG_enumerator/)
            }
            is_wanted && /DW_AT_name/ && $NF !~ /^_/ { print $NF }' >"$work/$file.names"
    done
    finds "planted_tag planted_type planted_enum planted_enumerator"
}

only_prefixed() {
    prepare "$@" || return
    for file in program system; do
        "$@" $switches -I. -g -fno-eliminate-unused-debug-types -fkeep-inline-functions -w \
            -c "$work/$file.c" -o "$work/$file.o" || return
    done
    macros "$@" && symbols && types
}

check names-c "gcc nm readelf" only_prefixed gcc
if is_full; then
    check names-c++ "g++ nm readelf" only_prefixed g++ -xc++
fi
