#!/bin/sh
# Fuzzes each target, two at a time. `make fuzz` builds the programs, and runs this.
#   sh tests/fuzz/run.sh FOLDER SECONDS [TARGET...]
# FOLDER gets each target's corpus, log and findings. To run one finding again:
#   FUZZ_TARGET=json build/fuzz/fuzzer "$PWD"/build/fuzz/findings/json-crash-...
set -eu

# The parts whose words make up a target's dictionary.
sources_of() {
    case $1 in
    json) echo formats/json.h config/tables/*.h data/features/encoder_file.h ;;
    csv) echo formats/csv*.h formats/cell.h formats/literal.h data/table_types.h ;;
    zip | npy) echo formats/npy.h formats/literal.h ;;
    safetensors) echo formats/safetensors.h formats/dtype.h config/pretrained/weight_names.h ;;
    checkpoint) echo formats/dtype.h train/checkpoint*.h train/persist.h train/bookmark.h ;;
    tokenizer) echo data/tokenizers/*.h config/pretrained/token*.h ;;
    config) echo models/families/*.h models/generation/settings.h config/pretrained/*config.h \
        config/pretrained/families.h config/pretrained/adapters*.h \
        config/pretrained/preprocessors.h config/tables/layers.h config/tables/models.h ;;
    time) echo train/time.h ;;
    flags) echo config/run_flags.h config/tasks/*flags.h config/tasks/device_options.h \
        config/tables/trainer.h ;;
    *) echo "formats/$1.h" ;;
    esac
}

# Each word of their short strings, and each member that a field names.
dictionary_of() {
    (cd src && cat $(sources_of "$1")) | grep -v '^#include' |
        grep -oE '"[^" %\\]{2,}"|FIELD\([a-z_]+, [a-z_0-9]+,' |
        sed 's/^FIELD.* \(.*\),/\1/' | tr -d '"' | tr '|' '\n' | sort -u |
        sed -n 's/^.\{1,48\}$/"&"/p'
    cat tests/fuzz/words.dict
}

# count_cpu NAME: sets $cpu to the seconds that this shell's children have used.
count_cpu() {
    times > "$folder/$1.times" # in a pipe it would count those of a new shell
    cpu=$(awk -F '[ms] ?' 'NR == 2 { print int(60 * ($1 + $3) + $2 + $4) }' "$folder/$1.times")
}

# libFuzzer stops at a finding, and by the wall clock. It is started again for the CPU time that is
# left, so that a busy machine fuzzes as much as an idle one.
fuzz_one() {
    name=$1
    dictionary_of "$name" > "$folder/$name.dict"
    : > "$folder/$name.log"
    rm -f "$folder/findings/$name"-*
    failures=0
    while count_cpu "$name" && [ "$cpu" -lt "$seconds" ] && [ "$failures" -lt 20 ]; do
        FUZZ_TARGET=$name "$folder/fuzzer" "$folder/corpus/$name" -dict="$folder/$name.dict" \
            -max_total_time=$((seconds - cpu)) -timeout=10 -close_fd_mask=3 -print_final_stats=1 \
            -artifact_prefix="$folder/findings/$name-" >> "$folder/$name.log" 2>&1 ||
            failures=$((failures + 1))
    done
    awk -v name="$name" -v cpu="$cpu" -v failures="$failures" \
        -v findings="$(find "$folder/findings" -name "$name-*" ! -name '*-slow-*' | wc -l)" '
        /^stat::number_of_executed_units/ { runs += $2 }
        $3 == "cov:" && $4 > edges { edges = $4 }
        END {
            printf "%-12s %4d s of CPU %9d runs %6d edges %3d findings\n",
                name, cpu, runs, edges, findings
            exit findings > 0 || failures > 0 || runs == 0
        }' "$folder/$name.log"
}

folder=$(cd "$1" && pwd)
seconds=$2
shift 2
[ -n "${TMPDIR:-}" ] || [ ! -w /dev/shm ] || export TMPDIR=/dev/shm
export UBSAN_OPTIONS=print_stacktrace=1
mkdir -p "$folder/findings"
[ $# -gt 0 ] || set -- $(ls "$folder/corpus")
for name; do
    [ -d "$folder/corpus/$name" ] || { echo "no target $name among:" $(ls "$folder/corpus"); exit 2; }
done
if [ $# -eq 1 ]; then
    fuzz_one "$1"
else
    echo "$@" | xargs -n 1 -P 2 sh "$0" "$folder" "$seconds"
fi
