// Parsing flags: a command line becomes settings, which are read like a config's. Flags decide
// the threads and the seed of the program's context, so the parser has a small one of its own.
#pragma once

#include "base/context.h"
#include "base/secrets.h"
#include "config/help.h"
#include "config/overrides.h"
#include "config/run_flags.h"

// The program's own, the common ones, the fixed ones or an extension's, and its foreign ones.
#define TK__FLAG_FORMS 4
#define TK__READ_FORMS 3 // all but the foreign ones

typedef struct tk__flag_parser {
    tk__config_reader reader;
    tk_flags_desc *desc;
    tk__form forms[TK__FLAG_FORMS];
    tk__fixed_flags fixed;
    char **next; // argument
    char **end;
    bool is_quiet; // rank 0 says the same
} tk__flag_parser;

// More flags. The parser reaches them by a pointer, so that other programs do not link them.
typedef struct tk__flag_extension {
    const tk_field *fields;
    const tk_field *foreign; // known by name, and taken out of the settings by `sift`
    bool (*sift)(tk__flag_parser *parser);
    bool (*settle)(tk__flag_parser *parser); // once all flags are read
    const char *epilogue;                    // of the help
} tk__flag_extension;

TK__PRIVATE void tk__print_to_stdout(const char *text, void *user) {
    (void)user;
    fputs(text, stdout);
}

// A line of errors and notices, which unlike the help go to stderr.
TK__PRIVATE void tk__print_flag_trouble(const tk__flag_parser *parser, const char *start,
                                        const char *text, const char *end) {
    if (!parser->is_quiet)
        tk__put_remark(parser->desc->print, parser->desc->print_user, start, text, end);
}

TK__PRIVATE void tk__print_flag_help(const tk__flag_parser *parser) {
    tk_context *tk = parser->reader.tk;
    const char *program = parser->reader.call;
    const char *usage = parser->desc->usage;
    const char *head[] = {tk__text_or(parser->desc->about, program),
                          "\n\nusage: ",
                          program,
                          usage ? " " : " [flags]\n       ",
                          tk__text_or(usage, program),
                          usage ? " [flags]\n\n" : " FLAGS.json\n\n"};
    for (int i = 0; i < TK__COUNT_OF(head); i++)
        tk__print_raw(tk, head[i]);
    for (int i = 0; i < TK__READ_FORMS; i++)
        tk__print_fields(tk, parser->forms[i].fields, parser->forms[i].values, "  --");
    tk__print_help_row(tk, tk__format("  --help"), "show this, with the defaults in brackets");
    if (parser->desc->tk__extension) {
        tk__print_raw(tk, "\n");
        tk__print_raw(tk, parser->desc->tk__extension->epilogue);
        tk__print_raw(tk, "\n");
    }
}

TK__PRIVATE bool tk__starts_a_name(const char *start, const char *names) {
    while (names && !tk__starts_with(tk__first_name(names).text, start))
        names = tk__other_names(names);
    return start[0] && names;
}

TK__PRIVATE const tk_field *tk__flag_named(const tk__flag_parser *parser, const char *name) {
    const tk_field *field = NULL;
    for (int i = 0; i < TK__FLAG_FORMS && !field; i++)
        field = tk__field_named(parser->forms[i].fields, name);
    return field;
}

// The switch that "no_name" turns off, or NULL.
TK__PRIVATE const tk_field *tk__negated_flag(const tk__flag_parser *parser, const char *name) {
    if (!tk__starts_with(name, "no_") || tk__flag_named(parser, name))
        return NULL;
    const tk_field *field = tk__flag_named(parser, name + 3);
    return field && tk__is_switch(field) ? field : NULL;
}

// The flag that has this name, or is the only one to start with it.
TK__PRIVATE const tk_field *tk__match_flag(const tk__flag_parser *parser, const char *name) {
    const tk_field *found = tk__flag_named(parser, name);
    if (found)
        return found;
    tk__text candidates = TK__ZERO;
    tk__nearest_name nearest = TK__ZERO;
    int matches = 0;
    for (int i = 0; i < TK__FLAG_FORMS; i++) {
        for (const tk_field *field = parser->forms[i].fields; field && field->name; field++) {
            tk__consider_names(&nearest, name, field->name);
            if (!tk__starts_a_name(name, field->name) ||
                tk__flag_named(parser, tk__first_name(field->name).text) != field)
                continue;
            tk__append_item(&candidates, tk__format("--%s", tk__first_name(field->name).text).text);
            found = field;
            matches++;
        }
    }
    if (matches == 0)
        tk__raise(parser->reader.tk, TK_ERR_ARGUMENT, "there is no flag --%s%s",
                  tk__unless_secret("", name), nearest.hint.text);
    if (matches > 1)
        tk__raise(parser->reader.tk, TK_ERR_ARGUMENT, "--%s could be any of %s", name,
                  candidates.text);
    return matches == 1 ? found : NULL;
}

// The next argument if it can be this flag's value, or NULL.
TK__PRIVATE const char *tk__take_flag_value(tk__flag_parser *parser, const tk_field *field) {
    if (parser->next == parser->end || tk__starts_with(*parser->next, "--") ||
        (parser->desc->usage && tk__is_switch(field) && tk__truth_of(*parser->next) < 0))
        return NULL;
    return *parser->next++;
}

// These hold one text with commas, but are lists in Python.
TK__PRIVATE bool tk__joins_words(const tk_field *field) {
    return field && field->type == TK_FIELD_TEXT && !tk__is_list_field(field) &&
           tk__is_among(tk__first_name(field->name).text, "report_to|lora_targets|split_edges");
}

TK__PRIVATE bool tk__join_listed_words(tk__flag_parser *parser) {
    tk_config *config = parser->reader.config;
    for (tk__setting *flag = config->root->first; flag; flag = flag->next) {
        if (flag->kind != TK__JSON_ARRAY || !tk__joins_words(tk__flag_named(parser, flag->key)))
            continue;
        tk__text words = TK__ZERO;
        for (const tk__setting *item = flag->first; item; item = item->next) {
            if (!item->text)
                return tk__expected_setting(&parser->reader, item, "a text");
            tk__append(&words, "%s%s", item == flag->first ? "" : ",", item->text);
        }
        if (strlen(words.text) + 1 == sizeof words.text)
            return tk__refuse_setting(&parser->reader, flag, "has too many words");
        tk__set_untyped(flag, tk__config_text(config, words.text, strlen(words.text)));
        flag->is_lasting = false;
    }
    return !tk_failed(parser->reader.tk);
}

// A list is "[1 2 3]", or all words up to the next flag. `attached` is what follows a "=", or NULL.
TK__PRIVATE bool tk__take_flag_values(tk__flag_parser *parser, const tk_field *field,
                                      tk__setting *flag, const char *attached) {
    tk_config *config = parser->reader.config;
    const tk_flags_desc *desc = parser->desc;
    const char *value = attached ? attached : tk__take_flag_value(parser, field);
    if (!value && tk__is_switch(field))
        value = "true";
    bool may_be_empty = desc->tk__extension && field->type == TK_FIELD_TEXT &&
                        tk__field_named(desc->fields, flag->key); // as a task's --source_prefix
    if (!value || (!value[0] && !may_be_empty))
        return tk__refuse_setting(&parser->reader, flag, "needs a value");
    if (field->type != TK_FIELD_TEXT && !tk__is_secret_name(flag->key) && tk__holds_secret(value))
        return tk__refuse_setting(&parser->reader, flag, "is followed by what looks like a secret");
    bool takes_more = tk__is_list_field(field) || field->type == TK_FIELD_SHAPE ||
                      (tk__joins_words(field) && !desc->usage);
    bool has_more = takes_more && !attached && !desc->usage && parser->next < parser->end &&
                    !tk__starts_with(*parser->next, "--");
    if (!has_more) // or else brackets are part of the first word
        tk__set_untyped_list(config, flag, value);
    flag->is_lasting = true;
    if (flag->kind == TK__JSON_ARRAY || !takes_more)
        return !tk_failed(parser->reader.tk);
    flag->kind = TK__JSON_ARRAY;
    for (; value; value = attached ? NULL : tk__take_flag_value(parser, field)) {
        tk__setting *item = tk__add_setting(config, flag, NULL);
        if (!item)
            return false;
        tk__set_untyped(item, value);
        item->is_lasting = true;
    }
    return true;
}

// `argument` is "name", "no_name" or "name=value".
TK__PRIVATE bool tk__take_flag(tk__flag_parser *parser, const char *argument) {
    tk_config *config = parser->reader.config;
    int length = (int)strcspn(argument, "=");
    tk__text name = tk__format("%.*s", length, argument);
    const char *attached = argument[length] ? argument + length + 1 : NULL;
    const tk_field *negated = attached ? NULL : tk__negated_flag(parser, name.text);
    const tk_field *field = negated ? negated : tk__match_flag(parser, name.text);
    config->rank++;
    tk__setting *flag =
        field ? tk__add_setting(config, config->root, tk__first_name(field->name).text) : NULL;
    return flag && tk__take_flag_values(parser, field, flag, negated ? "false" : attached);
}

TK__PRIVATE bool tk__take_arguments(tk__flag_parser *parser) {
    tk_context *tk = parser->reader.tk;
    parser->reader.reads_arguments = true;
    parser->reader.config = tk__new_config(tk);
    if (!parser->reader.config)
        return false;
    parser->reader.config->root->kind = TK__JSON_OBJECT;
    for (int words = 0; parser->next < parser->end && !tk_failed(tk);) {
        const char *argument = *parser->next++;
        if (tk__is_among(argument, "--help|-h") || tk__starts_with(argument, "--help="))
            continue; // turned off, or the flags would not be read
        if (tk__starts_with(argument, "--"))
            tk__take_flag(parser, argument + 2);
        else if (!parser->desc->usage || (argument[0] == '-' && argument[1]))
            tk__raise(tk, TK_ERR_ARGUMENT, "\"%s\" is not a flag", tk__unless_secret("", argument));
        else if (tk__check(tk, words < TK_MAX_WORDS, TK_ERR_ARGUMENT,
                           "there are more than %d arguments besides the flags", TK_MAX_WORDS))
            parser->desc->words[words++] = argument;
    }
    return !tk_failed(tk);
}

TK__PRIVATE bool tk__read_flags(tk__flag_parser *parser) {
    tk__config_reader *reader = &parser->reader;
    tk_context *tk = reader->tk;
    const char *ending = parser->end - parser->next == 1 ? strrchr(*parser->next, '.') : NULL;
    if (ending && strcmp(tk__lowercase(ending).text, ".json") == 0 && !parser->desc->usage &&
        !tk__starts_with(*parser->next, "--")) {
        tk_source file = {*parser->next, NULL, 0};
        reader->config = tk__read_config(tk, file);
    } else {
        tk__take_arguments(parser);
    }
    const tk__flag_extension *extension = parser->desc->tk__extension;
    if (tk_failed(tk) || !reader->config || !tk__join_listed_words(parser) ||
        (extension && !extension->sift(parser)) ||
        !tk__read_forms(reader, reader->config->root, parser->forms, TK__READ_FORMS))
        return false;
    return tk__check(tk, parser->fixed.do_train && parser->fixed.do_eval, TK_ERR_ARGUMENT,
                     "--do_train and --do_eval cannot be turned off in this program") &&
           (!parser->desc->run ||
            tk__settle_run_flags(tk, reader->config->root, parser->desc->run)) &&
           (!extension || extension->settle(parser));
}

TK__PRIVATE void tk__start_flag_parser(tk__flag_parser *parser, tk_flags_desc *desc) {
    tk_context_desc options = TK__ZERO;
    options.print = desc->print ? desc->print : tk__print_to_stdout;
    options.print_user = desc->print_user;
    parser->reader.tk = tk__new_context(&options);
    if (parser->reader.tk)
        parser->reader.tk->is_silent = parser->is_quiet;
    tk_clear_error(parser->reader.tk); // a bad TRAINKIT_ISA is for the program's context to report
    tk__enter(parser->reader.tk, parser->reader.call);
    parser->reader.room = desc->texts;
    parser->reader.room_left = sizeof desc->texts;
    parser->desc = desc;
    parser->fixed.do_train = true;
    parser->fixed.do_eval = true;
    memset((void *)desc->words, 0, sizeof desc->words);
    tk__form forms[] = {{desc->fields, desc->values},
                        {desc->run ? tk__run_flag_fields : NULL, desc->run},
                        {desc->run ? tk__fixed_flag_fields : NULL, &parser->fixed}};
    memcpy(parser->forms, forms, sizeof forms);
    if (desc->tk__extension) {
        parser->forms[2].fields = desc->tk__extension->fields;
        parser->forms[2].values = desc->tk__extension_values;
        parser->forms[3].fields = desc->tk__extension->foreign;
    }
    if (desc->run)
        tk__fill_in_run_flags(desc->run);
    if (desc->fields && !desc->values)
        tk__raise(parser->reader.tk, TK_ERR_ARGUMENT, "the flags have fields, but no values");
    if (desc->tk__extension && !(desc->run && desc->tk__extension_values))
        tk__raise(parser->reader.tk, TK_ERR_ARGUMENT, "a task needs its own flags and a run's");
}

TK__PRIVATE bool tk__has_argument(const tk__flag_parser *parser, const char *names) {
    for (char **argument = parser->next; argument != parser->end; argument++) {
        if (tk__is_among(*argument, names))
            return true;
    }
    return false;
}

// As any switch, it takes a value after a "=". The last one holds.
TK__PRIVATE bool tk__wants_help(const tk__flag_parser *parser) {
    bool wants_help = false;
    for (char **argument = parser->next; argument != parser->end; argument++) {
        if (tk__is_among(*argument, "--help|-h"))
            wants_help = true;
        else if (tk__starts_with(*argument, "--help="))
            wants_help = tk__truth_of(*argument + strlen("--help=")) != 0;
    }
    return wants_help;
}

// So that a program that knows nothing of ranks prints its own lines once.
TK__PRIVATE void tk__silence_later_rank(const tk__flag_parser *parser, bool has_read_flags) {
    tk_context *tk = parser->reader.tk;
    const tk_run_flags *run = parser->desc->run;
    if (has_read_flags ? !(run && run->log_on_each_node) : parser->is_quiet)
        (void)tk__check(tk, tk__discard_stdout(), TK_ERR_SYSTEM, "cannot open /dev/null");
}

TK_API bool tk_parse_flags(int argc, char **argv, tk_flags_desc *desc, int *exit_status) {
    TK__OPTIONS(tk_flags_desc, no_flags, NULL);
    TK__OPTIONS(tk__flag_parser, parser, NULL);
    bool has_arguments = argv && argc > 0;
    parser.reader.call = has_arguments ? argv[0] : "program";
    parser.next = has_arguments ? argv + 1 : NULL;
    parser.end = has_arguments ? argv + argc : NULL;
    bool is_later_rank = tk__is_later_rank();
    parser.is_quiet = is_later_rank && !tk__has_argument(&parser, "--log_on_each_node");
    tk__start_flag_parser(&parser, desc ? desc : &no_flags);
    tk_context *tk = parser.reader.tk;
    bool wants_help = tk__wants_help(&parser);
    if (wants_help && !tk_failed(tk) && !parser.is_quiet)
        tk__print_flag_help(&parser);
    bool goes_on = !wants_help && !tk_failed(tk) && tk__read_flags(&parser);
    if (is_later_rank)
        tk__silence_later_rank(&parser, goes_on);
    tk__note_excuse(tk_error(tk));
    if (tk_failed(tk))
        tk__print_flag_trouble(&parser, "", tk_error(tk), " (see --help)");
    goes_on = goes_on && !tk_failed(tk);
    if (exit_status)
        *exit_status = tk_failed(tk) ? 2 : 0;
    tk_destroy(tk);
    return goes_on;
}
