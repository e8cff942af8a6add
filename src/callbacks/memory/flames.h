// Flame graphs of a ledger, as SVG: each bar is as wide as its bytes, and stands above its parts.
#pragma once

#include "callbacks/memory/report.h"
#include "formats/html.h"

#define TK__PLOT_WIDTH 1000
#define TK__FLAME_ROW 20
#define TK__IDLE_COLOUR "#e3e3e3"

static const char *const tk__purpose_colours[] = {"#c5b8d9", "#8fb8e0", "#97d0a7", "#f6c77d",
                                                  "#ee9f8f"};

// Writes a name as text for HTML or SVG.
TK__PRIVATE void tk__report_escaped(tk__memory_report *report, const char *name) {
    tk__add_html(report->ledger->own, &report->file, tk__reportable(name).text);
}

TK__PRIVATE tk__text tk__bytes_in_words(int64_t bytes) {
    static const char *const units[] = {"B", "kB", "MB", "GB", "TB"};
    double value = (double)bytes;
    int unit = 0;
    for (; value >= 1000 && unit + 1 < TK__COUNT_OF(units); unit++)
        value /= 1000;
    return tk__format("%s %s", tk__number(round(value * 10) / 10).text, units[unit]);
}

// `part` of `whole`, in whole pixels of `length`.
TK__PRIVATE int tk__pixels_of(int64_t part, int64_t whole, int length) {
    return (int)round((double)part / (double)tk__max(whole, 1) * length);
}

TK__PRIVATE void tk__report_svg_start(tk__memory_report *report, int height) {
    tk__report_format(report,
                      "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 %d %d' "
                      "font-family='sans-serif' font-size='12'>\n",
                      TK__PLOT_WIDTH, height);
}

// Each frame of the path ends in a tab, which sorts before all that a reportable name holds.
typedef struct tk__flame {
    tk__text path;
    const char *colour;
    int64_t bytes;
} tk__flame;

typedef struct tk__flames {
    tk__flame *items;
    int count;
    int rows;
    int64_t total;
} tk__flames;

TK__PRIVATE void tk__add_flame(tk_context *own, tk__flames *flames, tk__text path,
                               const char *colour, int64_t bytes) {
    tk__flame flame = {path, colour, bytes};
    tk__flame *items =
        bytes > 0 ? (tk__flame *)tk__grow(own, flames->items, flames->count, sizeof flame) : NULL;
    if (!items)
        return;
    items[flames->count++] = flame;
    flames->items = items;
    flames->total += bytes;
    int rows = 1;
    for (const char *at = path.text; *at; at++)
        rows += *at == '\t';
    flames->rows = (int)tk__max(flames->rows, rows);
}

TK__PRIVATE int tk__compare_flames(const void *a, const void *b) {
    return strcmp(((const tk__flame *)a)->path.text, ((const tk__flame *)b)->path.text);
}

// The size is left out if it does not fit, and then the name is cut. The tooltip has both.
TK__PRIVATE void tk__draw_flame_bar(tk__memory_report *report, int x, int width, int row,
                                    const char *colour, tk__text name, int64_t bytes) {
    tk__text label = tk__format("%s (%s)", name.text, tk__bytes_in_words(bytes).text);
    tk__report_text(report, "<g><title>");
    tk__report_escaped(report, label.text);
    tk__report_format(report,
                      "</title><rect x='%d' y='%d' width='%d' height='%d' fill='%s' "
                      "stroke='#fff'/><text x='%d' y='%d'>",
                      x, row * TK__FLAME_ROW, width, TK__FLAME_ROW, colour, x + 4,
                      row * TK__FLAME_ROW + 14);
    int fits = (width - 6) / 7;
    if ((int)strlen(label.text) > fits)
        label = name;
    if ((int)strlen(label.text) > fits) {
        int kept = fits - 2;
        while (kept > 0 && (name.text[kept] & 0xc0) == 0x80) // within a character
            kept--;
        label.text[0] = 0;
        if (kept > 2)
            tk__append(&label, "%.*s...", kept, name.text);
    }
    tk__report_escaped(report, label.text);
    tk__report_text(report, "</text></g>\n");
}

// Draws the items from `first` up to `end`, which share `depth` bytes of their paths and have
// `before` bytes to their left.
TK__PRIVATE void tk__draw_flames_under(tk__memory_report *report, const tk__flames *flames,
                                       int first, int end, size_t depth, int row, int64_t before) {
    while (first < end) {
        const tk__flame *flame = &flames->items[first];
        const char *frame = flame->path.text + depth;
        size_t length = strcspn(frame, "\t");
        int64_t bytes = 0;
        int next = first;
        while (next < end && strncmp(flames->items[next].path.text + depth, frame, length + 1) == 0)
            bytes += flames->items[next++].bytes;
        int x = tk__pixels_of(before, flames->total, TK__PLOT_WIDTH);
        int width = tk__pixels_of(before + bytes, flames->total, TK__PLOT_WIDTH) - x;
        if (frame[length] && width > 0) {
            tk__draw_flame_bar(report, x, width, row, flame->colour,
                               tk__format("%.*s", (int)length, frame), bytes);
            tk__draw_flames_under(report, flames, first, next, depth + length + 1, row + 1, before);
        }
        before += bytes;
        first = next;
    }
}

// It frees the items.
TK__PRIVATE void tk__draw_flames(tk__memory_report *report, tk__flames *flames, const char *all) {
    if (flames->items)
        qsort(flames->items, (size_t)flames->count, sizeof *flames->items, tk__compare_flames);
    tk__report_svg_start(report, flames->rows * TK__FLAME_ROW);
    tk__draw_flame_bar(report, 0, TK__PLOT_WIDTH, 0, TK__IDLE_COLOUR, tk__format("%s", all),
                       flames->total);
    tk__draw_flames_under(report, flames, 0, flames->count, 0, 1, 0);
    tk__report_text(report, "</svg>\n");
    tk__free(report->ledger->own, flames->items);
}

// The bytes in use, by purpose, module and op.
TK__PRIVATE void tk__report_memory_flames(tk__memory_report *report) {
    const tk__ledger *ledger = report->ledger;
    tk__flames flames = TK__ZERO;
    for (int i = 0; i < ledger->origin_count; i++) {
        const tk__origin *origin = ledger->origins[i];
        tk__text module = tk__reportable(origin->module);
        for (char *dot = strchr(module.text, '.'); dot; dot = strchr(dot, '.'))
            *dot = '\t';
        tk__text path = tk__format("%s\t%s%s%s\t", tk__purpose_names[origin->purpose], module.text,
                                   module.text[0] ? "\t" : "", tk__reportable(origin->op).text);
        tk__add_flame(ledger->own, &flames, path, tk__purpose_colours[origin->purpose],
                      origin->bytes);
    }
    tk__draw_flames(report, &flames, "in use");
}

// All that is held from the allocator, by purpose and size of block.
TK__PRIVATE void tk__report_segment_flames(tk__memory_report *report) {
    const tk__ledger *ledger = report->ledger;
    tk_context *tk = ledger->state->tk;
    int64_t counts[TK__SIZE_CLASSES][TK__PURPOSES + 1] = {{0}}; // the last is the pool
    int64_t bytes[TK__SIZE_CLASSES][TK__PURPOSES + 1] = {{0}};
    for (const tk__live_block *live = NULL; (live = tk__next_live(ledger, live));) {
        counts[live->block->size_class][live->origin->purpose]++;
        bytes[live->block->size_class][live->origin->purpose] += (int64_t)live->block->capacity;
    }
    tk__flames flames = TK__ZERO;
    for (int i = 0; i < TK__SIZE_CLASSES; i++) {
        for (const tk__block *block = tk->free_blocks[i]; block; block = block->next_free) {
            counts[i][TK__PURPOSES]++;
            bytes[i][TK__PURPOSES] += (int64_t)block->capacity;
        }
        for (int k = 0; k <= TK__PURPOSES; k++) {
            bool waits = k == TK__PURPOSES;
            int64_t mean = bytes[i][k] / tk__max(counts[i][k], 1);
            tk__text path =
                tk__format("%s\t%lld x %s\t", waits ? "free in the pool" : tk__purpose_names[k],
                           (long long)counts[i][k], tk__bytes_in_words(mean).text);
            tk__add_flame(ledger->own, &flames, path,
                          waits ? TK__IDLE_COLOUR : tk__purpose_colours[k], bytes[i][k]);
        }
    }
    tk__add_flame(ledger->own, &flames, tk__format("free in the pool\tbetween large blocks\t"),
                  TK__IDLE_COLOUR, (int64_t)tk->own_heap.idle);
    tk__add_flame(ledger->own, &flames, tk__format("other\theaders, workers, made earlier\t"),
                  tk__purpose_colours[TK__FOR_OTHER],
                  (int64_t)tk_memory(tk).reserved - flames.total);
    tk__draw_flames(report, &flames, "reserved");
}
