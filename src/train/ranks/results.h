// Logged values that not all ranks have, or not alike.
#pragma once

#include "tensor/parcel.h"
#include "train/results.h"

#ifdef TRAINKIT_DISTRIBUTED

// Makes `table` hold the results of all the group's ranks, in their order.
TK__PRIVATE void tk__gather_results(tk_context *tk, const tk__group *group,
                                    tk__result_table *table) {
    tk__bytes own = TK__ZERO;
    for (int i = 0; i < table->count; i++) {
        TK__PACK(tk, &own, table->items[i].value);
        tk__bytes_add(tk, &own, table->items[i].name, strlen(table->items[i].name) + 1);
    }
    tk__exchanged all = tk__exchange(tk, group, "a monitor's results", own.data, own.size);
    tk__free_results(tk, table);
    memset(table, 0, sizeof *table);
    for (int rank = 0; rank < all.count; rank++) {
        for (tk__parcel parcel = tk__parcel_from(&all, rank); parcel.left > 0 && !tk_failed(tk);) {
            double value;
            TK__UNPACK(tk, &parcel, value);
            const char *name = (const char *)parcel.at;
            if (tk__take_bytes(tk, &parcel, strlen(name) + 1))
                tk__set_result(tk, table, name, value);
        }
    }
    tk__free_exchanged(tk, &all);
    tk__free(tk, own.data);
}

// Before a decision that all must share: the result becomes that of the first rank that has just
// logged it, or else of the first that ever has.
TK__PRIVATE void tk__agree_on_result(tk_trainer *trainer, const char *name) {
    enum {
        AGE, // 0 is fresh, 1 is older, and 2 is never
        VALUE,
        COUNT
    };
    tk_context *tk = trainer->object.tk;
    tk__result_table *table = &trainer->results;
    int index = tk__find_result(table, name);
    double chosen[COUNT] = {2, 0};
    if (index >= 0) {
        chosen[AGE] = !table->marks[index].is_fresh;
        chosen[VALUE] = table->items[index].value;
    }
    tk__exchanged all =
        tk__exchange(tk, &tk->job->world, "a monitored value", chosen, sizeof chosen);
    for (int rank = all.count; rank-- > 0;) {
        const double *theirs = (const double *)tk__given_by(&all, rank);
        if (theirs[AGE] <= chosen[AGE])
            memcpy(chosen, theirs, sizeof chosen);
    }
    tk__free_exchanged(tk, &all);
    if (chosen[AGE] < 2)
        tk__set_result(tk, table, name, chosen[VALUE]);
    if (chosen[AGE] == 1 && !tk_failed(tk))
        table->marks[tk__find_result(table, name)].is_fresh = false;
}

#endif

// Each stage of a pipeline gives its own in `table`, which then has those of all.
TK__PRIVATE void tk__log_results_of_stages(tk_trainer *trainer, tk__result_table *table) {
    tk_context *tk = trainer->object.tk;
    if (trainer->team.stages > 1)
        TK__WITH_RANKS(tk, tk__gather_results(tk, &trainer->team.groups->stages, table));
    for (int i = 0; i < table->count; i++)
        tk_log_metric(trainer, table->items[i].name, table->items[i].value);
}
