// Parsing flags. It comes before any context, since flags decide the threads and the seed.
#pragma once

#include "api/flags.h"
#include "base/text.h"

#define TK__MAX_COMMON_FLAGS 24

typedef struct tk__flag_rule {
    tk_flag flag; // without a target, it is a switch that is always on
    double low;
    double high;
    bool *was_given; // optional
} tk__flag_rule;

typedef struct tk__flag_table {
    const char *program;
    tk__flag_rule rules[TK_MAX_FLAGS + TK__MAX_COMMON_FLAGS];
    int count;
    bool has_epochs; // on the command line
    bool has_steps;
} tk__flag_table;

TK__PRIVATE tk__flag_rule *tk__add_flag(tk__flag_table *table, const char *name, const char *help,
                                        double low, double high) {
    tk__flag_rule *rule = &table->rules[table->count++];
    rule->flag.name = name;
    rule->flag.help = help;
    rule->low = low;
    rule->high = high;
    return rule;
}

TK__PRIVATE void tk__add_beta_flag(tk__flag_table *table, const char *name, const char *help,
                                   tk_optional *beta, double fallback) {
    tk__flag_rule *rule = tk__add_flag(table, name, help, 0, 0.999999);
    beta->value = tk__optional_or(*beta, fallback);
    rule->flag.number = &beta->value;
    rule->was_given = &beta->set;
}

// So that the help shows what a zero stands for.
TK__PRIVATE void tk__fill_in_defaults(tk_run_flags *run) {
    run->per_device_train_batch_size = tk__int_or(run->per_device_train_batch_size, 32);
    run->num_train_epochs = tk__double_or(run->num_train_epochs, 1);
    run->learning_rate = tk__double_or(run->learning_rate, 1e-3);
    run->adam_epsilon = tk__double_or(run->adam_epsilon, 1e-8);
}

TK__PRIVATE void tk__add_common_flags(tk__flag_table *table, tk_run_flags *run) {
    tk__fill_in_defaults(run);
    tk__add_flag(table, "output_dir", "the folder for the model and the results", 0, 0)->flag.text =
        &run->output_dir;
    tk__add_flag(table, "threads", "threads to train with; 0 is one for each core", 0, 1024)
        ->flag.integer = &run->threads;
    tk__add_flag(table, "seed", "decides the initial weights, shuffling and dropout", 0, INT_MAX)
        ->flag.integer = &run->seed;
    tk__add_flag(table, "per_device_train_batch_size", "samples in a training batch", 1, INT_MAX)
        ->flag.integer = &run->per_device_train_batch_size;
    tk__add_flag(table, "per_device_eval_batch_size", "samples in an evaluation batch", 1, INT_MAX)
        ->flag.integer = &run->per_device_eval_batch_size;
    tk__flag_rule *epochs =
        tk__add_flag(table, "num_train_epochs", "passes over the training set; may have a fraction",
                     DBL_MIN, 1e9);
    epochs->flag.number = &run->num_train_epochs;
    epochs->was_given = &table->has_epochs;
    tk__flag_rule *steps =
        tk__add_flag(table, "max_steps", "if positive, batches to train for instead", -1, INT_MAX);
    steps->flag.integer = &run->max_steps;
    steps->was_given = &table->has_steps;
    tk__add_flag(table, "learning_rate", "AdamW's step size", DBL_MIN, FLT_MAX)->flag.number =
        &run->learning_rate;
    tk__add_flag(table, "weight_decay", "AdamW's decay, not on biases or norms", 0, FLT_MAX)
        ->flag.number = &run->weight_decay;
    tk__add_beta_flag(table, "adam_beta1", "the decay of AdamW's mean gradient", &run->adam_beta1,
                      0.9);
    tk__add_beta_flag(table, "adam_beta2", "the decay of AdamW's mean square", &run->adam_beta2,
                      0.999);
    tk__add_flag(table, "adam_epsilon", "keeps AdamW from dividing by zero", DBL_MIN, FLT_MAX)
        ->flag.number = &run->adam_epsilon;
    tk__add_flag(table, "eval_steps", "batches between evaluations; 0 is an epoch", 0, INT_MAX)
        ->flag.integer = &run->eval_steps;
    tk__add_flag(table, "dataloader_drop_last", "leave out a short last training batch", 0, 0)
        ->flag.boolean = &run->dataloader_drop_last;
    tk__add_flag(table, "dataloader_num_workers", "threads that prepare batches ahead", 0, 64)
        ->flag.integer = &run->dataloader_num_workers;
    tk__add_flag(table, "do_train", "always on", 0, 0);
    tk__add_flag(table, "do_eval", "always on", 0, 0);
    tk__add_flag(table, "overwrite_output_dir", "always on", 0, 0);
}

TK__PRIVATE void tk__print_flag_help(const tk__flag_table *table, const char *about) {
    printf("%s\n\nusage: %s [flags]\n\n", tk__text_or(about, table->program), table->program);
    for (const tk__flag_rule *rule = table->rules; rule < table->rules + table->count; rule++) {
        const tk_flag *flag = &rule->flag;
        const char *value = flag->text      ? tk__text_or(flag->choices, "TEXT")
                            : flag->integer ? "N"
                            : flag->number  ? "X"
                                            : "";
        printf("  %-33s %s", tk__format("--%s %s", flag->name, value).text,
               tk__text_or(flag->help, ""));
        if (flag->text && *flag->text)
            printf(" (%s)", *flag->text);
        // A value that the flag would refuse stands for "not given".
        if (flag->integer && *flag->integer >= rule->low)
            printf(" (%d)", *flag->integer);
        if (flag->number && *flag->number >= rule->low)
            printf(" (%s)", tk__number(*flag->number).text);
        printf("\n");
    }
    printf("  %-33s %s\n", "--help", "show this, with the defaults in brackets");
}

// Prints what is wrong, and returns false.
TK__PRIVATE bool tk__refuse_flag(const tk__flag_table *table, tk__text reason) {
    tk__blank_control_bytes(reason.text);
    fprintf(stderr, "%s: %s (see --help)\n", table->program, reason.text);
    return false;
}

// The flag that has this name, or is the only one to start with it.
TK__PRIVATE const tk__flag_rule *tk__match_flag(const tk__flag_table *table, const char *name,
                                                size_t length) {
    const tk__flag_rule *found = NULL;
    tk__text names = TK__ZERO;
    int matches = 0;
    for (const tk__flag_rule *rule = table->rules; length > 0 && rule < table->rules + table->count;
         rule++) {
        if (strncmp(rule->flag.name, name, length) != 0)
            continue;
        if (rule->flag.name[length] == 0)
            return rule;
        tk__append_item(&names, tk__format("--%s", rule->flag.name).text);
        found = rule;
        matches++;
    }
    if (matches == 0)
        tk__refuse_flag(table, tk__format("there is no flag --%.*s", (int)length, name));
    if (matches > 1)
        tk__refuse_flag(table,
                        tk__format("--%.*s could be any of %s", (int)length, name, names.text));
    return matches == 1 ? found : NULL;
}

TK__PRIVATE bool tk__is_among(const char *word, const char *choices) {
    return !strchr(word, '|') &&
           strstr(tk__format("|%s|", choices).text, tk__format("|%s|", word).text);
}

TK__PRIVATE bool tk__set_number_flag(const tk__flag_table *table, const tk__flag_rule *rule,
                                     const char *value) {
    const tk_flag *flag = &rule->flag;
    double number = 0;
    if (!tk__parse_number(value, strlen(value), &number) ||
        (flag->integer && number != floor(number)))
        return tk__refuse_flag(table, tk__format("--%s takes a %snumber, not \"%s\"", flag->name,
                                                 flag->integer ? "whole " : "", value));
    if (number < rule->low && rule->low == DBL_MIN)
        return tk__refuse_flag(table,
                               tk__format("--%s must be above 0, not %s", flag->name, value));
    if (number < rule->low || number > rule->high)
        return tk__refuse_flag(
            table, tk__format("--%s must be at %s %s, not %s", flag->name,
                              number < rule->low ? "least" : "most",
                              tk__number(number < rule->low ? rule->low : rule->high).text, value));
    if (flag->integer)
        *flag->integer = (int)number;
    else
        *flag->number = number;
    if (rule->was_given)
        *rule->was_given = true;
    return true;
}

// `value` is NULL for a bare flag.
TK__PRIVATE bool tk__set_flag(const tk__flag_table *table, const tk__flag_rule *rule,
                              const char *value) {
    const tk_flag *flag = &rule->flag;
    if ((flag->text || flag->integer || flag->number) && (!value || !value[0]))
        return tk__refuse_flag(table, tk__format("--%s needs a value", flag->name));
    if (flag->integer || flag->number)
        return tk__set_number_flag(table, rule, value);
    if (flag->text) {
        if (flag->choices && !tk__is_among(value, flag->choices))
            return tk__refuse_flag(table, tk__format("--%s must be one of %s, not \"%s\"",
                                                     flag->name, flag->choices, value));
        *flag->text = value;
        return true;
    }
    bool is_on = !value || tk__is_among(tk__lowercase(value).text, "true|1|y|yes");
    if (!is_on && !tk__is_among(tk__lowercase(value).text, "false|0|n|no"))
        return tk__refuse_flag(
            table, tk__format("--%s takes true or false, not \"%s\"", flag->name, value));
    if (flag->boolean)
        *flag->boolean = is_on;
    return flag->boolean || is_on ||
           tk__refuse_flag(table,
                           tk__format("--%s cannot be turned off in this program", flag->name));
}

TK__PRIVATE bool tk__read_arguments(const tk__flag_table *table, int argc, char **argv) {
    for (int i = 1; i < argc; i++) {
        if (strncmp(argv[i], "--", 2) != 0)
            return tk__refuse_flag(table, tk__format("\"%s\" is not a flag", argv[i]));
        const char *name = argv[i] + 2;
        size_t length = strcspn(name, "=");
        const tk__flag_rule *rule = tk__match_flag(table, name, length);
        const char *value = name[length] ? name + length + 1 : NULL;
        if (!value && i + 1 < argc && strncmp(argv[i + 1], "--", 2) != 0)
            value = argv[++i];
        if (!rule || !tk__set_flag(table, rule, value))
            return false;
    }
    return true;
}

TK_API bool tk_parse_flags(int argc, char **argv, const tk_flags_desc *desc, int *exit_status) {
    TK__OPTIONS(tk_flags_desc, options, desc);
    TK__OPTIONS(tk__flag_table, table, NULL);
    argc = argv ? argc : 0;
    table.program = argc > 0 ? argv[0] : "program";
    for (const tk_flag *flag = options.flags; flag < options.flags + TK_MAX_FLAGS && flag->name;
         flag++) {
        double high = flag->integer ? INT_MAX : DBL_MAX;
        tk__add_flag(&table, NULL, NULL, flag->positive ? DBL_MIN : -high, high)->flag = *flag;
    }
    if (options.run)
        tk__add_common_flags(&table, options.run);
    bool wants_help = false;
    for (int i = 1; i < argc; i++)
        wants_help = wants_help || tk__is_among(argv[i], "--help|-h");
    if (wants_help)
        tk__print_flag_help(&table, options.about);
    bool goes_on = !wants_help && tk__read_arguments(&table, argc, argv);
    // Epochs that the user asks for win over steps that are only the program's default.
    if (options.run && table.has_epochs && !table.has_steps)
        options.run->max_steps = 0;
    if (exit_status)
        *exit_status = goes_on || wants_help ? 0 : 2;
    return goes_on;
}
