#!/bin/sh
# Prints the share of the lines of src/ that the unit tests ran, and fails below 90%. The argument
# is the folder in which they were built with --coverage. It also gets the lines that never ran.
set -eu

# The join's banners tell which part a line is from. The SIMD loops stand once for each instruction
# set, and a line of theirs counts once.
gcov --stdout --object-directory "$1" "$1/trainkit.o" | awk -v missed="$1/missed.txt" '
/^ *-: *0:Source:/ { is_ours = /trainkit\.h$/; part = "" }
!is_ours { next }
/^ *-: *[0-9]+:\/\/ ===== / { part = $0; sub(/.*\/\/ ===== /, "", part); sub(/ .*/, "", part); offset = 0 }
{ offset++ }
part != "" && /^ *([0-9]+\*?|#####): *[0-9]+:/ {
    line = part SUBSEP offset
    if (!(line in text))
        order[++lines] = line
    text[line] = $0
    if ($1 !~ /^#/)
        ran[line] = 1
}

function row(name, count, total) {
    printf "%-10s %6d of %6d lines  %5.1f%%\n", name, count, total, 100 * count / total
}

END {
    if (lines == 0) {
        print "gcov gave no lines"
        exit 1
    }
    for (i = 1; i <= lines; i++) {
        split(order[i], place, SUBSEP)
        layer = substr(place[1], 1, index(place[1], "/") - 1)
        if (!total[layer]++)
            layers[++layer_count] = layer
        count[layer] += order[i] in ran
        all += order[i] in ran
        if (!(order[i] in ran))
            print place[1], text[order[i]] > missed
    }
    for (i = 1; i <= layer_count; i++)
        row(layers[i], count[layers[i]], total[layers[i]])
    row("src", all, lines)
    exit all < 0.9 * lines
}'
