// Scores of whole entities in tagged sentences, by the rules of seqeval's default mode.
// The counts are: right tokens, all tokens, and then three for each type, as for a class.
#pragma once

#include "nn/metrics/classes.h"

#define TK__MOST_ENTITY_TAGS 4096
#define TK__ENTITY_VALUES 4 // three scores; then the accuracy, or a type's number of entities

typedef struct tk__entity_tag {
    char place; // B, I, E, S or O
    int type;   // -1 for O
} tk__entity_tag;

typedef struct tk__entity_settings {
    int classes;
    tk__entity_tag *tags; // they follow this struct
} tk__entity_settings;

// Whether a token is part of the same entity as the one before it.
TK__PRIVATE bool tk__continues_entity(tk__entity_tag before, tk__entity_tag tag) {
    return (before.place == 'B' || before.place == 'I') && (tag.place == 'I' || tag.place == 'E') &&
           before.type == tag.type;
}

TK__PRIVATE void tk__count_entities(const tk__entity_tag *tags, const int32_t *labels,
                                    const int32_t *guesses, int64_t length, double *counts) {
    const tk__entity_tag outside = {'O', -1};
    tk__entity_tag last_label = outside;
    tk__entity_tag last_guess = outside;
    bool agree = false; // both are in an entity of the same type and start
    double *types = counts + 2;
    // One more O ends the last entity.
    for (int64_t i = 0; i <= length; i++) {
        if (i < length && labels[i] == TK__IGNORED_LABEL)
            continue;
        tk__entity_tag label = i < length ? tags[labels[i]] : outside;
        tk__entity_tag guess = i < length ? tags[guesses[i]] : outside;
        bool label_is_new = !tk__continues_entity(last_label, label);
        bool guess_is_new = !tk__continues_entity(last_guess, guess);
        if (agree && label_is_new && guess_is_new)
            types[last_label.type * TK__CLASS_COUNTS + TK__CLASS_HITS]++;
        if (label_is_new && label.type >= 0)
            types[label.type * TK__CLASS_COUNTS + TK__CLASS_PRESENT]++;
        if (guess_is_new && guess.type >= 0)
            types[guess.type * TK__CLASS_COUNTS + TK__CLASS_CHOSEN]++;
        if (label_is_new || guess_is_new)
            agree = label_is_new && guess_is_new && label.type >= 0 && label.type == guess.type;
        counts[0] += i < length && labels[i] == guesses[i];
        counts[1] += i < length;
        last_label = label;
        last_guess = guess;
    }
}

TK__PRIVATE void tk__add_entities(tk_context *tk, const tk_metric *metric, tk__metric_state *state,
                                  const tk_batch *batch, const tk_batch *outputs) {
    const tk__entity_settings *settings = (const tk__entity_settings *)metric->settings;
    const tk__tensor *target = tk__find(tk, tk_get(tk, batch, "target"));
    tk__logit_rows rows;
    if (!tk__read_class_rows(tk, batch, outputs, "tk_entity_f1", &rows) || !target ||
        !tk__check_form(tk, target, target->shape.rank == 2, "the target", "[sentences, tokens]") ||
        !tk__check_metric_classes(tk, rows.width, settings->classes))
        return;
    const tk__tensor *guesses = tk__argmax(tk, rows.logits, 1);
    int64_t length = target->shape.dims[1];
    for (int64_t first = 0; guesses && first < rows.count; first += length)
        tk__count_entities(settings->tags, (const int32_t *)rows.labels->data + first,
                           (const int32_t *)guesses->data + first, length, state->counts);
}

TK__PRIVATE double tk__read_entities(const tk_metric *metric, const tk__metric_state *state,
                                     int index) {
    const double *counts = state->counts;
    int score = index % TK__ENTITY_VALUES;
    int64_t type = index / TK__ENTITY_VALUES - 1;
    bool is_last = score == TK__ENTITY_VALUES - 1;
    if (type >= 0 && is_last)
        return counts[2 + type * TK__CLASS_COUNTS + TK__CLASS_PRESENT];
    if (counts[1] == 0)
        return (double)NAN;
    if (type >= 0)
        return tk__class_score(counts + 2 + type * TK__CLASS_COUNTS, score);
    if (is_last)
        return counts[0] / counts[1];
    return tk__micro_score(counts + 2, (metric->desc.counts - 2) / TK__CLASS_COUNTS, score);
}

// seqeval calls the type of a bare "B" or "I" "_".
TK__PRIVATE const char *tk__entity_type_name(const char *tag) {
    return tag[1] && tag[2] ? tag + 2 : "_";
}

// Fills `tags`, numbering the types as they come, and returns how many there are.
TK__PRIVATE int tk__read_entity_tags(tk_context *tk, const tk_entity_f1_desc *desc,
                                     tk__entity_tag *tags) {
    int types = 0;
    for (int i = 0; i < desc->classes; i++) {
        const char *tag = tk__text_or(desc->tags[i], "");
        bool is_outside = strcmp(tag, "O") == 0;
        bool is_inside = tag[0] && strchr("BIES", tag[0]) && (!tag[1] || tag[1] == '-');
        if (!tk__check(tk, is_outside || is_inside, TK_ERR_ARGUMENT,
                       "tag %d is \"%.100s\", but must be O, or start with B-, I-, E- or S-", i,
                       tag))
            return 0;
        tags[i].place = tag[0];
        tags[i].type = -1;
        for (int k = 0; is_inside && tags[i].type < 0 && k < i; k++) {
            if (strcmp(tk__entity_type_name(desc->tags[k]), tk__entity_type_name(tag)) == 0)
                tags[i].type = tags[k].type;
        }
        if (is_inside && tags[i].type < 0)
            tags[i].type = types++;
    }
    return types;
}

TK__PRIVATE void tk__name_entity_values(tk_metric *metric, const tk_entity_f1_desc *desc) {
    static const char *const endings[TK__ENTITY_VALUES] = {"_f1", "_precision", "_recall",
                                                           "_number"};
    const tk__entity_tag *tags = ((const tk__entity_settings *)metric->settings)->tags;
    tk__name_next_value(metric, desc->prefix, "precision");
    tk__name_next_value(metric, desc->prefix, "recall");
    tk__name_next_value(metric, desc->prefix, "accuracy");
    for (int i = 0, next_type = 0; desc->by_type && i < desc->classes; i++) {
        if (tags[i].type != next_type)
            continue;
        next_type++;
        for (int k = 0; k < TK__ENTITY_VALUES; k++)
            tk__name_next_value(metric, tk__entity_type_name(desc->tags[i]), endings[k]);
    }
}

TK_API tk_metric *tk_entity_f1(tk_context *tk, const tk_entity_f1_desc *desc) {
    TK__OPTIONS(tk_entity_f1_desc, options, desc);
    options.prefix = tk__text_or(options.prefix, "");
    if (!tk__enter(tk, __func__) ||
        !tk__check_given(tk, options.tags != NULL, "the list of tags") ||
        !tk__check_range(tk, "classes", options.classes, 1, TK__MOST_ENTITY_TAGS))
        return NULL;
    tk__entity_settings *settings = (tk__entity_settings *)tk__allocate(
        tk, 1, sizeof *settings + (size_t)options.classes * sizeof(tk__entity_tag));
    if (!settings)
        return NULL;
    settings->classes = options.classes;
    settings->tags = (tk__entity_tag *)(settings + 1);
    int types = tk__read_entity_tags(tk, &options, settings->tags);
    tk_metric *metric =
        tk__new_metric(tk, tk__format("%sf1", options.prefix).text, 2 + types * TK__CLASS_COUNTS,
                       tk__add_entities, tk__read_entities, settings);
    if (!metric)
        return NULL;
    tk__name_entity_values(metric, &options);
    return (tk_metric *)tk__finish_object(tk, metric);
}
