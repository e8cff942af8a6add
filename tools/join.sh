#!/bin/sh
# Prints trainkit.h: src/all.h with every quoted #include replaced by the part that it names.
# A part that says "#pragma once" appears once. The SIMD loops do not, so they appear once for
# each instruction set. Marks tell the compiler where the parts of src/cold_parts.txt start and end.
# A part of src/optional_parts.txt stands inside the #ifndef of its switch.
set -eu

awk '
function banner(part,    rule) {
    rule = "// ===== " part " "
    while (length(rule) < 100)
        rule = rule "="
    emit("")
    emit(rule)
}

function emit(line) {
    if (line != "" || previous != "")
        print line
    previous = line
}

function is_cold(part,    rule, verdict) {
    verdict = 0
    while ((getline rule < "src/cold_parts.txt") > 0) {
        if (rule != "" && (index(part, rule) == 1 || index("!" part, rule) == 1))
            verdict = (rule !~ /^!/)
    }
    close("src/cold_parts.txt")
    return verdict
}

function switch_of(part,    rule, word, found) {
    while ((getline rule < "src/optional_parts.txt") > 0) {
        if (split(rule, word, " ") == 2 && index(part, word[1]) == 1)
            found = word[2]
    }
    close("src/optional_parts.txt")
    return found
}

function mark(cold) {
    if (cold != in_cold_code)
        emit(cold ? "TK__COLD_CODE" : "TK__HOT_CODE")
    in_cold_code = cold
}

function join(part,    path, line, status, named, field, cold, without) {
    if (part in joined || part == "kernels/simd/alone.h")
        return
    path = "src/" part
    named = (part == "all.h")
    cold = is_cold(part)
    without = switch_of(part)
    while ((status = (getline line < path)) > 0) {
        if (line == "#pragma once") {
            joined[part] = 1
        } else if (line ~ /^#include "/) {
            if (named && without != "") {
                print "join: " path " is optional, so its includes must come first" | "cat 1>&2"
                exit 1
            }
            split(line, field, "\"")
            join(field[2])
        } else if (!named && (line == "" || line ~ /^\/\/( |$)/)) {
            # The opening comment waits until the parts that this one needs are out.
            held[part] = held[part] (line == "" ? "" : line "\n")
        } else {
            if (!named) {
                banner(part)
                emit(held[part])
                previous = ""
                delete held[part]
                if (without != "") {
                    mark(cold)
                    emit("#ifndef " without)
                }
            }
            named = 1
            # The inline functions of a system header belong to the program too.
            if (line != "")
                mark(cold && line !~ /^#include </)
            emit(line)
        }
    }
    if (status < 0) {
        print "join: cannot read " path | "cat 1>&2"
        exit 1
    }
    if (named && without != "")
        emit("#endif // " without)
    close(path)
}

BEGIN { join("all.h") }
'
