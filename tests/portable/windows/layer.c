// The parts that Windows has of its own, without the rest of the library. It is its own child too.
#ifdef _WIN32

#include "base/clock.h"
#include "base/cpu.h"
#include "base/isa.h"
#include "base/process.h"
#include "kernels/vector/avx2.h"

#include <windows.h>

static int checks;
static int failures;

#define CHECK(condition)                                                                           \
    (checks++, (condition) || (failures++, printf("FAILED %d: %s\n", __LINE__, #condition)))

static const char *const awkward[] = {"",      "two words",   "\"",          "a\\\"b",
                                      "end\\", "\\\\a b\\\\", "& %PATH% ^|", "é日本😀"};

static int act_as_child(int argc, wchar_t **argv) {
    char text[4096];
    _setmode(0, _O_BINARY);
    _setmode(1, _O_BINARY);
    if (wcscmp(argv[1], L"arguments") == 0) {
        for (int i = 2; i < argc && tk__from_utf16(argv[i], text, sizeof text); i++)
            printf("<%s>", text);
    } else if (wcscmp(argv[1], L"copy") == 0) {
        for (size_t size; (size = fread(text, 1, sizeof text, stdin)) > 0;)
            fwrite(text, 1, size, stdout);
    } else if (wcscmp(argv[1], L"signal") == 0) {
        SetEvent((HANDLE)(intptr_t)_wtoi(argv[2]));
    } else {
        Sleep(INFINITE);
    }
    return 7;
}

static char output[4 << 20];
static size_t output_size;

static bool collect(const void *bytes, size_t size, void *patience) {
    if (output_size + size >= sizeof output)
        return false;
    memcpy(output + output_size, bytes, size);
    output[output_size += size] = 0;
    return !patience || --*(int *)patience > 0;
}

static int run(const char *const *arguments, const char *input, size_t size, int *patience) {
    output_size = 0;
    return tk__run_child(&(tk__child_job){arguments, input, size, collect, patience});
}

static void test_children(void) {
    char expected[256] = "";
    const char *arguments[12] = {"layer", "arguments"};
    for (int i = 0; i < TK__COUNT_OF(awkward); i++) {
        arguments[2 + i] = awkward[i];
        sprintf(expected + strlen(expected), "<%s>", awkward[i]);
    }
    CHECK(run(arguments, "", 0, NULL) == TK__CHILD_NOT_STARTED); // this folder is not in PATH
    char folder[TK__LONGEST_PATH];
    CHECK(tk__current_folder(folder, sizeof folder) && SetEnvironmentVariableA("PATH", folder));
    CHECK(run(arguments, "", 0, NULL) == 7 && strcmp(output, expected) == 0);

    static char input[3 << 20]; // more than both pipes hold
    for (size_t i = 0; i < sizeof input; i++)
        input[i] = (char)(i % 251);
    CHECK(run((const char *[]){"layer", "copy", NULL}, input, sizeof input, NULL) == 7);
    CHECK(output_size == sizeof input && memcmp(output, input, sizeof input) == 0);
    CHECK(run((const char *[]){"layer", "hang", NULL}, "", 0, &(int){5}) == TK__CHILD_STOPPED);

    HANDLE event = CreateEventW(&(SECURITY_ATTRIBUTES){sizeof(SECURITY_ATTRIBUTES), NULL, TRUE},
                                TRUE, FALSE, NULL);
    tk__text number = tk__format("%d", (int)(intptr_t)event);
    CHECK(run((const char *[]){"layer", "signal", number.text, NULL}, "", 0, NULL) == 7);
    CHECK(WaitForSingleObject(event, 0) == WAIT_TIMEOUT);
}

static void put(const char *path, const char *text) {
    FILE *file = tk__fopen(path, "wb");
    CHECK(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

static bool holds(const char *path, const char *text) {
    char found[64] = "";
    FILE *file = tk__fopen(path, "rb");
    return file && tk__fread(found, 1, 63, file) > 0 && fclose(file) == 0 &&
           strcmp(found, text) == 0;
}

static void test_files(void) {
    tk__file_facts facts;
    DWORD flags = 1;
    put("old", "a\n\x1a\r\n");
    CHECK(tk__inspect("old", &facts) && facts.is_regular && facts.size == 5);
    CHECK(!tk__fopen("old", "wbx") && errno == EEXIST);
    CHECK(!tk__fopen("old:stream", "wb") && errno == EINVAL);
    CHECK(!tk__fopen(".", "rb") && errno == EISDIR);
    CHECK(tk__inspect("NUL", &facts) && !facts.is_regular);

    FILE *first = tk__fopen("old", "ab");
    FILE *second = tk__fopen("old", "ab");
    CHECK(GetHandleInformation(tk__handle_of(first), &flags) && !(flags & HANDLE_FLAG_INHERIT));
    CHECK(!tk__is_locked_elsewhere(first) && tk__is_locked_elsewhere(second));
    CHECK(fclose(first) == 0 && !tk__is_locked_elsewhere(second));
    put("new", "new");
    CHECK(tk__rename("new", "old") == 0 && holds("old", "new")); // although it is open
    fclose(second);

    FILE *theirs = fopen("old", "rb"); // which lets nobody rename or remove it
    put("new", "newer");
    CHECK(tk__rename("new", "old") != 0 && holds("old", "new") && holds("new", "newer"));
    fclose(theirs);

    put("caf\xe9", "1252"); // as from argv
    CHECK(GetACP() != 1252 || holds("café", "1252"));
}

static void test_large_files(void) {
    const int64_t far_in = (5LL << 30) + 3;
    tk__file_facts facts;
    FILE *file = tk__fopen("large", "w+b");
    tk__unbuffer(file);
    CHECK(tk__seek(file, far_in, SEEK_SET) == 0 && tk__fwrite("xyz", 1, 3, file) == 3);
    CHECK(tk__tell(file) == far_in + 3 && tk__truncate(file, far_in + 2) && tk__sync(file));
    CHECK(tk__inspect_open(file, &facts) && facts.size == far_in + 2);
    char *pages = tk__map_pages(file, (size_t)facts.size);
    CHECK(pages && pages[far_in + 1] == 'y');
    tk__unmap_pages(pages, (size_t)facts.size);
    CHECK(fclose(file) == 0 && tk__remove("large") == 0);
}

static void test_machine(void) {
    CHECK(strcmp(tk__format("%zu %lld %g", (size_t)1 << 40, -(1LL << 40), 1e-7).text,
                 "1099511627776 -1099511627776 1e-07") == 0);
    CHECK(fabs(tk__unix_seconds() - (double)time(NULL)) < 60);
    double start = tk_seconds();
    tk__sleep(0.05);
    CHECK(tk_seconds() - start > 0.02);
    SYSTEM_INFO system;
    GetSystemInfo(&system);
    int cores = tk__available_cores();
    CHECK(cores <= (int)system.dwNumberOfProcessors &&
          4 * cores >= (int)system.dwNumberOfProcessors);

    // Some builds of gcc never write an aligned move, so here is one, to an odd place.
    _Alignas(32) static char room[64];
    if (tk__detect_isa() >= TK_ISA_AVX2)
        __asm__ volatile("vmovaps %%ymm0, 16(%0)\nvmovdqa %%ymm0, 16(%0)" : : "r"(room) : "memory");
}

int wmain(int argc, wchar_t **argv) {
    if (argc > 1)
        return act_as_child(argc, argv);
    test_children();
    test_files();
    test_large_files();
    test_machine();
    printf("%d passed, %d failed\n", checks - failures, failures);
    return failures > 0;
}

#endif
