// What the fuzz targets share. Define _GNU_SOURCE before any include.
#pragma once

#include "trainkit.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

// A target's own copy, with nothing after it, so that ASan sees any read past the end.
typedef struct input {
    uint8_t *data;
    size_t size;
} input;

typedef struct target {
    const char *name;
    void (*run)(tk_context *tk, input in);
    void (*add_seeds)(tk_context *tk);
} target;

// Each list ends with a zeroed target.
extern const target data_targets[], model_targets[], run_targets[];

// harness.c

const target *target_at(int index);

// Moves into a new temporary folder, and empties the environment.
void enter_sandbox(void);
void empty_sandbox(void);

// Runs one input in a fresh context. Aborts on a leak. Returns NULL if the input was accepted, and
// otherwise why not.
const char *run_input(const target *subject, const uint8_t *data, size_t size);

// Ends a step that may fail: aborts unless any error is a clear one, and clears it. Returns whether
// the step succeeded.
bool settle(tk_context *tk);

// The same for the step that parses the input.
bool accepted(tk_context *tk);

void require(bool holds, const char *what);

// Reads every byte, for the sanitizers' sake.
void touch(const void *data, size_t size);
void touch_text(const char *text);
void touch_tensor(tk_context *tk, tk_tensor x);

void print_nothing(const char *text, void *user);
void write_file(const char *path, const void *data, size_t size);

// One input can stand for a folder: each file starts after a line "==> name".
#define FILE_MARK "\n==> "
void unpack_files(input in, const char *folder);

// Only the program in seeds.c has this.
extern void (*add_seed)(const void *data, size_t size);

// A text in which ' stands for ", which needs no backslash.
void add_text_seed(const char *format, ...) __attribute__((format(printf, 1, 2)));
void add_folder_seed(const char *folder);

static inline tk_source source_of(input in) {
    return TK_MEMORY(in.data, in.size);
}

// checksums.c: mends what a mutation has broken, so that the fuzzer gets to the code behind it.

void repair_gzip(input in);
void repair_zip(input in);
void repair_checkpoint(input in);
void add_gzip_seed(const void *data, size_t size);

// data_targets.c

void use_table(tk_context *tk, input in);
