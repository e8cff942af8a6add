// Reading whole files, and replacing files atomically.
#pragma once

#include "base/bytes.h"
#include "base/clock.h"
#include "base/crc.h"
#include "base/random.h"
#include "base/system/all.h"

// The contents of a tk_source. `name` is for messages; `owned` holds the bytes, if they are ours.
typedef struct tk__input {
    const char *name;
    const uint8_t *data;
    size_t size;
    tk__bytes owned;
} tk__input;

TK__PRIVATE bool tk__file_error(tk_context *tk, const char *action, const char *path) {
    bool is_too_large = errno == EOVERFLOW && sizeof(size_t) < 8;
    return tk__fail(tk, TK_ERR_FILE, "cannot %s \"%s\": %s", action, path,
                    is_too_large ? "it is too large for a 32-bit program" : tk__strerror(errno));
}

TK__PRIVATE bool tk__refuse_large_file(tk_context *tk, const char *action, const char *path) {
    errno = EOVERFLOW;
    return tk__file_error(tk, action, path);
}

// Whether a call failed for a reason that says nothing about its path, as when a disk is failing or
// descriptors have run out. A file must not be taken for absent then.
TK__PRIVATE bool tk__is_system_trouble(int cause) {
    return cause != 0 && cause != ENOENT && cause != ENOTDIR && cause != EISDIR &&
           cause != EACCES && cause != EPERM && cause != EINVAL && cause != ENAMETOOLONG &&
           cause != ELOOP && cause != ENOSYS && cause != EOVERFLOW;
}

// Whether there is something at `path`. It is an error if the system cannot tell.
TK__PRIVATE bool tk__find_file(tk_context *tk, const char *path, tk__file_facts *facts) {
    errno = 0;
    return tk__inspect(path, facts) ||
           (tk__is_system_trouble(errno) && tk__file_error(tk, "look for", path));
}

// False for a pipe, a device or a folder, and after an error if the system cannot tell.
TK__PRIVATE bool tk__is_plain_or_absent(tk_context *tk, const char *path) {
    tk__file_facts facts;
    return tk__find_file(tk, path, &facts) ? facts.is_regular : !tk_failed(tk);
}

// Opens a file that need not exist, for reading. Finish with tk__close_optional.
TK__PRIVATE FILE *tk__open_optional(tk_context *tk, const char *path) {
    errno = 0;
    FILE *file = tk__fopen(path, "rb");
    if (!file && tk__is_system_trouble(errno))
        tk__file_error(tk, "open", path);
    return file;
}

TK__PRIVATE void tk__close_optional(tk_context *tk, FILE *file, const char *path) {
    if (file && tk__ferror(file) && tk__is_system_trouble(errno))
        tk__file_error(tk, "read", path);
    if (file)
        tk__fclose(file);
}

// A hint only: a pipe has no size, and a file may grow.
TK__PRIVATE size_t tk__expected_size(FILE *file) {
    tk__file_facts facts;
    if (tk__inspect_open(file, &facts) && facts.size > 0)
        return (size_t)tk__min(facts.size, (int64_t)TK__MAX_BYTES);
    return 4096;
}

TK__PRIVATE bool tk__read_file(tk_context *tk, const char *path, tk__bytes *bytes) {
    FILE *file = tk__fopen(path, "rb");
    if (!file)
        return tk__file_error(tk, "open", path);
    size_t wanted = tk__expected_size(file) + 1;
    bool fits = wanted <= TK__MAX_BYTES || tk__refuse_large_file(tk, "read", path);
    while (fits && !tk__feof(file) && !tk__ferror(file) && tk__bytes_reserve(tk, bytes, wanted)) {
        bytes->size += tk__fread(bytes->data + bytes->size, 1, bytes->capacity - bytes->size, file);
        wanted = 1;
    }
    if (tk__ferror(file))
        tk__file_error(tk, "read", path);
    tk__fclose(file);
    return !tk_failed(tk);
}

// Makes `bytes` the input's contents, in place of those that it had.
TK__PRIVATE void tk__input_own(tk_context *tk, tk__input *input, tk__bytes bytes) {
    tk__bytes_free(tk, &input->owned);
    input->owned = bytes;
    input->data = bytes.data;
    input->size = bytes.size;
}

// Windows editors put one before UTF-8.
TK__PRIVATE void tk__skip_byte_order_mark(tk__input *input) {
    if (input->size >= 3 && memcmp(input->data, "\xef\xbb\xbf", 3) == 0) {
        input->data += 3;
        input->size -= 3;
    }
}

// Fills a zeroed input. Free its `owned` afterwards, also after a failure.
TK__PRIVATE bool tk__input_open(tk_context *tk, tk_source source, tk__input *input) {
    input->name = tk__text_or(source.path, "(memory)");
    input->data = (const uint8_t *)source.data;
    input->size = source.size;
    if (!source.path)
        return tk__check_given(tk, source.data != NULL, "the path or the data");
    tk__bytes bytes = TK__ZERO;
    bool is_read = tk__read_file(tk, source.path, &bytes);
    tk__input_own(tk, input, bytes);
    return is_read;
}

#define tk__bad_input(tk, input, format, ...)                                                      \
    tk__fail(tk, TK_ERR_FORMAT, "\"%s\" " format, (input)->name, __VA_ARGS__)

// Where a writer's bytes go: a file under a temporary name, or a buffer, or nowhere but `size`.
typedef struct tk__output {
    const char *path;
    char *temporary;
    FILE *file;
    uint8_t *buffer;
    size_t capacity;
    size_t size;
    tk__crc *checksum; // of all that is written; optional
    bool skips_sync;   // for a file that is written often, and that a power cut may take
    tk__bytes *copy;   // gets all that is written; optional
} tk__output;

// Returns the errno of the last folder that was refused, or 0. That matters only if the file
// cannot be made either.
TK__PRIVATE int tk__make_parent_folders(char *path) {
    int refusal = 0;
    for (char *slash = path; (slash = strpbrk(slash + 1, TK__SEPARATORS)) != NULL;) {
        char separator = *slash;
        *slash = 0;
        if (!tk__make_folder(path) && errno != EEXIST && errno != ENOENT)
            refusal = errno;
        *slash = separator;
    }
    return refusal;
}

// Makes the folders first. If one of them is what was refused, errno tells why.
TK__PRIVATE FILE *tk__open_with_folders(char *path, const char *mode) {
    int refusal = tk__make_parent_folders(path);
    FILE *file = tk__fopen(path, mode);
    if (!file && errno == ENOENT && refusal != 0)
        errno = refusal;
    return file;
}

// A private file stays private when it is replaced. Some file systems have no permissions to set.
TK__PRIVATE void tk__copy_permissions(tk_context *tk, const char *from, const char *to) {
    tk__file_facts facts;
    if (tk__find_file(tk, from, &facts))
        tk__set_permissions(to, facts.permissions);
}

// Whether this is what tk__open_temporary adds to a name.
TK__PRIVATE bool tk__is_temporary_ending(const char *text) {
    return text[0] == '.' && strspn(text + 1, "0123456789abcdef") == 8 &&
           strcmp(text + 9, ".tmp") == 0;
}

TK__PRIVATE bool tk__open_temporary(tk_context *tk, tk__output *output) {
    uint64_t unique = tk__subkey((uintptr_t)tk, (uint64_t)(tk_seconds() * 1e9));
    int tries = 0;
    do { // under a coarse clock, a leftover may have the same name
        tk__text number = tk__format(".%08x", (unsigned)unique++);
        tk__free(tk, output->temporary);
        output->temporary = tk__concatenate(tk, output->path, number.text, ".tmp");
        if (!output->temporary)
            return false;
        output->file = tk__open_with_folders(output->temporary, "wbx");
    } while (!output->file && errno == EEXIST && ++tries < 16);
    // The exit of a forked child would write what is in the buffer a second time.
    if (output->file && tk->is_background)
        tk__unbuffer(output->file);
    if (output->file)
        tk__copy_permissions(tk, output->path, output->temporary);
    return output->file || tk__file_error(tk, "create", output->path);
}

// Starts a zeroed output to a file. Always finish with tk__output_close.
TK__PRIVATE bool tk__output_open(tk_context *tk, const char *path, tk__output *output) {
    if (!tk__check_given(tk, path && path[0], "the path"))
        return false;
    output->path = path;
    bool is_plain = tk__is_plain_or_absent(tk, path);
    if (is_plain || tk_failed(tk))
        return !tk_failed(tk) && tk__open_temporary(tk, output);
    output->file = tk__fopen(path, "wb"); // a pipe or a device is written to, never replaced
    return output->file || tk__file_error(tk, "write", path);
}

TK__PRIVATE void tk__output_write(tk_context *tk, tk__output *output, const void *data,
                                  size_t size) {
    if (tk_failed(tk))
        return;
    if (size > SIZE_MAX - output->size) {
        tk__refuse_large_file(tk, "write", tk__text_or(output->path, "(memory)"));
        return;
    }
    if (output->file && tk__fwrite(data, 1, size, output->file) != size)
        tk__file_error(tk, "write", output->path);
    if (output->buffer && output->size + size <= output->capacity)
        memcpy(output->buffer + output->size, data, size);
    if (output->checksum)
        tk__crc_add(output->checksum, data, size);
    if (output->copy)
        tk__bytes_add(tk, output->copy, data, size);
    output->size += size;
}

TK__PRIVATE bool tk__flush_to_disk(FILE *file) {
    return tk__fflush(file) == 0 && tk__sync(file);
}

// A new name lasts through a power cut only once its folder is synced. That cannot be done
// everywhere, and the file is whole either way.
TK__PRIVATE void tk__sync_folder_of(char *path) {
    path[tk__folder_length(path)] = 0;
    tk__sync_folder(path[0] ? path : ".");
}

// Gives the file its real name if all went well, and removes it otherwise.
TK__PRIVATE void tk__output_close(tk_context *tk, tk__output *output) {
    if (output->file) {
        if (!tk_failed(tk) && !output->skips_sync && !tk__flush_to_disk(output->file))
            tk__file_error(tk, "write", output->path);
        if (tk__fclose(output->file) != 0)
            tk__file_error(tk, "write", output->path);
    }
    if (output->file && output->temporary) {
        if (!tk_failed(tk) && tk__rename(output->temporary, output->path) != 0)
            tk__file_error(tk, "replace", output->path);
        if (tk_failed(tk))
            tk__remove(output->temporary);
        else if (!output->skips_sync)
            tk__sync_folder_of(output->temporary);
    }
    tk__free(tk, output->temporary);
}

// Writes a whole file, atomically.
TK__PRIVATE void tk__write_file(tk_context *tk, const char *path, const tk__bytes *bytes) {
    tk__output output = TK__ZERO;
    if (!tk_failed(tk) && tk__output_open(tk, path, &output) && bytes->size > 0)
        tk__output_write(tk, &output, bytes->data, bytes->size);
    tk__output_close(tk, &output);
}

// An output to the caller's buffer. Without one, it only counts.
TK__PRIVATE tk__output tk__memory_output(void *buffer, size_t capacity) {
    tk__output output = TK__ZERO;
    output.buffer = (uint8_t *)buffer;
    output.capacity = capacity;
    return output;
}

// What a _to_memory function returns: the size, or 0 after an error, as when `what` did not fit.
TK__PRIVATE size_t tk__finish_memory_output(tk_context *tk, const tk__output *output,
                                            const char *what) {
    if (output->buffer && output->size > output->capacity)
        tk__raise(tk, TK_ERR_ARGUMENT, "%s takes %zu bytes, but the buffer has %zu", what,
                  output->size, output->capacity);
    return tk_failed(tk) ? 0 : output->size;
}

TK__PRIVATE size_t tk__write_to_memory(tk_context *tk, void *buffer, size_t capacity,
                                       const tk__bytes *bytes, const char *what) {
    tk__output output = tk__memory_output(buffer, capacity);
    if (bytes->size > 0)
        tk__output_write(tk, &output, bytes->data, bytes->size);
    return tk__finish_memory_output(tk, &output, what);
}
