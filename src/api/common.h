// The version, linkage and the small types that every area shares.
#pragma once

#include "api/switches.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/// The release, as a text and as numbers for `#if`.
#define TRAINKIT_VERSION "1.0.0"
#define TRAINKIT_VERSION_MAJOR 1
#define TRAINKIT_VERSION_MINOR 0
#define TRAINKIT_VERSION_PATCH 0

#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__
#error "trainkit.h needs a little-endian CPU"
#endif

#if defined(__MINGW32__) && !defined(__clang__) // where "printf" means one without %zu
#define TK__UNUSED __attribute__((unused))
#define TK__PRINTF(text, first) __attribute__((format(gnu_printf, text, first)))
#elif defined(__GNUC__)
#define TK__UNUSED __attribute__((unused))
#define TK__PRINTF(text, first) __attribute__((format(printf, text, first)))
#else
#define TK__UNUSED
#define TK__PRINTF(text, first)
#endif

#if defined(TRAINKIT_STATIC)
#define TK_API static TK__UNUSED
#elif defined(__cplusplus)
#define TK_API extern "C"
#else
#define TK_API extern
#endif

/// An option whose default is not zero, although zero is a useful value. Give it with TK_SET.
typedef struct tk_optional {
    const struct tk__write_it_with_TK_SET *tk__guard; // a bare number must not compile
    bool set;
    double value;
} tk_optional;

#ifdef __cplusplus
#define TK_SET(value) (tk_optional{NULL, true, static_cast<double>(value)})
#else
#define TK_SET(value) ((tk_optional){NULL, true, (value)})
#endif

/// Where a reader finds its bytes: the file at `path`, or else `size` bytes at `data`. Write one as
/// TK_FILE("model.safetensors") or TK_MEMORY(bytes, size).
typedef struct tk_source {
    const char *path;
    const void *data;
    size_t size;
} tk_source;

#ifdef __cplusplus
#define TK_FILE(path) (tk_source{(path), NULL, 0})
#define TK_MEMORY(data, size) (tk_source{NULL, (data), static_cast<size_t>(size)})
#else
#define TK_FILE(path) ((tk_source){(path), NULL, 0})
#define TK_MEMORY(data, size) ((tk_source){NULL, (data), (size_t)(size)})
#endif

/// The room for the name of a field, a layer or a metric, with its closing zero.
#define TK_MAX_NAME 48
