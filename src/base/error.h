// Sticky errors: the first failure stays in the context, and later calls do nothing.
#pragma once

#include "base/state.h"
#include "base/text.h"

TK_API bool tk_failed(const tk_context *tk) {
    return !tk || tk->error != TK_ERR_NONE;
}

TK_API const char *tk_error(const tk_context *tk) {
#ifdef TRAINKIT_NO_OS
    return tk ? tk->message
              : "tk_create: out of memory; TRAINKIT_NO_OS needs a buffer or an allocator";
#else
    return tk ? tk->message : "tk_create: out of memory";
#endif
}

TK_API tk_error_code tk_error_code_of(const tk_context *tk) {
    return tk ? tk->error : TK_ERR_MEMORY;
}

TK_API void tk_clear_error(tk_context *tk) {
    if (!tk)
        return;
    tk->error = TK_ERR_NONE;
    tk->message[0] = 0;
    tk->error_has_layer = false;
}

typedef struct tk__saved_error {
    tk_error_code code;
    char message[sizeof(((tk_context *)0)->message)];
} tk__saved_error;

// Lets calls work for a while after a failure, to clean up or to report it.
TK__PRIVATE tk__saved_error tk__set_error_aside(tk_context *tk) {
    tk__saved_error saved;
    saved.code = tk->error;
    memcpy(saved.message, tk->message, sizeof saved.message);
    tk_clear_error(tk);
    return saved;
}

// It wins over any failure since, being the first.
TK__PRIVATE void tk__restore_error(tk_context *tk, const tk__saved_error *saved) {
    if (saved->code == TK_ERR_NONE)
        return;
    tk->error = saved->code;
    memcpy(tk->message, saved->message, sizeof tk->message);
}

// Starts a public function. Returns false if it should do nothing.
TK__PRIVATE bool tk__enter(tk_context *tk, const char *call) {
    if (tk_failed(tk))
        return false;
    tk->caller = tk->call;
    tk->call = call;
    return true;
}

// Ends one that has called no other. A forward pass is made of such calls, and an error that it
// raises between them must have its own name, not theirs.
TK__PRIVATE void tk__leave(tk_context *tk) {
    if (!tk_failed(tk) && tk->caller)
        tk->call = tk->caller;
}

TK__PRIVATE void tk__extend_error_list(tk_context *tk, const char *format, va_list arguments) {
    size_t used = strlen(tk->message);
    tk__vsnprintf(tk->message + used, sizeof tk->message - used, format, arguments);
    tk__blank_control_bytes(tk->message);
}

// Adds to the message, as the failure passes a caller that knows more.
TK__PRIVATE TK__PRINTF(2, 3) void tk__extend_error(tk_context *tk, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    tk__extend_error_list(tk, format, arguments);
    va_end(arguments);
}

TK__PRIVATE TK__PRINTF(3, 4) void tk__raise(tk_context *tk, tk_error_code code, const char *format,
                                            ...) {
    if (tk_failed(tk))
        return;
    tk->error = code;
    tk__extend_error(tk, "%s: ", tk->call);
    va_list arguments;
    va_start(arguments, format);
    tk__extend_error_list(tk, format, arguments);
    va_end(arguments);
}

// Both are expressions, false on failure, so that checks chain with &&. The message's arguments
// are worked out only when it is needed.
#define tk__fail(tk, code, ...) (tk__raise(tk, code, __VA_ARGS__), false)
#define tk__check(tk, holds, code, ...) ((holds) || tk__fail(tk, code, __VA_ARGS__))

TK_API void tk_fail(tk_context *tk, const char *format, ...) {
    if (tk_failed(tk))
        return;
    tk->error = TK_ERR_USER;
    va_list arguments;
    va_start(arguments, format);
    tk__extend_error_list(tk, tk__text_or(format, "tk_fail"), arguments);
    va_end(arguments);
}

TK__PRIVATE bool tk__check_given(tk_context *tk, bool given, const char *what) {
    return tk__check(tk, given, TK_ERR_ARGUMENT, "%s is missing", what);
}

TK__PRIVATE bool tk__check_range(tk_context *tk, const char *what, double value, double low,
                                 double high) {
    if (tk__is_finite(value) && value >= low && value <= high)
        return true;
    if (high >= DBL_MAX)
        return tk__fail(tk, TK_ERR_ARGUMENT, "%s is %g, but must be at least %g", what, value, low);
    return tk__fail(tk, TK_ERR_ARGUMENT, "%s is %g, but must be from %g to %g", what, value, low,
                    high);
}

TK__PRIVATE bool tk__check_whole_number(tk_context *tk, const char *what, double value, double low,
                                        double high) {
    return tk__check_range(tk, what, value, low, high) &&
           tk__check(tk, value == floor(value), TK_ERR_ARGUMENT,
                     "%s is %g, but must be a whole number", what, value);
}

TK__PRIVATE bool tk__check_positive(tk_context *tk, const char *what, int64_t value) {
    return tk__check(tk, value > 0, TK_ERR_ARGUMENT, "%s is %lld, but must be at least 1", what,
                     (long long)value);
}

// Copies a name that is neither empty nor too long.
TK__PRIVATE bool tk__copy_name(tk_context *tk, char target[TK_MAX_NAME], const char *name) {
    if (!tk__check_given(tk, name && name[0], "the name"))
        return false;
    size_t length = strlen(name);
    if (length >= TK_MAX_NAME)
        return tk__fail(tk, TK_ERR_ARGUMENT, "the name \"%.100s\" is longer than %d bytes", name,
                        TK_MAX_NAME - 1);
    memmove(target, name, length + 1);
    return true;
}
