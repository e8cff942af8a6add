// Matching a data set's labels with a model's classes.
#pragma once

#include "api/task_data.h"
#include "config/label_lookup.h"
#include "config/tasks/model.h"
#include "tensor/texts.h"

// What a checkpoint's config says of its classes.
typedef struct tk__saved_head {
    int count;      // zero if it has no head of the kind that is wanted
    tk_texts names; // in the innermost scope
    bool is_named;  // with other names than LABEL_0, LABEL_1 and so on
} tk__saved_head;

// A faulty "id2label" gives no names here; loading the model reports it.
TK__PRIVATE void tk__read_saved_names(tk_context *tk, const tk__json *labels,
                                      tk__saved_head *saved) {
    size_t size = (size_t)(labels->count + 1) * sizeof(char *);
    char **names = (char **)tk__allocate_in_scope(tk, size + labels->end - labels->at);
    if (!names)
        return;
    char *room = (char *)memset((void *)names, 0, size) + size;
    TK__FOR_ITEMS (label, labels) {
        int id = tk__find_label_number(tk__no_texts(), (int)labels->count, label->key);
        if (id < 0 || names[id] || label->kind != TK__JSON_STRING)
            return;
        names[id] = (char *)memcpy(room, label->text, strlen(label->text) + 1);
        room += strlen(label->text) + 1;
        saved->is_named |= strcmp(label->text, tk__format("LABEL_%d", id).text) != 0;
    }
    saved->names.count = (int)labels->count;
    saved->names.items = (const char *const *)names;
}

TK__PRIVATE tk__saved_head tk__peek_at_head(tk_context *tk, const tk_task_flags *task,
                                            tk_head head) {
    tk__saved_head saved = TK__ZERO;
    tk__task_checkpoint checkpoint = TK__ZERO;
    tk__pretrained_config config = TK__ZERO;
    tk__open_task_checkpoint(tk, task, &checkpoint);
    char *path = tk__read_task_config(tk, &checkpoint, &config.input);
    if (path && tk__parse_pretrained_config(tk, &config)) {
        const tk__json *root = config.document.values;
        const tk__json *labels = tk__config_labels(&config);
        const tk__json *classes = tk__json_member(root, "architectures", TK__JSON_ARRAY);
        const char *name = classes && classes->count > 0 ? classes[1].text : NULL;
        const tk__architecture *row = name ? tk__find_class(config.family, name) : NULL;
        if (labels)
            tk__read_saved_names(tk, labels, &saved);
        if (name ? row && row->head == head : saved.is_named)
            saved.count = labels ? (int)labels->count : 2;
    }
    tk__free_pretrained_config(tk, &config);
    tk__free(tk, path);
    tk__close_task_checkpoint(tk, &checkpoint);
    return saved;
}

// Numbers say little: 0 and 1 are taken for a named head's classes only if it has two.
TK__PRIVATE bool tk__knows_classes(const tk__saved_head *saved, tk_texts classes) {
    bool takes_numbers = saved->is_named && saved->count == classes.count;
    for (int i = 0; i < classes.count; i++) {
        if (tk__find_label_name(saved->names, classes.items[i]) < 0 &&
            !(takes_numbers &&
              tk__find_label_number(saved->names, saved->count, classes.items[i]) >= 0))
            return false;
    }
    return saved->count > 0;
}

// "Pos" or "pos." beside "pos", or 1.0 beside 1, is more often a slip than a class.
TK__PRIVATE void tk__warn_of_twin_classes(tk_context *tk, tk_texts classes) {
    for (tk_texts earlier = {1, classes.items}; earlier.count < tk__min(classes.count, 300);
         earlier.count++) {
        const char *name = classes.items[earlier.count];
        int length = (int)strlen(name);
        length -= length > 1 && name[length - 1] == '.';
        int twin = tk__find_label_name(earlier, tk__format("%.*s", length, name).text);
        if (twin < 0)
            continue;
        tk__print_line(tk, tk__format("warning: \"%.100s\" and \"%.100s\" count as two classes",
                                      classes.items[twin], name));
        return;
    }
}

TK_API tk_pretrained tk_classifier_from_flags(tk_context *tk, const tk_task_flags *flags,
                                              tk_head head, tk_texts classes) {
    TK__OPTIONS(tk_task_flags, task, flags);
    tk_pretrained made = TK__ZERO;
    if (!tk__enter(tk, __func__) ||
        !tk__check(tk, tk__has_labels(head), TK_ERR_ARGUMENT, "this head has no classes") ||
        !tk__check_range(tk, "the number of classes", classes.count, 0, TK__MOST_LABELS))
        return made;
    for (int i = 0; i < classes.count; i++) {
        if (!tk__check_given(tk, classes.items && classes.items[i], "the name of a class"))
            return made;
    }
    if (classes.count == 0)
        return tk_pretrained_from_flags(tk, &task, head, 0);
    tk_scope scope = tk_scope_begin(tk);
    tk__saved_head saved = TK__ZERO;
    if (task.model_name_or_path)
        saved = tk__peek_at_head(tk, &task, head);
    bool keeps_head = tk__knows_classes(&saved, classes) &&
                      !(task.ignore_mismatched_sizes && saved.count != classes.count);
    tk__text old_names = tk__list_labels(saved.names);
    tk_scope_end(tk, scope);
    if (!tk__check(tk, keeps_head || classes.count > 1, TK_ERR_ARGUMENT,
                   "a classifier needs two classes or more, but the only label is \"%.100s\"",
                   classes.items[0]))
        return made;
    if (!keeps_head && !tk_failed(tk))
        tk__warn_of_twin_classes(tk, classes);
    made = tk_pretrained_from_flags(tk, &task, head, keeps_head ? saved.count : classes.count);
    if (!keeps_head)
        tk_set_label_names(made.model, classes);
    if (!keeps_head && saved.count == classes.count && !tk_failed(tk))
        tk__print_line(tk, tk__format("the checkpoint's trained head is kept, but its classes "
                                      "(%.150s) are now called %.150s",
                                      old_names.text[0] ? old_names.text : "unnamed",
                                      tk__list_labels(classes).text));
    else if (!keeps_head && !tk_failed(tk)) // so that a stray "NA" or a second header shows
        tk__print_line(
            tk, tk__format("the %d classes are: %s", classes.count, tk__list_labels(classes).text));
    made.tokenizer = (tk_tokenizer *)tk__finish_object(tk, made.tokenizer);
    made.model = (tk_module *)tk__finish_object(tk, made.model);
    return made;
}
