// See posix.h.
#include "posix.h"

#ifdef _WIN32

#include "glob.h"

#include <dirent.h>
#include <stdbool.h>
#include <windows.h>

// For the tests' own files. layer.c shows that the library's do not depend on it.
__attribute__((constructor)) static void open_files_as_binary(void) {
    _fmode = _O_BINARY;
}

int set_environment(const char *name, const char *value) {
    char entry[4096];
    snprintf(entry, sizeof entry, "%s=%s", name, value);
    return _putenv(entry);
}

char *mkdtemp(char *pattern) {
    return _mktemp(pattern) && _mkdir(pattern) == 0 ? pattern : NULL;
}

char *stpcpy(char *target, const char *text) {
    return strcpy(target, text) + strlen(text);
}

// The C runtime's own way would write all the zeros of a file that grows.
int resize_file(const char *path, long long size) {
    HANDLE file = CreateFileA(path, GENERIC_WRITE, 7, NULL, OPEN_EXISTING, 0, NULL);
    bool is_done = SetFilePointerEx(file, (LARGE_INTEGER){.QuadPart = size}, NULL, FILE_BEGIN) &&
                   SetEndOfFile(file);
    CloseHandle(file);
    return is_done ? 0 : -1;
}

// Windows matches only the last part of a path, so each part with a star takes a turn.
static void add_matches(const char *pattern, glob_t *matches) {
    const char *star = strchr(pattern, '*');
    if (!star) {
        if (access(pattern, F_OK) == 0 && matches->gl_pathc++ == 0)
            strcpy(matches->gl_pathv[0], pattern);
        return;
    }
    char path[1024];
    const char *rest = star + strcspn(star, "/");
    snprintf(path, sizeof path, "%.*s", (int)(rest - pattern), pattern);
    char *name = strrchr(path, '/') + 1;
    WIN32_FIND_DATAA entry;
    HANDLE listing = FindFirstFileA(path, &entry);
    for (bool has_entry = listing != INVALID_HANDLE_VALUE; has_entry;
         has_entry = FindNextFileA(listing, &entry)) {
        stpcpy(stpcpy(name, entry.cFileName), rest);
        if (name[0] != '.')
            add_matches(path, matches);
    }
    FindClose(listing);
}

int glob(const char *pattern, int flags, void *on_error, glob_t *matches) {
    (void)flags;
    (void)on_error;
    matches->gl_pathc = 0;
    add_matches(pattern, matches);
    return matches->gl_pathc == 0;
}

static unsigned long long file_number(const char *path) {
    BY_HANDLE_FILE_INFORMATION facts = {0};
    HANDLE file = CreateFileA(path, 0, 7, NULL, OPEN_EXISTING, 0, NULL);
    GetFileInformationByHandle(file, &facts);
    CloseHandle(file);
    return (unsigned long long)facts.nFileIndexHigh << 32 | facts.nFileIndexLow;
}

int readlink(const char *path, char *target, size_t size) {
    char other[2048];
    int length = -1;
    int folder = (int)(strrchr(path, '/') + 1 - path);
    snprintf(other, sizeof other, "%.*s", folder, path);
    DIR *listing = file_number(path) ? opendir(other) : NULL;
    for (struct dirent *entry; listing && (entry = readdir(listing));) {
        snprintf(other, sizeof other, "%.*s%s", folder, path, entry->d_name);
        if (strcmp(other, path) != 0 && file_number(other) == file_number(path))
            length = snprintf(target, size, "%s", entry->d_name);
    }
    if (listing)
        closedir(listing);
    return length;
}

#endif
