// All output goes through here, to a standard stream or to the host's print function.
#pragma once

#include "base/error.h"
#include "base/system/console.h"
#include "base/text.h"

#ifdef TRAINKIT_NO_OS // only the host's function shows anything
#define TK__STDOUT ((FILE *)NULL)
#define TK__STDERR ((FILE *)NULL)
#define tk__put_on_stream(stream, text) ((void)(stream))
#else
#define TK__STDOUT stdout
#define TK__STDERR stderr
#define tk__put_on_stream(stream, text) (fputs(text, stream), (void)fflush(stream))
#endif

// The host's function, if there is one, stands for both streams.
TK__PRIVATE void tk__put_text(tk_context *tk, FILE *stream, const char *text) {
    if (tk->print)
        tk->print(text, tk->print_user);
    else if (!tk__print_on_console(stream, text))
        tk__put_on_stream(stream, text);
}

// One line of three parts, for a context that has failed or could not be made.
TK__PRIVATE void tk__put_remark(void (*print)(const char *, void *), void *user, const char *start,
                                const char *text, const char *end) {
    char line[3 * sizeof(tk__text)];
    tk__snprintf(line, sizeof line, "%.300s%.640s%s\n", start, text, end);
    if (print)
        print(line, user);
    else
        tk__put_on_stream(TK__STDERR, line);
}

// A line goes out in one piece with its rank, unless it is very long, since the ranks' output
// mixes.
TK__PRIVATE void tk__put_lines_of_rank(tk_context *tk, FILE *stream, const char *text) {
    for (bool starts_line = true; *text; starts_line = text[-1] == '\n') {
        char piece[2 * sizeof(tk__text)];
        size_t used =
            starts_line ? (size_t)tk__snprintf(piece, sizeof piece, "[rank %d] ", tk->rank) : 0;
        do
            piece[used++] = *text++;
        while (*text && text[-1] != '\n' && used + 1 < sizeof piece);
        piece[used] = 0;
        tk__put_text(tk, stream, piece);
    }
}

TK__PRIVATE void tk__print_raw_to(tk_context *tk, FILE *stream, const char *text) {
    if (tk->names_rank)
        tk__put_lines_of_rank(tk, stream, text);
    else if (!tk->is_silent)
        tk__put_text(tk, stream, text);
}

TK__PRIVATE void tk__print_raw(tk_context *tk, const char *text) {
    tk__print_raw_to(tk, TK__STDERR, text);
}

TK__PRIVATE void tk__erase_open_line(tk_context *tk) {
    if (tk->line_is_open)
        tk__print_raw(tk, "\r\033[K");
    tk->line_is_open = false;
}

TK__PRIVATE void tk__print_line_to(tk_context *tk, FILE *stream, tk__text line) {
    char ended[sizeof line.text + 1];
    tk__blank_control_bytes(line.text);
    tk__snprintf(ended, sizeof ended, "%s\n", line.text);
    tk__erase_open_line(tk);
    tk__print_raw_to(tk, stream, ended);
}

TK__PRIVATE void tk__print_line(tk_context *tk, tk__text line) {
    tk__print_line_to(tk, TK__STDERR, line);
}

TK_API void tk_print_line(tk_context *tk, const char *format, ...) {
    if (!tk__enter(tk, __func__) || !tk__check_given(tk, format != NULL, "the format"))
        return;
    tk__text line = TK__ZERO;
    va_list arguments;
    va_start(arguments, format);
    tk__append_list(&line, format, arguments);
    va_end(arguments);
    tk__print_line(tk, line);
}

// The width of the terminal that shows the output, or zero if there is none that can redraw.
TK__PRIVATE int tk__terminal_width(const tk_context *tk) {
#ifdef TK__POSIX
    struct winsize size;
    if (tk->print || tk->is_silent || tk->names_rank || !isatty(STDERR_FILENO) ||
        strcmp(tk__text_or(tk__getenv("TERM"), ""), "dumb") == 0)
        return 0;
    return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
#elif defined(TK__WINDOWS)
    tk__console console;
    if (tk->print || tk->is_silent || tk->names_rank || !tk__inspect_console(stderr, &console))
        return 0;
    return console.right - console.left + 1;
#else
    (void)tk;
    return 0;
#endif
}
