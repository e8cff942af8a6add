// Makes each target's seeds and runs them: all must be accepted, or the fuzzer would start from
// nothing. Given a folder's whole path, it also writes them there, into a folder for each target.
#define _GNU_SOURCE
#include "fuzz.h"

#include <sys/stat.h>

static input seeds[1000];
static int seed_count;

static void keep_seed(const void *data, size_t size) {
    require(seed_count < COUNT_OF(seeds), "the seeds fit");
    seeds[seed_count++] = (input){memcpy(malloc(size + 1), data, size), size};
}

static void make_seeds(const target *subject) {
    tk_context *tk = tk_create(&(tk_context_desc){.threads = 1, .print = print_nothing});
    seed_count = 0;
    subject->add_seeds(tk);
    require(!tk_failed(tk), tk_error(tk));
    tk_destroy(tk);
    empty_sandbox();
}

static void save_seed(const char *folder, const target *subject, int index) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", folder, subject->name);
    mkdir(path, 0700);
    snprintf(path, sizeof path, "%s/%s/seed-%d", folder, subject->name, index);
    write_file(path, seeds[index].data, seeds[index].size);
}

int main(int argc, char **argv) {
    int status = 0;
    setvbuf(stdout, NULL, _IOLBF, 0);
    enter_sandbox();
    add_seed = keep_seed;
    for (int i = 0; target_at(i); i++) {
        const target *subject = target_at(i);
        make_seeds(subject);
        for (int seed = 0; seed < seed_count; seed++) {
            if (argc > 1)
                save_seed(argv[1], subject, seed);
            const char *refusal = run_input(subject, seeds[seed].data, seeds[seed].size);
            if (refusal) {
                printf("%s: seed %d was refused: %s\n", subject->name, seed, refusal);
                status = 1;
            }
            free(seeds[seed].data);
        }
        printf("%s: %d seeds\n", subject->name, seed_count);
    }
    return status;
}
