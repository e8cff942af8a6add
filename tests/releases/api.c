// Lists the API. Each alias and each choice has a line of its own, so that adding one changes none.
#include "api.h"

#include <string.h>

typedef struct listing {
    tk_context *tk;
    line_visitor visit;
    void *user;
} listing;

// Takes the first name off `names`, as "a|b". NULL when none is left.
static const char *take_name(tk_context *tk, const char **names) {
    if (!*names)
        return NULL;
    size_t length = strcspn(*names, "|");
    const char *name = tk_format_text(tk, "%.*s", (int)length, *names);
    *names = (*names)[length] ? *names + length + 1 : NULL;
    return name;
}

// What a user may write, whichever C type holds it.
static const char *syntax_of(tk_field_type type) {
    static const char *const words[] = {"switch", "integer", "integer", "integer",
                                        "number", "number",  "number",  "text",
                                        "shape",  "choice",  "object",  "group"};
    return type <= TK_FIELD_GROUP ? words[type] : "value";
}

static void list_fields(const listing *list, const char *start, const tk_field *fields) {
    tk_context *tk = list->tk;
    for (const tk_field *field = fields; field && field->name; field++) {
        const char *names = field->name;
        for (const char *name; (name = take_name(tk, &names));) {
            const char *key = tk_format_text(tk, "%s%s", start, name);
            list->visit(tk_format_text(tk, "%s: %s", key, syntax_of(field->type)), list->user);
            const char *choices = field->choices;
            for (const char *choice; (choice = take_name(tk, &choices));)
                list->visit(tk_format_text(tk, "%s takes %s", key, choice), list->user);
            list_fields(list, tk_format_text(tk, "%s.", key), field->fields);
        }
    }
}

static void list_entry(const listing *list, const tk_registration *entry) {
    tk_context *tk = list->tk;
    const char *names = entry->name;
    const char *first = take_name(tk, &names);
    for (const char *name = first; name; name = take_name(tk, &names))
        list->visit(tk_format_text(tk, "config %s %s", entry->kind, name), list->user);
    list_fields(list, tk_format_text(tk, "key %s.", first), entry->fields);
}

void visit_api(tk_context *tk, line_visitor visit, void *user) {
    listing list = {tk, visit, user};
    tk_scope scope = tk_scope_begin(tk);
    for (const char *const *line = declarations; *line; line++)
        visit(*line, user);
    for (const private_table *table = private_tables; table->start; table++)
        list_fields(&list, table->start, table->fields);
    tk_registry *registry = tk_registry_create(tk);
    for (int i = 0; tk_registry_entry(registry, i); i++)
        list_entry(&list, tk_registry_entry(registry, i));
    tk_release(registry);
    tk_scope_end(tk, scope);
}
