#!/bin/sh
# Prints a C file that calls every function declared in src/api/, for test_arguments.c.
# An argument of the type T comes from any_T in arguments.h, where a star is spelled "_pointer".
# Without such a function it is a small number, a zeroed struct, or a pointer to zeros or NULL.
set -eu

awk '
function trim(text) {
    gsub(/^ +| +$/, "", text)
    return text
}

function argument(type, name,    key) {
    key = type
    gsub(/const /, "", key)
    gsub(/ *\*/, "_pointer", key)
    if (("any_" key) in makers)
        return "any_" key "(t, \"" name "\")"
    if (key ~ /_pointer$/)
        return "zeros_or_null(t, sizeof *" name ")"
    if (key ~ /^(float|double)$/)
        return "(" type ")some_number(t)"
    if (key ~ /^(bool|int|size_t|u?int[0-9]+_t)$/ || key in enums)
        return "(" type ")some_integer(t, " (key ~ /^(bool|size_t)$/ ? "false" : "true") ")"
    return "{0}"
}

function write_call(text,    open, name, result, count, list, i, variable, names) {
    sub(/^TK_API /, "", text)
    open = index(text, "(")
    result = substr(text, 1, open - 1)
    match(result, /[a-z0-9_]+$/)
    name = substr(result, RSTART)
    result = trim(substr(result, 1, RSTART - 1))
    count = split(substr(text, open + 1, index(text, ")") - open - 1), list, ",")
    print "static void call_" name "(trial *t) {"
    for (i = 1; i <= count && list[i] != "void"; i++) {
        variable = "0"
        if (match(list[i], /[a-z0-9_]+$/)) {
            variable = substr(list[i], RSTART)
            print "    " trim(list[i]) " = " argument(trim(substr(list[i], 1, RSTART - 1)), variable) ";"
        }
        names = names (i > 1 ? ", " : "") variable
    }
    print "    before_call(t);"
    if (result == "tk_tensor")
        print "    t->result = " name "(" names ");"
    else if (result == "tk_context *")
        print "    tk_destroy(" name "(" names "));"
    else
        print "    " name "(" names ");"
    print "}"
    table = table "    {\"" name "\", \"" text "\", call_" name "},\n"
}

BEGIN { print "#include \"tests/faults/arguments.h\"" }

FILENAME ~ /arguments\.h$/ {
    if (match($0, /any_[a-z0-9_]+\(/))
        makers[substr($0, RSTART, RLENGTH - 1)] = 1
    next
}
pass == 1 {
    if ($1 == "typedef" && $2 == "enum")
        enums[$3] = 1
    next
}
/^#(if|el|endif)/ {
    print
    table = table $0 "\n"
}
/^TK_API / || declaration != "" {
    declaration = trim(declaration " " trim($0))
    if (declaration ~ /;/) {
        write_call(declaration)
        declaration = ""
    }
}

END { print "const public_function public_functions[] = {\n" table "    {NULL, NULL, NULL}};" }
' tests/faults/arguments.h pass=1 src/api/*.h pass=2 src/api/*.h
