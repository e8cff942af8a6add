// Finding and opening files of text or of token ids, and reading ids out of them.
#pragma once

#include "api/sequences.h"
#include "base/mapped_file.h"
#include "data/folders.h"
#include "data/tokenizer.h"
#include "formats/gzip.h"
#include "formats/npy.h"

// So many bytes or ids at the start of each file are checked when it is opened.
#define TK__TOKENS_CHECKED_FIRST 4096

// The most bytes that a tokenizer is given at once.
#define TK__TEXT_PIECE (1 << 18)

typedef struct tk__token_file {
    tk__mapped_file contents;
    char *name;
    const uint8_t *ids;
    int64_t count;
    int64_t first; // the tokens in the files before it
    size_t width;  // of an id, in bytes
    bool is_signed;
    bool is_big_endian;
    bool is_text;
} tk__token_file;

TK__PRIVATE void tk__close_token_file(tk_context *tk, tk__token_file *file) {
    tk__unmap_source(tk, &file->contents);
    tk__free(tk, file->name);
}

// Reads `count` ids from number `at` on. A vocabulary of zero allows all that a tensor can hold.
TK__PRIVATE bool tk__read_ids(tk_context *tk, const tk__token_file *file, int64_t at, int64_t count,
                              int vocabulary, int32_t *ids) {
    uint64_t limit = vocabulary > 0 ? (uint64_t)vocabulary : (uint64_t)INT32_MAX + 1;
    uint64_t sign = file->is_signed ? 1ull << (8 * file->width - 1) : 0;
    const uint8_t *bytes = file->ids + (size_t)at * file->width;
    for (int64_t i = 0; i < count; i++, bytes += file->width) {
        uint64_t id = 0;
        for (size_t byte = 0; byte < file->width; byte++)
            id = id << 8 | bytes[file->is_big_endian ? byte : file->width - 1 - byte];
        id = (id ^ sign) - sign; // spreads the sign over the high bits
        if (id >= limit)
            return tk__bad_input(tk, &file->contents.input,
                                 "has the id %.0f at token %lld, but the vocabulary is 0 to %lld",
                                 file->is_signed ? (double)(int64_t)id : (double)id,
                                 (long long)at + i, (long long)limit - 1);
        ids[i] = (int32_t)id;
    }
    return true;
}

TK__PRIVATE bool tk__input_begins_with(const tk__input *input, const char *mark) {
    return input->size >= strlen(mark) && memcmp(input->data, mark, strlen(mark)) == 0;
}

TK__PRIVATE bool tk__find_ids_in_text(tk_context *tk, tk__token_file *file) {
    const tk__input *input = &file->contents.input;
    if (tk__input_begins_with(input, "\xff\xfe") || tk__input_begins_with(input, "\xfe\xff"))
        return tk__bad_input(tk, input, "is UTF-16 or UTF-32: %s", "save it as UTF-8");
    if (memchr(input->data, 0, (size_t)tk__min((int64_t)input->size, TK__TOKENS_CHECKED_FIRST)))
        return tk__bad_input(tk, input, "has a zero byte, so it is not text: %s",
                             "save UTF-16 as UTF-8, unpack an archive, or give the format of ids");
    // Nothing tells raw ids from text for sure, so the usual ending must.
    if (tk__has_ending(input->name, " bin npy "))
        return tk__bad_input(tk, input, "is not named like text, and has no .npy header: %s",
                             "give the format of its ids");
    size_t mark = tk__input_begins_with(input, "\xef\xbb\xbf") ? 3 : 0;
    file->ids = input->data + mark;
    file->count = (int64_t)(input->size - mark);
    file->width = 1;
    file->is_text = true;
    return true;
}

TK__PRIVATE bool tk__find_raw_ids(tk_context *tk, tk__token_file *file, tk_token_format format) {
    const tk__input *input = &file->contents.input;
    file->width = (size_t)1 << (format - TK_TOKENS_UINT8);
    file->ids = input->data;
    file->count = (int64_t)(input->size / file->width);
    return input->size % file->width == 0 ||
           tk__bad_input(tk, input, "has %zu bytes, which is no whole number of %zu-bit ids",
                         input->size, 8 * file->width);
}

// The rows of an array with several axes follow each other.
TK__PRIVATE bool tk__find_ids_in_npy(tk_context *tk, tk__token_file *file) {
    const tk__input *input = &file->contents.input;
    tk__npy_header header;
    if (!tk__parse_npy_header(tk, input, &header))
        return false;
    const tk__dtype_info *type = &tk__dtypes[header.dtype];
    if (!strchr("IU", type->name[0]))
        return tk__bad_input(tk, input, "holds %s values, but ids are integers", type->name);
    if (header.is_fortran && header.shape.rank > 1)
        return tk__bad_input(tk, input, "is in Fortran order: %s", "save it in C order");
    file->ids = input->data + header.offset;
    file->count = tk__count(&header.shape);
    file->width = type->size;
    file->is_signed = type->name[0] == 'I';
    file->is_big_endian = header.is_big_endian;
    return true;
}

// Fills a zeroed file. Close it afterwards, also after a failure.
TK__PRIVATE bool tk__open_token_file(tk_context *tk, tk_source source, tk_token_format format,
                                     tk__token_file *file) {
    tk__input *input = &file->contents.input;
    file->name = tk__copy_text(tk, source.path);
    source.path = file->name;
    if (tk_failed(tk) || !tk__map_source(tk, source, &file->contents))
        return false;
    // Three bytes, since gzip's first two are also an ordinary 16-bit id.
    if (tk__input_begins_with(input, "\x1f\x8b\x08") && !tk__gunzip_if_needed(tk, input))
        return false;
    if (tk__is_npy(input))
        tk__find_ids_in_npy(tk, file);
    else if (format != TK_TOKENS_TEXT)
        tk__find_raw_ids(tk, file, format);
    else if (input->size > 0)
        tk__find_ids_in_text(tk, file);
    return !tk_failed(tk) && (file->count > 0 || tk__bad_input(tk, input, "is %s", "empty"));
}

// Where the piece of text that starts at `at` ends: after a line if it can, or else before a
// space, or else between two characters.
TK__PRIVATE int64_t tk__end_of_text_piece(const tk__token_file *file, int64_t at) {
    int64_t most = at + TK__TEXT_PIECE;
    if (most >= file->count)
        return file->count;
    for (int choice = 0; choice < 3; choice++) {
        for (int64_t end = most; end > at; end--) {
            if (choice == 0   ? file->ids[end - 1] == '\n'
                : choice == 1 ? file->ids[end] == ' '
                              : (file->ids[end] & 0xc0) != 0x80)
                return end;
        }
    }
    return most;
}

// The ids of the text from byte `at` up to `end`, in the innermost scope.
TK__PRIVATE const tk__tensor *tk__tokenize_piece(tk_context *tk, const tk__token_file *file,
                                                 int64_t at, int64_t end,
                                                 const tk_tokenizer *tokenizer) {
    const tk__input *input = &file->contents.input;
    size_t size = (size_t)(end - at);
    const uint8_t *zero = (const uint8_t *)memchr(file->ids + at, 0, size);
    if (zero && !tk__bad_input(tk, input, "is not text: byte %td is zero", zero - input->data))
        return NULL;
    char *text = TK__NEW(tk, char, (int64_t)size + 1);
    if (!text)
        return NULL;
    memcpy(text, file->ids + at, size);
    const char *call = tk->call;
    tk_tensor ids = tk__encode_text(tk, tokenizer, text, true);
    tk__free(tk, text);
    if (tk__enter(tk, call))
        return tk__find(tk, ids);
    tk__extend_error(tk, " (in \"%s\", from byte %lld on)", input->name, (long long)at);
    return NULL;
}

// Writes all the file's ids to `sink`, a piece at a time: as int32_t, and checked.
TK__PRIVATE void
tk__stream_ids(tk_context *tk, const tk__token_file *file, const tk_text_dataset_desc *desc,
               void (*sink)(tk_context *tk, int32_t *ids, int64_t count, void *user), void *user) {
    bool tokenizes = file->is_text && desc->tokenizer;
    int64_t done = 0;
    for (int64_t at = 0, end = 0; at < file->count && !tk_failed(tk); at = end) {
        end =
            tokenizes ? tk__end_of_text_piece(file, at) : tk__min(at + TK__TEXT_PIECE, file->count);
        tk_scope scope = tk_scope_begin(tk);
        const tk__tensor *piece =
            tokenizes ? tk__tokenize_piece(tk, file, at, end, desc->tokenizer)
                      : tk__new_tensor(tk, TK_DTYPE_I32, TK_SHAPE(end - at), TK__ROW_MAJOR);
        int32_t *ids = piece ? (int32_t *)piece->data : NULL;
        int64_t count = piece ? tk__numel(piece) : 0;
        if (!tokenizes)
            tk__read_ids(tk, file, at, count, desc->vocabulary, ids);
        for (int64_t i = 0; tokenizes && i < count; i++) {
            if (ids[i] < 0 || (desc->vocabulary > 0 && ids[i] >= desc->vocabulary))
                tk__raise(tk, TK_ERR_FORMAT,
                          "the tokenizer gave the id %d for token %lld of \"%s\", which is outside "
                          "the vocabulary",
                          (int)ids[i], (long long)done + i, file->contents.input.name);
        }
        if (!tk_failed(tk) && count > 0)
            sink(tk, ids, count, user);
        done += count;
        tk_scope_end(tk, scope);
    }
}

// A walk over all the files of a desc.
typedef struct tk__token_walk {
    const tk_text_dataset_desc *desc;
    // Gets each open file. To keep it, it copies it and zeroes the original.
    void (*visit)(tk_context *tk, tk__token_file *file, void *user);
    void *user;
    int64_t files;
    tk__text first_name; // in the folder that is being walked; empty outside one
    tk__text first_kind;
} tk__token_walk;

// A note among shards would be taken for tokens, so a folder's files must all be of one kind.
TK__PRIVATE bool tk__check_like_neighbours(tk_context *tk, tk__token_walk *walk,
                                           const tk__token_file *file) {
    const char *ending = strrchr(strrchr(file->name, '/'), '.');
    bool is_numbered = !ending || strspn(ending + 1, "0123456789") == strlen(ending + 1);
    tk__text kind = tk__lowercase(file->is_text ? "text" : is_numbered ? "" : ending);
    if (!walk->first_name.text[0]) {
        walk->first_name = tk__format("%s", file->name);
        walk->first_kind = kind;
    }
    return strcmp(kind.text, walk->first_kind.text) == 0 ||
           tk__bad_input(tk, &file->contents.input,
                         "is another kind of file than \"%s\": move one, or list the files",
                         walk->first_name.text);
}

TK__PRIVATE void tk__walk_token_source(tk_context *tk, tk__token_walk *walk, tk_source source,
                                       int depth) {
    if (!source.path || !tk__is_folder(tk, source.path)) {
        tk__token_file file = TK__ZERO;
        if (tk__open_token_file(tk, source, walk->desc->format, &file) &&
            (depth == 0 || tk__check_like_neighbours(tk, walk, &file)))
            walk->visit(tk, &file, walk->user);
        tk__close_token_file(tk, &file);
        walk->files++;
        return;
    }
    if (!tk__check_folder_depth(tk, source.path, depth))
        return;
    tk__bytes names = TK__ZERO;
    const char **entries = tk__sorted_entries(tk, source.path, &names);
    for (const char **entry = entries; !tk_failed(tk) && *entry; entry++) {
        tk_source inner = {tk__concatenate(tk, source.path, "/", *entry), NULL, 0};
        if (inner.path)
            tk__walk_token_source(tk, walk, inner, depth + 1);
        tk__free(tk, inner.path);
    }
    tk__free(tk, entries);
    tk__bytes_free(tk, &names);
}

TK__PRIVATE void tk__walk_given_source(tk_context *tk, tk__token_walk *walk, tk_source source) {
    int64_t before = walk->files;
    walk->first_name.text[0] = 0;
    tk__walk_token_source(tk, walk, source, 0);
    if (walk->files == before)
        tk__raise(tk, TK_ERR_FILE, "the folder \"%s\" has no files", source.path);
}

TK__PRIVATE bool tk__visit_token_files(tk_context *tk, const tk_text_dataset_desc *desc,
                                       void (*visit)(tk_context *, tk__token_file *, void *),
                                       void *user) {
    if (tk_failed(tk) || !tk__check_range(tk, "the format", desc->format, 0, TK_TOKENS_UINT32) ||
        !tk__check_range(tk, "the vocabulary", desc->vocabulary, 0, INT_MAX))
        return false;
    tk__token_walk walk = {desc, visit, user, 0, {""}, {""}};
    if (desc->source.path || desc->source.data || !desc->paths || !desc->paths[0])
        tk__walk_given_source(tk, &walk, desc->source);
    for (const char *const *path = desc->paths; path && *path && !tk_failed(tk); path++) {
        tk_source source = {*path, NULL, 0};
        tk__walk_given_source(tk, &walk, source);
    }
    return !tk_failed(tk);
}
