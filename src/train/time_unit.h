// The units in which the speed callbacks log times.
#pragma once

#include "api/speed.h"
#include "base/error.h"

// Both are in the order of tk_time_unit.
static TK__UNUSED const char *const tk__time_unit_names[] = {"hours", "seconds", "minutes", "days"};
static TK__UNUSED const double tk__time_unit_seconds[] = {3600, 1, 60, 86400};

TK__PRIVATE bool tk__check_time_unit(tk_context *tk, tk_time_unit unit) {
    return tk__check_range(tk, "time_unit", unit, TK_TIME_HOURS, TK_TIME_DAYS);
}
