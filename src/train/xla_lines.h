// Progress in the lines that torch_xla prints.
#pragma once

#include "api/progress.h"
#include "base/clock.h"
#include "base/print.h"

// Scripts read these lines, so the point is a point in every locale.
TK__PRIVATE void tk__add_xla_field(tk__text *line, const char *start, int decimals,
                                   tk_optional number) {
    if (!number.set)
        return;
    tk__text local = tk__format("%.*f", decimals, number.value);
    tk__append(line, "%s%s", start, tk__with_point(local).text);
}

TK__PRIVATE void tk__add_time_of_day(tk__text *line) {
    struct tm local;
    if (tk__split_time((time_t)tk__unix_seconds(), true, &local))
        tk__append(line, " Time=%02d:%02d:%02d", local.tm_hour, local.tm_min, local.tm_sec);
}

TK__PRIVATE tk__text tk__xla_training_line(const tk_training_update *update) {
    tk__text line = tk__format("| Training Device=CPU");
    tk__add_xla_field(&line, "/", 0, update->ordinal);
    tk__add_xla_field(&line, " Epoch=", 0, update->epoch);
    tk__append(&line, " Step=%lld", (long long)update->step);
    tk__add_xla_field(&line, " Loss=", 5, TK_SET(update->loss));
    tk__add_xla_field(&line, " Rate=", 2, TK_SET(update->rate));
    tk__add_xla_field(&line, " GlobalRate=", 2, TK_SET(update->global_rate));
    tk__add_time_of_day(&line);
    return line;
}

TK__PRIVATE tk__text tk__xla_test_line(const tk_test_update *update) {
    tk__text line = tk__format("| Test Device=CPU");
    tk__add_xla_field(&line, "/", 0, update->ordinal);
    tk__add_xla_field(&line, " Step=", 0, update->step);
    tk__add_xla_field(&line, " Epoch=", 0, update->epoch);
    tk__add_xla_field(&line, " Accuracy=", 2, update->accuracy);
    tk__add_time_of_day(&line);
    return line;
}

TK_API void tk_print_training_update(tk_context *tk, const tk_training_update *update) {
    TK__OPTIONS(tk_training_update, values, update);
    if (tk__enter(tk, __func__))
        tk__print_line_to(tk, TK__STDOUT, tk__xla_training_line(&values));
}

TK_API void tk_print_test_update(tk_context *tk, const tk_test_update *update) {
    TK__OPTIONS(tk_test_update, values, update);
    if (tk__enter(tk, __func__))
        tk__print_line_to(tk, TK__STDOUT, tk__xla_test_line(&values));
}
