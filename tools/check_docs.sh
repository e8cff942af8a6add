#!/bin/sh
# Checks the manual against the project, and prints each fault as PAGE:LINE: WHAT.
#
# - A block after a line `<!-- from FILE -->` stands in FILE, whatever its indentation. A line
#   `// ...` skips any number of lines. C and C++ in the README and the tutorials needs the mark.
# - Every relative link leads to a file, and its anchor to a heading.
# - Every tk_, TK_ and TRAINKIT_ name is in trainkit.h. A * in one stands for any letters, and
#   capitals in a tk_ name, as in tk_THING_create, do too.
# - Links lead from the README to every page.
set -eu

pages=$(find *.md docs -name '*.md' | sort)

LC_ALL=C awk '
function fault(where, what) {
    print where ": " what
    failed = 1
}

function here() {
    return FILENAME ":" FNR
}

function trim(text) {
    sub(/^[ \t]+/, "", text)
    sub(/[ \t]+$/, "", text)
    return text
}

# Names

function learn_names(path,    line, word, count) {
    while ((getline line < path) > 0) {
        if (line ~ /tk_|TK_|TRAINKIT_/) {
            for (count = split(line, word, /[^A-Za-z0-9_]+/); count > 0; count--)
                known[word[count]] = 1
        }
    }
    close(path)
}

function is_known(name,    pattern, other) {
    if (name in known)
        return 1
    pattern = name
    if (name ~ /^tk_/)
        gsub(/[A-Z]+/, "*", pattern)
    sub(/_$/, "_*", pattern)
    if (!gsub(/\*/, ".*", pattern))
        return 0
    for (other in known) {
        if (other ~ "^" pattern "$")
            return 1
    }
    return 0
}

function check_names(line,    word, count) {
    gsub(/\]\([^)]*\)/, " ", line)
    for (count = split(line, word, /[^A-Za-z0-9_*]+/); count > 0; count--) {
        # These stars are emphasis or pointers.
        sub(/^\*+/, "", word[count])
        if (word[count] !~ /_\*$/)
            sub(/\*+$/, "", word[count])
        if (word[count] ~ /^(tk|TK|TRAINKIT)_/ && !is_known(word[count]))
            fault(here(), word[count] " is not in trainkit.h")
    }
}

# Snippets

function read_source(path,    line) {
    source_size = 0
    while ((getline line < path) > 0)
        source[++source_size] = trim(line)
    close(path)
}

# Where the lines first to last of the block next stand together, from the line `at` on; or 0.
function find_run(first, last, at,    i) {
    for (; at + last - first <= source_size; at++) {
        for (i = first; i <= last && block[i] == source[at + i - first]; i++)
            continue
        if (i > last)
            return at
        if (i > furthest)
            furthest = i
    }
    return 0
}

function check_block(    first, last, at) {
    read_source(block_source)
    if (source_size == 0)
        return fault(FILENAME ":" block_start, "cannot read " block_source)
    at = 1
    for (first = 1; first <= block_size; first = last + 2) {
        for (last = first - 1; last < block_size && block[last + 1] != "// ..."; last++)
            continue
        furthest = first
        if (!(at = find_run(first, last, at)))
            return fault(FILENAME ":" (block_start + furthest), block_source " does not go on with: " block[furthest])
        at += last - first + 1
    }
}

function open_block(language) {
    in_block = 1
    block_size = 0
    block_start = FNR
    block_source = mark
    mark = ""
    if (block_source == "" && language ~ /^(c|cpp|c\+\+)$/ && FILENAME ~ /^(README|docs\/tutorials\/)/)
        fault(here(), "this block needs a line <!-- from FILE --> before it")
}

# Links

# The anchor that GitHub gives a heading. A second one of the same words gets -1, and so on.
function note_heading(text,    anchor) {
    sub(/^#+ +/, "", text)
    gsub(/\]\([^)]*\)/, "", text)
    anchor = tolower(trim(text))
    gsub(/[^a-z0-9_ -]/, "", anchor)
    gsub(/ /, "-", anchor)
    anchor = FILENAME "#" anchor
    if (anchor in anchors)
        anchor = anchor "-" anchors[anchor]++
    anchors[anchor] = 1
}

function resolve(target,    path) {
    if (target == "")
        return FILENAME
    path = "/" FILENAME
    sub(/[^\/]*$/, "", path)
    path = path target
    while (sub(/\/\.\//, "/", path) || sub(/\/[^\/.][^\/]*\/\.\.\//, "/", path))
        continue
    return substr(path, 2)
}

function note_links(line,    target, piece) {
    gsub(/`[^`]*`/, "", line)
    while (match(line, /\]\([^) ]+|(src|href)="[^"]+/)) {
        target = substr(line, RSTART, RLENGTH)
        line = substr(line, RSTART + RLENGTH)
        sub(/^(\]\(|[a-z]+=")/, "", target)
        if (target ~ /^[a-z]+:/)
            continue
        split(target, piece, "#")
        links++
        link_place[links] = here()
        link_from[links] = FILENAME
        link_to[links] = resolve(piece[1])
        link_anchor[links] = piece[2]
    }
}

function check_links(    i, to) {
    for (i = 1; i <= links; i++) {
        to = link_to[i]
        if (!(to in pages) && (to ~ /^\.\.|["$`]/ || system("test -e \"" to "\"") != 0))
            fault(link_place[i], "there is no " to)
        else if (to in pages && link_anchor[i] != "" && !((to "#" link_anchor[i]) in anchors))
            fault(link_place[i], to " has no anchor #" link_anchor[i])
    }
}

function reach(page,    i) {
    reached[page] = 1
    for (i = 1; i <= links; i++) {
        if (link_from[i] == page && !(link_to[i] in reached))
            reach(link_to[i])
    }
}

function end_page() {
    if (in_block)
        fault(page ":" block_start, "this block never ends")
    if (mark != "")
        fault(mark_place, "no block follows this mark")
    in_block = 0
    mark = ""
}

BEGIN { learn_names("trainkit.h") }

FNR == 1 {
    end_page()
    page = FILENAME
    pages[page] = 1
}

{
    check_names($0)
    text = trim($0)
}

in_block && text == "```" {
    in_block = 0
    if (block_source != "")
        check_block()
    next
}

in_block {
    block[++block_size] = text
    next
}

text ~ /^```/ {
    open_block(tolower(trim(substr(text, 4))))
    next
}

mark != "" && text != "" { end_page() }

text ~ /^<!-- from [^ ]+ -->$/ {
    mark = $3
    mark_place = here()
}

/^#+ / { note_heading($0) }

{ note_links($0) }

END {
    end_page()
    check_links()
    reach("README.md")
    for (page in pages) {
        if (!(page in reached))
            fault(page ":1", "no links lead here from README.md")
    }
    exit failed
}
' $pages
