#!/bin/sh
# Prints docs/api.md, from the declarations and comments at the top of trainkit.h. It fails if a
# public function has no doc comment, or if a part of src/api/ has no place in the outline below.
set -eu

# A topic, and then its parts with their titles.
outline='
Basics
    common Version and small types
    context Context
    texts Texts
    debug Debugging
Tensors and ops
    tensor Tensors
    ops Operations
    matrix Products and attention
    images Image ops
    norms Norms
    group_norm Group norm
    losses Losses
    custom Your own ops
Layers and models
    module Modules
    layers Layers
    image_layers Image layers
    norm_layers Norm layers
    recurrent_layers Recurrent layers
    transformer Transformer layers
    models Ready-made models
    saved_models Saved models
Data
    data Datasets and loaders
    table Tables
    features Features
    npy NumPy arrays
    image_data Image data
    stb_decoder stb_image.h
    audio Audio
    sequences Sequences
Training
    optimizer Optimizers
    trainer Trainer
    metric Metrics
    confusion Confusion matrix
    progress Progress
    records Records
    distributed Several processes
Callbacks
    callback Your own callbacks
    schedules Schedules
    stoppers Stoppers
    checkpoints Checkpoints
    algorithms Algorithms
    monitors Monitors
    system_reports System reports
    speed Speed
    samples Samples
    profile Profiles
    profiler Profiler
Logging
    loggers Loggers
    html_report HTML report
    tensorboard TensorBoard
    mlflow MLflow
    offline_logs Offline trackers
    remote Remote storage
    http HTTP
Text
    tokenizers Tokenizers
    vocabularies Vocabularies
    language_data Language data
    generation Generation
    text_metrics Text metrics
Pretrained models
    pretrained Loading
    preprocessors Preprocessors
    inference Inference
    answers Answers
    lora LoRA
Export
    export ONNX
    c_export C source
Programs
    config Configs
    flags Flags
    tasks Task flags
    task_data Task data
    row_labels Row labels
    task_run Task runs
'

OUTLINE=$outline LC_ALL=C awk '
function fail(message) {
    print "make_reference: " message | "cat 1>&2"
    failed = 1
}

# Reading. An entry is a declaration with its comment.

function add_entry(name, code) {
    entries++
    entry_name[entries] = name
    entry_code[entries] = code
    entry_comment[entries] = comment
    entry_note[entries] = note_of_conditions()
    part_entry[part, ++part_size[part]] = entries
    entry_of[name] = entries
    comment = ""
}

function note_of_conditions(    i, note) {
    for (i = 1; i <= depth; i++) {
        if (conditions[i] != "" && !index(note, conditions[i]))
            note = note (note == "" ? "" : " ") conditions[i]
    }
    return note
}

function open_condition() {
    conditions[++depth] = ""
    if ($1 == "#ifndef" && $2 ~ /^TRAINKIT_NO_/)
        conditions[depth] = "`" $2 "` leaves this out."
    else if ($1 == "#ifdef" && $2 ~ /^TRAINKIT_/)
        conditions[depth] = "Only with `" $2 "`."
    else if ($1 == "#ifdef" && $2 ~ /^STBI_/)
        conditions[depth] = "Only where `stb_image.h` is included first."
}

# The lines from this one to the first that matches `ending`.
function read_until(ending,    code) {
    code = $0
    while ($0 !~ ending && (getline) > 0)
        code = code "\n" $0
    return code
}

function name_before_parenthesis(code) {
    match(code, /tk_[a-z0-9_]+\)?\(/)
    code = substr(code, RSTART, RLENGTH)
    gsub(/[()]/, "", code)
    return code
}

# `prefix` is the linkage, which is cut off. The further lines move left with the first.
function read_function(prefix,    code, name) {
    code = read_until("[;{]$")
    if ($0 ~ /[{]$/)
        read_until("^}")
    code = substr(code, length(prefix) + 1)
    gsub(sprintf("\n%" length(prefix) "s", ""), "\n", code)
    sub(/[ \n]*(TK__PRINTF\(.*\);|[{])$/, ";", code)
    name = name_before_parenthesis(code)
    if (name ~ /^tk__/)
        return comment = ""
    if (comment == "")
        fail(name " has no doc comment")
    add_entry(name, code)
}

function read_type(    code, name, word, count) {
    code = read_until($0 ~ /[{]$/ ? "^}" : ";")
    name = $0
    sub(/;.*/, "", name)
    sub(/.*[ *]/, "", name)
    if (code !~ /[{]/ && code ~ /\(\*tk_/)
        name = name_before_parenthesis(code)
    if (name ~ /^tk__/)
        return comment = ""
    # Private members go.
    gsub(/\n[^\n]*(tk|TK)__[^\n]*/, "", code)
    gsub(/\/\/\/<?/, "//", code)
    add_entry(name, code)
    if (code ~ /^typedef enum/) {
        gsub(/\/\/[^\n]*/, "", code)
        for (count = split(code, word, /[^A-Za-z0-9_]+/); count > 0; count--) {
            if (word[count] ~ /^TK_/)
                entry_of[word[count]] = entries
        }
    }
}

# A constant is shown with its value, and any other macro without. Macros that follow each other
# under one comment are one entry.
function read_macro(    name, code, follows) {
    name = $2
    sub(/\(.*/, "", name)
    code = $0
    follows = (macro_end == NR - 1 && comment == "" && entry_comment[entries] != "")
    read_until("(^|[^\\\\])$")
    if (name in entry_of || name == "TK_API" || name !~ /^(TK_[A-Z]|TRAINKIT_VERSION)/)
        return
    if (match(code, /^#define [A-Z0-9_]+\([^)]*\)/) || (code ~ /[{\\]|__/ && match(code, /^#define [A-Z0-9_]+/)))
        code = substr(code, 1, RLENGTH) remark_in(code)
    sub(/\/\/\/</, "//", code)
    macro_end = NR
    if (!follows)
        return add_entry(name, code)
    entry_code[entries] = entry_code[entries] "\n" code
    entry_of[name] = entries
}

function remark_in(code) {
    return match(code, /\/\*.*\*\/|\/\/.*/) ? " " substr(code, RSTART, RLENGTH) : ""
}

function text_of_comment(line) {
    sub(/^\/+ ?/, "", line)
    return line "\n"
}

/^#endif \/\/ TRAINKIT_H/ { exit }
/^\/\/ ===== api\// {
    part = substr($3, 5, length($3) - 6)
    while ((getline) > 0 && /^\/\//)
        part_comment[part] = part_comment[part] text_of_comment($0)
}
/^\/\/\//          { comment = comment text_of_comment($0); next }
/^#if/             { open_condition(); next }
/^#endif/          { depth--; next }
/^#define /        { read_macro(); next }
/^typedef /        { read_type(); next }
/^TK_API /         { read_function("TK_API "); next }
/^static TK__UNUSED / { read_function("static TK__UNUSED "); next }
/^$/ && comment != "" {
    add_entry("", "")
}

# Writing.

# The anchor that GitHub gives the next heading with this text.
function new_anchor(text) {
    text = tolower(text)
    gsub(/[^a-z0-9_ -]/, "", text)
    gsub(/ /, "-", text)
    return text (anchor_uses[text]++ ? "-" (anchor_uses[text] - 1) : "")
}

function link_to(name) {
    return "[`" name "`](#" entry_anchor[entry_of[name]] ")"
}

function mark_up(token, entry) {
    if (token ~ /^`/)
        return token
    if (token ~ /^docs\//)
        return "[" token "](" substr(token, 6) ")"
    if (token in entry_of && entry_of[token] != entry)
        return link_to(token)
    if (token ~ /^(tk|TK|TRAINKIT)_/)
        return "`" token "`"
    return token ~ /^[A-Za-z]/ ? token : "\\" token
}

function prose(line, entry,    result, token) {
    if (line ~ /^    /)
        return line
    if (line ~ /^[>#=+]/)
        result = "\\"
    while (match(line, /`[^`]*`|docs\/[a-z0-9_\/]+\.md|[A-Za-z][A-Za-z0-9_]*|[*<_~$\\]/)) {
        result = result substr(line, 1, RSTART - 1)
        token = substr(line, RSTART, RLENGTH)
        line = substr(line, RSTART + RLENGTH)
        result = result mark_up(token, entry)
    }
    return result line
}

function print_comment(text, entry,    line, count, i) {
    if ((count = split(text, line, "\n")) > 0)
        print ""
    for (i = 1; i < count; i++)
        print prose(line[i], entry)
}

function print_entry(entry, common_note) {
    if (entry_name[entry] != "")
        print "\n#### `" entry_name[entry] "`\n\n```c\n" entry_code[entry] "\n```"
    print_comment(entry_comment[entry], entry)
    if (entry_note[entry] != common_note)
        print "\n*" entry_note[entry] "*"
}

function print_part(part,    note, i, name, names) {
    note = entry_note[part_entry[part, 1]]
    for (i = 1; i <= part_size[part]; i++) {
        if (entry_note[part_entry[part, i]] != note)
            note = ""
        name = entry_name[part_entry[part, i]]
        if (name != "" && entry_code[part_entry[part, i]] !~ /^(typedef|#define)/)
            names = names (names == "" ? "\nFunctions:\n" : ",\n") link_to(name)
    }
    print "\n### " title[part]
    print_comment(part_comment[part], 0)
    if (note != "")
        print "\n*" note "*"
    if (index(names, ","))
        print names "."
    for (i = 1; i <= part_size[part]; i++)
        print_entry(part_entry[part, i], note)
}

# Gives each heading its anchor, in the order in which they will be printed.
function read_outline(    line, count, i, j, word) {
    count = split(ENVIRON["OUTLINE"], line, "\n")
    for (i = 1; i <= count; i++) {
        if (split(line[i], word, " ") == 0)
            continue
        if (line[i] !~ /^ /) {
            topic[++topics] = line[i]
            topic_anchor[topics] = new_anchor(line[i])
            continue
        }
        part = word[1]
        if (!(part in part_size))
            fail("the outline names api/" part ".h, which declares nothing")
        topic_part[topics, ++topic_size[topics]] = part
        title[part] = substr(line[i], index(line[i], part) + length(part) + 1)
        part_anchor[part] = new_anchor(title[part])
        for (j = 1; j <= part_size[part]; j++)
            entry_anchor[part_entry[part, j]] = new_anchor(entry_name[part_entry[part, j]])
    }
    for (part in part_size) {
        if (!(part in title))
            fail("give api/" part ".h a place in the outline in tools/make_reference.sh")
    }
}

function print_contents(    i, j, row) {
    print "# API reference\n"
    print "`make docs` writes this page from the comments in `src/api/`, which are also the top of `trainkit.h`.\n"
    print "- In a `tk_*_desc`, zero means the default, and a `NULL` desc is all defaults."
    print "- The first error stays in the context, and later calls do nothing: check " link_to("tk_failed") " once."
    print "- `TRAINKIT_NO_OS` implies `TRAINKIT_NO_FILES`, which implies `TRAINKIT_NO_SERVICES` and `TRAINKIT_NO_PRETRAINED`.\n"
    print "| Topic | Sections |\n|---|---|"
    for (i = 1; i <= topics; i++) {
        row = "| [" topic[i] "](#" topic_anchor[i] ") | "
        for (j = 1; j <= topic_size[i]; j++)
            row = row (j > 1 ? ", " : "") "[" title[topic_part[i, j]] "](#" part_anchor[topic_part[i, j]] ")"
        print row " |"
    }
}

END {
    read_outline()
    if (failed)
        exit 1
    print_contents()
    for (i = 1; i <= topics; i++) {
        print "\n## " topic[i]
        for (j = 1; j <= topic_size[i]; j++)
            print_part(topic_part[i, j])
    }
}
' trainkit.h
