// The system layer on Windows, through the wide API.
#pragma once

#include "base/system/environment.h"
#include "base/system/streams.h"

#ifdef TK__WINDOWS_FILES

#define TK__CAN_TRUNCATE true

#define TK__FOLDER_ATTRIBUTE 0x10
#define TK__LINK_ATTRIBUTE 0x400
#define TK__DISK_FILE 1

// With room for a prefix before the longest path, and for an ending after it.
typedef struct tk__wide_path {
    wchar_t units[TK__LONGEST_PATH + 32];
} tk__wide_path;

// Sets errno from the last error of Windows, and returns false.
TK__PRIVATE bool tk__windows_failure(void) {
    static const int causes[][2] = {
        {2, ENOENT},   {3, ENOENT},      {4, EMFILE},   {5, EACCES},         {8, ENOMEM},
        {15, ENOENT},  {17, EXDEV},      {19, EROFS},   {32, EBUSY},         {33, EBUSY},
        {39, ENOSPC},  {53, ENOENT},     {67, ENOENT},  {80, EEXIST},        {112, ENOSPC},
        {123, EINVAL}, {145, ENOTEMPTY}, {183, EEXIST}, {206, ENAMETOOLONG}, {267, ENOTDIR}};
    tk__dword error = GetLastError();
    errno = EIO;
    for (int i = 0; i < TK__COUNT_OF(causes); i++) {
        if (error == (tk__dword)causes[i][0])
            errno = causes[i][1];
    }
    return false;
}

// Windows takes a colon for a hidden stream of another file, and calls some bad names just missing.
TK__PRIVATE bool tk__has_valid_names(const wchar_t *path) {
    for (int length = 0; *path; path++) {
        length = *path == '\\' ? 0 : length + 1;
        if (length > 255 || *path < ' ' || wcschr(L":*?\"<>|", *path)) {
            errno = length > 255 ? ENAMETOOLONG : EINVAL;
            return false;
        }
    }
    return true;
}

// Makes the path absolute. Past 260 characters it works only with the prefix \\?\ before it.
TK__PRIVATE bool tk__widen_path(const char *path, tk__wide_path *wide) {
    wchar_t given[TK__LONGEST_PATH];
    wchar_t *full = wide->units;
    tk__dword length = tk__to_utf16(path, -1, given, TK__LONGEST_PATH) > 0
                           ? GetFullPathNameW(given, TK__LONGEST_PATH, full, NULL)
                           : TK__LONGEST_PATH;
    if (length == 0 || length >= TK__LONGEST_PATH) {
        errno = length == 0 ? ENOENT : ENAMETOOLONG;
        return false;
    }
    bool is_remote = full[0] == '\\';
    if (is_remote && (full[2] == '?' || full[2] == '.') && full[3] == '\\')
        return true;
    if (!tk__has_valid_names(full + 2))
        return false;
    if (length >= 230) {
        const wchar_t *prefix = is_remote ? L"\\\\?\\UNC" : L"\\\\?\\";
        memmove(full + wcslen(prefix), full + is_remote, (length + 1) * sizeof *full);
        memcpy(full, prefix, wcslen(prefix) * sizeof *full);
    }
    return true;
}

TK__PRIVATE bool tk__has_attribute(const tk__wide_path *path, tk__dword attribute) {
    tk__dword attributes = GetFileAttributesW(path->units);
    return attributes != 0xffffffffu && (attributes & attribute) != 0;
}

// As on POSIX, others may read, write, rename and remove the file meanwhile. It is always binary.
TK__PRIVATE FILE *tk__fopen(const char *path, const char *mode) {
    enum {
        only_new = 1,
        emptied = 2,
        existing = 3,
        existing_or_new = 4,
        shares_all = 7
    };
    bool updates = strchr(mode, '+') != NULL;
    tk__dword access = (mode[0] == 'r' || updates ? 0x80000000u : 0) | // read
                       (mode[0] != 'r' || updates ? 0x40000000u : 0);  // write
    int creation = mode[0] == 'r'      ? existing
                   : mode[0] == 'a'    ? existing_or_new
                   : strchr(mode, 'x') ? only_new
                                       : emptied;
    tk__wide_path wide;
    if (!tk__widen_path(path, &wide))
        return NULL;
    void *handle = CreateFileW(wide.units, access, shares_all, NULL, (tk__dword)creation, 0, NULL);
    if (!tk__is_handle(handle)) {
        tk__windows_failure();
        if (tk__has_attribute(&wide, TK__FOLDER_ATTRIBUTE))
            errno = EISDIR;
        return NULL;
    }
    int descriptor =
        _open_osfhandle((intptr_t)handle, _O_NOINHERIT | (mode[0] == 'a' ? _O_APPEND : 0));
    const char plain_mode[] = {mode[0], 'b', updates ? '+' : '\0', '\0'};
    FILE *file = descriptor < 0 ? NULL : _fdopen(descriptor, plain_mode);
    if (descriptor < 0)
        CloseHandle(handle);
    else if (!file)
        _close(descriptor);
    return file;
}

// Virus scanners and indexers hold a new file for a moment, so a refusal counts only after a while.
TK__PRIVATE bool tk__is_worth_retrying(int attempt) {
    tk__windows_failure();
    if ((errno != EACCES && errno != EBUSY) || attempt == 10)
        return false;
    Sleep(1u << attempt);
    return true;
}

// An open file cannot be replaced, but it can be renamed and removed. Only this takes two steps.
TK__PRIVATE bool tk__replace_open_file(const tk__wide_path *from, const tk__wide_path *to) {
    char ending[16];
    tk__wide_path aside = *to;
    tk__snprintf(ending, sizeof ending, ".%08x.old", (unsigned)tk__performance_count());
    tk__to_utf16(ending, -1, aside.units + wcslen(aside.units), sizeof ending);
    if (!MoveFileExW(to->units, aside.units, 0))
        return false;
    if (MoveFileExW(from->units, to->units, 0)) {
        DeleteFileW(aside.units);
        return true;
    }
    MoveFileExW(aside.units, to->units, 0);
    return false;
}

TK__PRIVATE int tk__rename(const char *from, const char *to) {
    enum {
        replaces = 1,
        waits_for_disk = 8,
        access_denied = 5
    };
    tk__wide_path source;
    tk__wide_path target;
    if (!tk__widen_path(from, &source) || !tk__widen_path(to, &target))
        return -1;
    if (tk__has_attribute(&target, TK__FOLDER_ATTRIBUTE) &&
        !(tk__has_attribute(&source, TK__FOLDER_ATTRIBUTE) && RemoveDirectoryW(target.units))) {
        errno = EISDIR;
        return -1;
    }
    for (int attempt = 0; !MoveFileExW(source.units, target.units, replaces | waits_for_disk);
         attempt++) {
        bool is_denied = GetLastError() == access_denied;
        if (!tk__is_worth_retrying(attempt))
            return -1;
        if (is_denied && attempt >= 2 && tk__replace_open_file(&source, &target))
            break;
    }
    return 0;
}

TK__PRIVATE int tk__remove(const char *path) {
    tk__wide_path wide;
    if (!tk__widen_path(path, &wide))
        return -1;
    bool is_folder = tk__has_attribute(&wide, TK__FOLDER_ATTRIBUTE);
    for (int attempt = 0; !(is_folder ? RemoveDirectoryW : DeleteFileW)(wide.units); attempt++) {
        if (!tk__is_worth_retrying(attempt))
            return -1;
    }
    return 0;
}

#define tk__seek _fseeki64
#define tk__tell _ftelli64

TK__PRIVATE bool tk__inspect_handle(void *handle, tk__file_facts *facts) {
    struct {
        tk__dword attributes, times[6], volume, size_high, size_low, links, index_high, index_low;
    } found;
    memset(facts, 0, sizeof *facts);
    if (GetFileType(handle) != TK__DISK_FILE)
        return true;
    if (!GetFileInformationByHandle(handle, (struct _BY_HANDLE_FILE_INFORMATION *)&found))
        return tk__windows_failure();
    facts->is_folder = (found.attributes & TK__FOLDER_ATTRIBUTE) != 0;
    facts->is_regular = !facts->is_folder;
    facts->name_count = (int)found.links;
    facts->size = (int64_t)found.size_high << 32 | found.size_low;
    facts->device = found.volume;
    facts->number = (uint64_t)found.index_high << 32 | found.index_low;
    return true;
}

TK__PRIVATE bool tk__inspect(const char *path, tk__file_facts *facts) {
    enum {
        shares_all = 7,
        existing = 3,
        opens_folders = 0x2000000
    };
    tk__wide_path wide;
    memset(facts, 0, sizeof *facts);
    if (!tk__widen_path(path, &wide))
        return false;
    if (wcsncmp(wide.units, L"\\\\.\\", 4) ==
        0) // a device, or a pipe that must be opened only once
        return true;
    void *handle = CreateFileW(wide.units, 0, shares_all, NULL, existing, opens_folders, NULL);
    if (!tk__is_handle(handle))
        return tk__windows_failure();
    bool is_known = tk__inspect_handle(handle, facts);
    CloseHandle(handle);
    return is_known;
}

TK__PRIVATE bool tk__inspect_open(FILE *file, tk__file_facts *facts) {
    return tk__inspect_handle(tk__handle_of(file), facts);
}

TK__PRIVATE bool tk__truncate(FILE *file, int64_t size) {
    int cause = _chsize_s(_fileno(file), size);
    if (cause != 0)
        errno = cause;
    return cause == 0;
}

TK__PRIVATE bool tk__sync(FILE *file) {
    void *handle = tk__handle_of(file);
    return GetFileType(handle) != TK__DISK_FILE || FlushFileBuffers(handle) ||
           tk__windows_failure();
}

#define tk__sync_folder(path) ((void)(path)) // tk__rename has waited for the disk
#define tk__set_permissions(path, permissions) ((void)(path), (void)(permissions))

// The first byte, which is also the one that Python's filelock takes.
TK__PRIVATE bool tk__is_locked_elsewhere(FILE *file) {
    return !LockFile(tk__handle_of(file), 0, 0, 1, 0) && !tk__windows_failure() && errno == EBUSY;
}

TK__PRIVATE bool tk__make_folder(const char *path) {
    tk__wide_path wide;
    if (!tk__widen_path(path, &wide))
        return false;
    if (tk__has_attribute(&wide, TK__FOLDER_ATTRIBUTE) || CreateDirectoryW(wide.units, NULL))
        return true;
    tk__windows_failure();
    if (errno == EEXIST && !tk__has_attribute(&wide, TK__FOLDER_ATTRIBUTE))
        errno = ENOTDIR; // a file is in the way
    return false;
}

TK__PRIVATE bool tk__visit_folder(const char *path, tk__name_visitor visit, void *visitor) {
    struct {
        tk__dword facts[11];
        wchar_t name[260], short_name[14];
    } entry;
    char name[3 * 260];
    tk__wide_path pattern;
    if (!tk__widen_path(path, &pattern))
        return false;
    if (tk__has_attribute(&pattern, 0xffffffffu) &&
        !tk__has_attribute(&pattern, TK__FOLDER_ATTRIBUTE)) {
        errno = ENOTDIR;
        return false;
    }
    wchar_t *end = pattern.units + wcslen(pattern.units);
    memcpy(end - (end[-1] == '\\'), L"\\*", sizeof L"\\*");
    void *listing = FindFirstFileW(pattern.units, (struct _WIN32_FIND_DATAW *)&entry);
    if (!tk__is_handle(listing))
        return tk__windows_failure();
    do {
        if (tk__from_utf16(entry.name, name, sizeof name))
            visit(name, visitor);
    } while (FindNextFileW(listing, (struct _WIN32_FIND_DATAW *)&entry));
    FindClose(listing);
    return true;
}

TK__PRIVATE bool tk__current_folder(char *path, size_t capacity) {
    tk__wide_path wide;
    return tk__widen_path(".", &wide) && tk__from_utf16(wide.units, path, capacity);
}

TK__PRIVATE bool tk__measure_disk(const char *path, tk__disk_space *space) {
    uint64_t available;
    uint64_t total;
    tk__wide_path wide;
    if (!tk__widen_path(path, &wide) ||
        !GetDiskFreeSpaceExW(wide.units, (union _ULARGE_INTEGER *)&available,
                             (union _ULARGE_INTEGER *)&total, NULL))
        return false;
    space->total = (double)total;
    space->used = (double)(total - available);
    space->available = (double)available;
    return true;
}

TK__PRIVATE bool tk__hard_link(const char *target, const char *path) {
    tk__wide_path old_name;
    tk__wide_path new_name;
    return tk__widen_path(target, &old_name) && tk__widen_path(path, &new_name) &&
           !tk__has_attribute(&old_name, TK__LINK_ATTRIBUTE) &&
           CreateHardLinkW(new_name.units, old_name.units, NULL);
}

// Making one takes a privilege that few users have.
#define tk__symbolic_link(target, path) ((void)(target), (void)(path), errno = ENOSYS, false)

TK__PRIVATE void *tk__map_pages(FILE *file, size_t size) {
    enum {
        read_only_pages = 2,
        read_only_view = 4
    };
    void *mapping = CreateFileMappingW(tk__handle_of(file), NULL, read_only_pages, 0, 0, NULL);
    if (!mapping)
        return NULL;
    void *pages = MapViewOfFile(mapping, read_only_view, 0, 0, size);
    CloseHandle(mapping);
    return pages;
}

#define tk__unmap_pages(pages, size) ((void)(size), UnmapViewOfFile(pages))
#define tk__discard_stdout() (freopen("NUL", "w", stdout) != NULL)

#endif
