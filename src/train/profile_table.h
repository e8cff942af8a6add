// A profile's table of ops.
#pragma once

#include "base/print.h"
#include "train/profile.h"

TK__PRIVATE int tk__by_falling_time(const void *a, const void *b) {
    double first = ((const tk_op_stats *)a)->seconds;
    double second = ((const tk_op_stats *)b)->seconds;
    return (first < second) - (first > second);
}

TK_API tk_op_table tk_profile_ops(tk_profile *profile) {
    tk_op_table table = TK__ZERO;
    if (!profile)
        return table;
    for (int i = 0; i < profile->series_count; i++) {
        const tk__series *series = &profile->series[i];
        tk_op_stats op = {series->name, series->count, series->slow_calls, 1e-9 * series->total,
                          series->flops};
        if (series->kind == TK__SERIES_OF_OP)
            profile->table[table.count++] = op;
    }
    qsort(profile->table, (size_t)table.count, sizeof *profile->table, tk__by_falling_time);
    table.ops = profile->table;
    table.seconds = tk__recorded_seconds(profile);
    return table;
}

// A row without calls is a total.
TK__PRIVATE void tk__print_op_row(tk_context *tk, const tk_op_stats *op, double whole) {
    tk__text line = tk__format("%-28s %11.3f %5.1f%%", op->name, 1e3 * op->seconds,
                               whole > 0 ? 100 * op->seconds / whole : 0);
    if (op->calls > 0)
        tk__append(&line, " %8lld %6lld", (long long)op->calls, (long long)op->slow_calls);
    if (op->flops > 0)
        tk__append(&line, " %*.2f", op->calls > 0 ? 8 : 24, 1e-9 * op->flops / op->seconds);
    tk__print_line(tk, line);
}

TK_API void tk_print_profile(tk_profile *profile) {
    tk_context *tk = tk__enter_object(profile, __func__);
    if (!tk)
        return;
    tk_op_table table = tk_profile_ops(profile);
    tk_op_stats outside = {"(outside ops)", 0, 0, table.seconds, 0};
    tk_op_stats total = {"Total", 0, 0, table.seconds, 0};
    tk__print_line(tk, tk__format("%-28s %11s %6s %8s %6s %8s", "Op", "Self ms", "Share", "Calls",
                                  "Slow", "GFLOP/s"));
    for (int i = 0; i < table.count; i++) {
        tk__print_op_row(tk, &table.ops[i], table.seconds);
        outside.seconds -= table.ops[i].seconds;
        total.flops += table.ops[i].flops;
    }
    tk__print_op_row(tk, &outside, table.seconds);
    tk__print_op_row(tk, &total, table.seconds);
}
