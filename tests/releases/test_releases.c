// The promises of each release: programs written for it still work, and its files still open.
// The paths are from the project's root.
#include "api.h"
#include "tests/unit/check.h"

// A release's two programs are compiled with these names for their `main`.
typedef int entry_point(int argc, char **argv);
entry_point program_1_0_0, files_1_0_0;

static const struct release {
    const char *version;
    entry_point *program;
    entry_point *files;
} releases[] = {
    {"1.0.0", program_1_0_0, files_1_0_0},
};

static const char *release_path(tk_context *tk, int row, const char *name) {
    return tk_format_text(tk, "tests/releases/%s/%s", releases[row].version, name);
}

// A limit may grow. All else must stay as it is.
static bool keeps(const char *line, const char *promised) {
    if (strncmp(promised, "macro TK_MAX_", strlen("macro TK_MAX_")) != 0)
        return strcmp(line, promised) == 0;
    size_t name = strcspn(promised, "=") + 1;
    return strncmp(line, promised, name) == 0 &&
           strtod(line + name, NULL) >= strtod(promised + name, NULL);
}

typedef struct promises {
    tk_texts lines;
    bool *is_kept;
} promises;

static void tick_off(const char *line, void *user) {
    promises *list = user;
    for (int i = 0; i < list->lines.count; i++)
        list->is_kept[i] = list->is_kept[i] || keeps(line, list->lines.items[i]);
}

static void keeps_its_api(tk_context *tk, int row) {
    const char *path = release_path(tk, row, "api.txt");
    promises list = {tk_read_lines(tk, TK_FILE(path), false), NULL};
    list.is_kept = calloc((size_t)list.lines.count + 1, sizeof(bool));
    if (CHECK(list.is_kept != NULL)) {
        visit_api(tk, tick_off, &list);
        for (int i = 0; i < list.lines.count; i++)
            check(list.is_kept[i], path, i + 1, "gone or changed: %s", list.lines.items[i]);
    }
    free(list.is_kept);
}

static void runs_its_program(tk_context *tk, int row) {
    (void)tk;
    char *arguments[] = {"program", (char *)scratch_path("out"), NULL};
    CHECK(releases[row].program(2, arguments) == 0);
}

static int run_files(tk_context *tk, int row, const char *command) {
    keep_scratch_in_memory();
    char *arguments[] = {"files", (char *)command, (char *)release_path(tk, row, "files"),
                         (char *)scratch_path("out"), NULL};
    return releases[row].files(4, arguments);
}

static void opens_its_files(tk_context *tk, int row) {
    CHECK(run_files(tk, row, "check") == 0);
}

static void would_miss_any_lost_state(tk_context *tk, int row) {
    CHECK(run_files(tk, row, "drop") == 0);
}

__attribute__((constructor)) static void add_releases(void) {
    static const struct {
        const char *name;
        void (*run)(tk_context *tk, int row);
    } cases[] = {{"keeps_its_api", keeps_its_api},
                 {"runs_its_program", runs_its_program},
                 {"opens_its_files", opens_its_files},
                 {"would_miss_any_lost_state", would_miss_any_lost_state}};
    for (int row = 0; row < COUNT_OF(releases); row++) {
        for (int i = 0; i < COUNT_OF(cases); i++) {
            char name[96];
            snprintf(name, sizeof name, "release_%s_%s", releases[row].version, cases[i].name);
            add_case(name, cases[i].run, row);
        }
    }
}

TEST(release_of_this_version_is_frozen) {
    CHECK_THAT(strcmp(releases[COUNT_OF(releases) - 1].version, TRAINKIT_VERSION) == 0,
               "%s needs its folder and its row; see CONTRIBUTING.md", TRAINKIT_VERSION);
}
