// Start-up code for a Cortex-M, and semihosting.
#include "board.h"

#include <stdint.h>
#include <string.h>

extern uint32_t stack_start[], stack_end[];
extern char data_start[], data_end[], data_in_flash[], bss_start[], bss_end[];

#define PAINT 0xa5c3e187u

enum {
    OPEN = 1,
    CLOSE = 2,
    PRINT = 4,
    WRITE = 5,
    READ = 6,
    COMMAND_LINE = 0x15,
    EXIT = 0x18
};

static uintptr_t ask_host(int request, const void *argument) {
    register uintptr_t first __asm__("r0") = (uintptr_t)request;
    register const void *second __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xab" : "+r"(first) : "r"(second) : "memory");
    return first;
}

static void leave(bool has_succeeded) {
    ask_host(EXIT, (const void *)(uintptr_t)(has_succeeded ? 0x20026 : 0x20023));
}

void board_print(const char *text, void *user) {
    (void)user;
    ask_host(PRINT, text);
}

// Returns the bytes that were moved.
static size_t transfer(int request, const char *path, const void *bytes, size_t size) {
    uintptr_t opening[] = {(uintptr_t)path, request == READ ? 1 : 5, strlen(path)}; // "rb", "wb"
    uintptr_t moving[] = {ask_host(OPEN, opening), (uintptr_t)bytes, size};
    if (moving[0] == UINTPTR_MAX)
        return 0;
    size_t left = ask_host(request, moving);
    ask_host(CLOSE, moving);
    return size - left;
}

size_t board_read(const char *path, void *bytes, size_t capacity) {
    return transfer(READ, path, bytes, capacity);
}

bool board_write(const char *path, const void *bytes, size_t size) {
    return transfer(WRITE, path, bytes, size) == size;
}

size_t board_stack_used(void) {
    const uint32_t *word = stack_start;
    while (*word == PAINT)
        word++;
    return (uintptr_t)stack_end - (uintptr_t)word;
}

void reset(void) {
#ifdef __ARM_FP
    *(volatile uint32_t *)0xe000ed88 |= 0xfu << 20; // turns the FPU on
    __asm__ volatile("dsb\n\tisb" : : : "memory");
#endif
    memcpy(data_start, data_in_flash, (uintptr_t)data_end - (uintptr_t)data_start);
    memset(bss_start, 0, (uintptr_t)bss_end - (uintptr_t)bss_start);
    for (volatile uint32_t *word = stack_start; (uintptr_t)word < (uintptr_t)stack_end - 256;
         word++)
        *word = PAINT;
    static char line[4096];
    uintptr_t room[] = {(uintptr_t)line, sizeof line};
    char *after_program = ask_host(COMMAND_LINE, room) == 0 ? strchr(line, ' ') : NULL;
    leave(after_program && run(after_program + 1));
}

static void fault(void) {
    board_print("the processor has faulted\n", NULL);
    leave(false);
}

__attribute__((section(".vectors"), used)) static void (*const vectors[])(void) = {reset, fault,
                                                                                   fault};
