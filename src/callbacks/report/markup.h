// A page being written, and numbers as it shows them.
#pragma once

#include "callbacks/record_text.h"
#include "callbacks/report/journal.h"
#include "formats/html.h"

typedef struct tk__page {
    tk_context *tk;
    const tk__journal *journal;
    tk__bytes html;
} tk__page;

TK__PRIVATE void tk__page_markup(tk__page *page, const char *markup) {
    tk__bytes_add_text(page->tk, &page->html, markup);
}

// For the page's own words and numbers, never for a user's.
#define tk__page_format(page, ...) tk__page_markup(page, tk__format(__VA_ARGS__).text)

// Any text, between two pieces of markup.
TK__PRIVATE void tk__page_text(tk__page *page, const char *before, const char *text,
                               const char *after) {
    tk__page_markup(page, before);
    tk__add_html(page->tk, &page->html, text);
    tk__page_markup(page, after);
}

// With at most that many significant digits, and a point in every locale.
TK__PRIVATE tk__text tk__in_digits(double value, int digits) {
    if (!tk__is_finite(value))
        return tk__format("%s", tk__name_of_non_finite(value));
    tk__text text = tk__format("%.*g", digits, value == 0 ? 0 : value);
    char *point = text.text + strspn(text.text, "-0123456789");
    if (*point && *point != 'e') {
        const char *fraction = point + strcspn(point, "0123456789");
        memmove(point + 1, fraction, strlen(fraction) + 1);
        *point = '.';
    }
    return text;
}

// As "0.25" or "12.5k", or with a unit as "12.5 MB".
TK__PRIVATE tk__text tk__short_number(double value, int digits, const char *unit) {
    static const char *const prefixes[] = {"", "k", "M", "G", "T"};
    int power = 0;
    bool is_long = tk__is_finite(value) && fabs(value) >= (*unit ? 1e3 : 1e4) && fabs(value) < 1e15;
    for (; is_long && fabs(value) >= 999.5 && power + 1 < TK__COUNT_OF(prefixes); power++)
        value /= 1000;
    return tk__format("%s%s%s%s", tk__in_digits(value, digits).text, *unit ? " " : "",
                      prefixes[power], unit);
}

// As "1,234,567".
TK__PRIVATE tk__text tk__grouped_count(int64_t count) {
    if (count < 1000)
        return tk__format("%lld", (long long)count);
    return tk__format("%s,%03d", tk__grouped_count(count / 1000).text, (int)(count % 1000));
}
