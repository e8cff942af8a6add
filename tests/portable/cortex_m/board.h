// What the board offers. Text and files cross to qemu's host by semihosting.
#pragma once

#include <stdbool.h>
#include <stddef.h>

// The program. The arguments are words with single spaces between them.
bool run(char *arguments);

void board_print(const char *text, void *user);

// Returns the bytes that were read, or zero.
size_t board_read(const char *path, void *bytes, size_t capacity);

bool board_write(const char *path, const void *bytes, size_t size);

// The most that the stack has held so far.
size_t board_stack_used(void);
