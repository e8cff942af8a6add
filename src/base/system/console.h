// The console of Windows. It wants UTF-16, and not every one knows escape sequences. So the few
// that a progress bar uses are carried out here, and the console's modes stay as they are.
#pragma once

#include "base/system/win32.h"

#ifdef TK__WINDOWS

typedef struct tk__console {
    short columns, rows, cursor_column, cursor_row;
    unsigned short colors;
    short left, top, right, bottom, most_columns, most_rows;
} tk__console;

TK__PRIVATE bool tk__inspect_console(FILE *stream, tk__console *console) {
    return GetConsoleScreenBufferInfo(tk__handle_of(stream),
                                      (struct _CONSOLE_SCREEN_BUFFER_INFO *)console) != 0;
}

TK__PRIVATE void tk__write_to_console(FILE *stream, const char *text, size_t size) {
    wchar_t wide[512];
    while (size > 0) {
        int count = (int)tk__min((int64_t)size, TK__COUNT_OF(wide));
        for (int i = 0; i < 3 && (size_t)count < size && (text[count] & 0xc0) == 0x80; i++)
            count--; // a character stays in one piece
        tk__dword length = (tk__dword)tk__to_utf16(text, count, wide, TK__COUNT_OF(wide));
        WriteConsoleW(tk__handle_of(stream), wide, length, &length, NULL);
        text += count;
        size -= (size_t)count;
    }
}

// With spaces, and as many backspaces. Writing the last column would start a new line.
TK__PRIVATE void tk__erase_rest_of_line(FILE *stream) {
    char steps[2048];
    tk__console console;
    int count = tk__inspect_console(stream, &console) ? console.right - console.cursor_column : 0;
    size_t half = (size_t)tk__min(tk__max(count, 0), sizeof steps / 2);
    memset(steps, ' ', half);
    memset(steps + half, '\b', half);
    tk__write_to_console(stream, steps, 2 * half);
}

// `sequence` follows the escape character. Returns its length, or zero if it is not one of ours.
TK__PRIVATE size_t tk__obey_escape(FILE *stream, const char *sequence, unsigned short colors) {
    enum {
        green = 2,
        gray = 8,
        background = 0xfff0
    };
    size_t last = sequence[0] == '[' ? 1 + strspn(sequence + 1, "0123456789;") : 0;
    if (last == 0 || (sequence[last] != 'K' && sequence[last] != 'm'))
        return 0;
    if (strncmp(sequence, "[32m", 4) == 0 || strncmp(sequence, "[0;2m", 5) == 0)
        colors = (unsigned short)((colors & background) | (sequence[1] == '3' ? green : gray));
    if (sequence[last] == 'K')
        tk__erase_rest_of_line(stream);
    else
        SetConsoleTextAttribute(tk__handle_of(stream), colors);
    return last + 1;
}

// Returns false if the stream is no console.
TK__PRIVATE bool tk__print_on_console(FILE *stream, const char *text) {
    tk__console console;
    if (!tk__inspect_console(stream, &console))
        return false;
    fflush(stream);
    while (*text) {
        size_t plain = strcspn(text, "\033");
        tk__write_to_console(stream, text, plain);
        text += plain;
        if (*text)
            text += 1 + tk__obey_escape(stream, text + 1, console.colors);
    }
    return true;
}

#else

#define tk__print_on_console(stream, text) false

#endif
