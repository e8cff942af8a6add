# That the library leaves its host alone: data races, locales, and a long run.

# ThreadSanitizer cannot follow a fork, and adds threads and memory of its own.
without_races() {
    level=-O0
    words="-fork -long_run -never_wakes -spinning_can -allocation -conformance"
    export TSAN_OPTIONS=halt_on_error=1
    files="host job_system borrowing ranks_training"
    ! is_full || files="$files loader datasets series image_data saver mlflow remote_uploader
                        ranks_callbacks ranks_passes ranks_saving"
    FULL=
    unit_tests "clang -std=c11 -g -fsanitize=thread" "" $files
}

# The host's threads must be safe without our atomics too.
without_races_or_threads() {
    FULL=
    level=-O0
    switches=-DTRAINKIT_NO_THREADS
    unit_tests "clang -std=c11 -g -fsanitize=thread" "" job_system
}

# files_in LOCALE: each run works in the same folder, since some logs hold its path.
files_in() {
    mkdir "$work/run" && env -u MLFLOW_TRACKING_URI "$work/locale" "$work/run" "$1" && mv "$work/run" "$work/$1"
}

# Pashto's decimal mark takes two bytes, and Turkish has two kinds of I.
same_files_in_every_locale() {
    level=-O0
    implementation "clang -std=c11" &&
        clang -std=c11 -no-pie $switches -I. tests/portable/locale.c "$work/trainkit.o" -o "$work/locale" $libraries &&
        files_in C || return
    for locale in de_DE.utf8 ps_AF tr_TR.utf8; do
        files_in $locale && diff -r "$work/C" "$work/$locale" || return
    done
}

a_million_steps() {
    FULL=
    words=long_run
    export LONG_RUN_STEPS=1000000
    unit_tests "cc -std=c11" "" host
}

check tsan clang without_races
check locales "clang /usr/lib/locale/ps_AF" same_files_in_every_locale
! is_full || check tsan-no-threads clang without_races_or_threads
! is_full || check million-steps cc a_million_steps
