// See posix.h.
#include "posix.h"

#ifdef _WIN32

#include <dirent.h>
#include <windows.h>

int set_environment(const char *name, const char *value) {
    char entry[4096];
    snprintf(entry, sizeof entry, "%s=%s", name, value);
    return _putenv(entry);
}

char *mkdtemp(char *pattern) {
    return _mktemp(pattern) && _mkdir(pattern) == 0 ? pattern : NULL;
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
