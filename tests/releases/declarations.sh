#!/bin/sh
# Prints a C file with a line of text for each public thing that src/api/ declares, and for each
# switch. A line leaves out what a program cannot depend on: comments, layout, parameters' names.
set -eu

echo '#include "tests/releases/api.h"'
echo 'const char *const declarations[] = {'

find src -name '*.h' -exec cat {} + | awk '
/^#(if|elif)/ {
    count = split($0, words, /[^A-Za-z0-9_]+/)
    for (i = 1; i <= count; i++) {
        if (words[i] ~ /^TRAINKIT_[A-Z]/ && words[i] != "TRAINKIT_H")
            print "    \"switch " words[i] "\","
    }
}' | LC_ALL=C sort -u

awk '
function entry(name, line) {
    if (name !~ /^(tk|TK)__/ && !seen[line]++)
        print "    \"" line "\","
}

function is_word(token) {
    return token ~ /^[A-Za-z0-9_]+$/
}

# Whether tokens[i] names a parameter. In `void (*name)(...)` the name is that of the declaration.
function is_parameter(tokens, i, depth,    before) {
    before = tokens[i - 1] == "const" ? tokens[i - 2] : tokens[i - 1]
    if (depth == 0 || !is_word(tokens[i]) || tokens[i + 1] !~ /^[,)[]$/)
        return 0
    return before == "*" ? depth > 1 || tokens[i - 2] != "(" : is_word(before)
}

# The declaration, spaced in one way. It sets `declared` to its name.
function plain(text,    tokens, count, i, depth, result, last) {
    sub(/TK__PRINTF\(.*/, "", text)
    gsub(/[^A-Za-z0-9_. ]/, " & ", text)
    count = split(text, tokens, " ")
    declared = ""
    for (i = 1; i <= count && tokens[i] !~ /^[;{]$/; i++) {
        depth += (tokens[i] == "(") - (tokens[i] == ")")
        if (tokens[i] ~ /^(TK_API|TK__UNUSED|static|typedef|struct)$/ || is_parameter(tokens, i, depth))
            continue
        if (declared == "" && is_word(tokens[i]) && tokens[i + 2] != "*" && tokens[i + 1] ~ /^[;()[]?$/)
            declared = tokens[i]
        if (last == "," || is_word(last) && (is_word(tokens[i]) || tokens[i] == "*" || tokens[i + 1] == "*" && tokens[i] == "("))
            result = result " "
        result = result tokens[i]
        last = tokens[i]
    }
    return result
}

function macro(text,    name, parts) {
    sub(/^#define /, "", text)
    match(text, /^[A-Za-z0-9_]+(\([^)]*\))?/)
    name = substr(text, 1, RLENGTH)
    text = substr(text, RLENGTH + 1)
    gsub(/[ ()]/, "", text)
    gsub(/\([a-z_]+/, "(_", name)
    gsub(/, [a-z_]+/, ", _", name)
    if (split(text, parts, "<<") == 2 && text ~ /^[0-9<]+$/)
        text = sprintf("%.0f", parts[1] * 2 ^ parts[2])
    if (name ~ /^(TK_|TRAINKIT_VERSION)/)
        entry(name, "macro " name (name ~ /^TK_/ && text ~ /^-?[0-9]/ ? " = " text : ""))
}

function constants(type, body,    items, count, i, parts, value) {
    gsub(/ /, "", body)
    count = split(body, items, ",")
    for (i = 1; i <= count && items[i] != ""; i++) {
        value = split(items[i], parts, "=") == 2 ? parts[2] : i == 1 ? 0 : value + 1
        entry(parts[1], "constant " type ": " parts[1] " = " value)
    }
}

function fields(type, body,    items, count, i, line) {
    count = split(body, items, ";")
    for (i = 1; i < count; i++) {
        line = "field " type " " i ": " plain(items[i])
        entry(declared, line)
    }
}

function declaration(text,    words, body, line) {
    if (text ~ /^ typedef .*[{]/) {
        split(text, words, " ")
        body = substr(text, index(text, "{") + 1)
        sub(/[}].*/, "", body)
        if (words[3] ~ /^tk__/)
            return
        if (words[2] == "enum")
            constants(words[3], body)
        else
            fields(words[3], body)
        return
    }
    line = (text ~ /^ typedef/ ? "type " : "function ") plain(text)
    entry(declared, line)
}

{ sub(/ *\/\/.*/, "") }
/^#define / { macro($0) }
/^(TK_API|typedef|static) / || open != "" {
    open = open " " $0
    if (open ~ /^ typedef .*[{]/ ? /^[}]|[}].*;/ : open ~ /[;{]/) {
        declaration(open)
        open = ""
    }
}' src/api/*.h

echo '    NULL};'
