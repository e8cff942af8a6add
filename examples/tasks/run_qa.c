// Trains a model to answer a question with a span of a given text, its context, as in SQuAD.
//     cc -O2 -I../.. run_qa.c -o run_qa -lm -pthread
//     ./run_qa --model_name_or_path distilbert/distilbert-base-uncased --train_file train.jsonl
//              --validation_file validation.jsonl --do_train --do_eval --output_dir runs/qa
#define TRAINKIT_IMPLEMENTATION
#include "trainkit.h"

#include "questions.h"

typedef struct options {
    int max_seq_length, doc_stride, n_best_size, max_answer_length;
    bool version_2_with_negative, pad_to_max_length;
    double null_score_diff_threshold;
} options;

static const tk_field option_fields[] = {
    TK_RANGE_FIELD(options, max_seq_length, INT, 1, 1 << 30, "tokens in a window"),
    TK_RANGE_FIELD(options, doc_stride, INT, 0, 1 << 30, "tokens that two windows share"),
    TK_RANGE_FIELD(options, n_best_size, INT, 1, 1024, "answers to list for each question"),
    TK_RANGE_FIELD(options, max_answer_length, INT, 1, 1 << 30, "in tokens"),
    TK_FIELD(options, version_2_with_negative, BOOL, "some questions have no answer"),
    TK_FIELD(options, null_score_diff_threshold, DOUBLE, "how far no answer must beat the best"),
    TK_FIELD(options, pad_to_max_length, BOOL, "pad to max_seq_length, not to the longest"),
    TK_END_FIELDS,
};

typedef struct reader {
    options given;
    const tk_tokenizer *tokenizer;
    question_file files[TK_TASK_SETS];
    tk_tensor logits; // [windows so far, max_seq_length, 2], of the question that is being answered
} reader;

// A long context is read in windows [windows, max_seq_length], each with the whole question. They
// overlap, so that an answer which one of them cuts in two is whole in the next.
//     [CLS] question [SEP] a b c d [SEP]
//     [CLS] question [SEP] c d e [SEP] [PAD]
static tk_tokens cut_windows(tk_context *tk, const reader *self, question asked) {
    tk_tokenize_desc desc = {.pair = asked.context,
                             .max_length = self->given.max_seq_length,
                             .truncation = TK_TRUNCATE_ONLY_SECOND,
                             .overflow = true,
                             .stride = self->given.doc_stride,
                             .pad = true};
    return tk_tokenize(tk, self->tokenizer, asked.text, &desc);
}

// Each window must get further than the one before, or the context would never end.
static void check_room(tk_context *tk, const reader *self, question asked) {
    tk_tokenize_desc whole = {.pair = asked.context};
    tk_tokenize_desc none = {.pair = ""};
    int64_t all = tk_numel(tk, tk_tokenize(tk, self->tokenizer, asked.text, &whole).ids);
    int64_t taken = tk_numel(tk, tk_tokenize(tk, self->tokenizer, asked.text, &none).ids);
    int limit = self->given.max_seq_length;
    if (all > limit && limit - taken <= self->given.doc_stride)
        tk_fail(tk,
                "the question and the special tokens take %lld of --max_seq_length %d, but must "
                "leave more than --doc_stride %d for the context",
                (long long)taken, limit, self->given.doc_stride);
}

static tk_tensor row_of(tk_context *tk, tk_tensor x, int64_t row) {
    return tk_reshape(tk, tk_slice(tk, x, 0, row, row + 1, 1), TK_SHAPE(-1));
}

// The target [2] is the answer's first and last token. A window that lacks any part of the answer
// points at its own first token, which teaches the model to say "not here".
static tk_tensor find_target(tk_context *tk, tk_tokens windows, int window, span answer) {
    tk_tensor parts = row_of(tk, windows.sequence_ids, window);
    const int32_t *part = tk_ints(tk, parts);                                  // 1 in the context
    const int32_t *offsets = tk_ints(tk, row_of(tk, windows.offsets, window)); // [T, 2], in bytes
    int32_t first = -1;
    int32_t last = -1;
    for (int32_t token = 0; token < tk_numel(tk, parts); token++) {
        if (part[token] == 1 && offsets[2 * token] <= answer.start)
            first = token;
        if (part[token] == 1 && offsets[2 * token + 1] >= answer.end && last < 0)
            last = token;
    }
    bool is_here = first >= 0 && last >= 0;
    return tk_from_ints(tk, (int32_t[]){is_here ? first : 0, is_here ? last : 0}, TK_SHAPE(2));
}

static void add_windows(tk_context *tk, const reader *self, question_file *file, int32_t row,
                        tk_dataset *samples) {
    question asked = question_at(tk, file, row);
    span answer = locate_answer(tk, file, row, asked);
    check_room(tk, self, asked);
    tk_tokens windows = cut_windows(tk, self, asked);
    int32_t count = (int32_t)tk_shape_of(tk, windows.ids).dims[0];
    for (int32_t window = 0; window < count && !tk_failed(tk); window++) {
        const int32_t *mask = tk_ints(tk, row_of(tk, windows.attention_mask, window));
        int length = 0; // without padding, of which a batch adds only what it needs
        while (mask && length < self->given.max_seq_length && mask[length])
            length++;
        tk_tensor ids = tk_slice(tk, row_of(tk, windows.ids, window), 0, 0, length, 1);
        tk_tensor types = tk_slice(tk, row_of(tk, windows.type_ids, window), 0, 0, length, 1);
        tk_batch sample = {0};
        tk_put(tk, &sample, "input", ids);
        tk_put(tk, &sample, "token_type_ids", types);
        tk_put(tk, &sample, "row", tk_from_ints(tk, &row, (tk_shape){0}));
        tk_put(tk, &sample, "window", tk_from_ints(tk, (int32_t[]){window, count}, TK_SHAPE(2)));
        if (file->answers >= 0)
            tk_put(tk, &sample, "target", find_target(tk, windows, window, answer));
        tk_add_sample(samples, &sample);
    }
}

static tk_dataset *make_samples(tk_context *tk, const reader *self, question_file *file) {
    tk_list_dataset_desc padding = {.tokenizer = self->tokenizer};
    padding.pad_to = self->given.pad_to_max_length ? self->given.max_seq_length : 0;
    tk_dataset *samples = tk_list_dataset(tk, &padding);
    for (int32_t row = 0; row < tk_row_count(file->table) && !tk_failed(tk); row++) {
        tk_scope scope = tk_scope_begin(tk);
        add_windows(tk, self, file, row, samples);
        if (tk_failed(tk))
            tk_fail_at_row(file->table, row, NULL);
        tk_scope_end(tk, scope);
    }
    if (file->moved > 0)
        tk_print_line(tk, "%d answers in \"%s\" are not at their answer_start, and were looked for",
                      file->moved, file->path);
    return samples;
}

// Each of the three files is one JSON object, with a member for each question.
static void print_member(tk_task_pass *pass, const char *file, int32_t row, const char *id,
                         const char *value) {
    tk_pass_print(pass, tk_format_text(pass->tk, "%s_%s.json", pass->name, file), "%s\n    %s: %s",
                  row == 0 ? "{" : ",", tk_quote(pass->tk, id, TK_QUOTE_JSON), value);
}

static void close_files(tk_task_pass *pass, void *user) {
    const reader *self = user;
    const char *files[] = {"predictions", "nbest_predictions", "null_odds"};
    for (int i = 0; i < 2 + self->given.version_2_with_negative; i++)
        tk_pass_print(pass, tk_format_text(pass->tk, "%s_%s.json", pass->name, files[i]), "\n}\n");
}

static const char *as_json(tk_context *tk, tk_answers answers) {
    const char *list = "";
    for (int i = 0; i < answers.count; i++) {
        tk_answer answer = answers.items[i];
        list = tk_format_text(tk,
                              "%s%s\n        {\"text\": %s, \"probability\": %.7g, "
                              "\"start_logit\": %.7g, \"end_logit\": %.7g}",
                              list, i > 0 ? "," : "", tk_quote(tk, answer.text, TK_QUOTE_JSON),
                              (double)answer.probability, (double)answer.start_logit,
                              (double)answer.end_logit);
    }
    return tk_format_text(tk, "[%s\n    ]", list);
}

// A span scores the logit of its start plus that of its end, and the best of all windows wins.
static void answer_question(tk_task_pass *pass, const reader *self, int32_t row) {
    tk_context *tk = pass->tk;
    const options *given = &self->given;
    question asked = question_at(tk, &self->files[pass->set], row);
    tk_answers_desc search = {.count = given->n_best_size,
                              .max_length = given->max_answer_length,
                              .allow_none = given->version_2_with_negative};
    tk_answers found =
        tk_best_answers(tk, asked.context, cut_windows(tk, self, asked), self->logits, &search);
    bool abstains = search.allow_none && found.null_odds > given->null_score_diff_threshold;
    const char *text = abstains ? "" : found.text;
    if (self->files[pass->set].answers >= 0)
        tk_tally_text(tk, &pass->tally, text, asked.answers.items, asked.answers.count);
    print_member(pass, "predictions", row, asked.id, tk_quote(tk, text, TK_QUOTE_JSON));
    print_member(pass, "nbest_predictions", row, asked.id, as_json(tk, found));
    if (search.allow_none)
        print_member(pass, "null_odds", row, asked.id, tk_format_text(tk, "%.7g", found.null_odds));
}

// A question's windows may lie in several batches, so their logits are kept until the last comes.
static void collect_logits(tk_task_pass *pass, const tk_batch *batch, const tk_batch *outputs,
                           void *user) {
    reader *self = user;
    tk_context *tk = pass->tk;
    const int32_t *rows = tk_ints(tk, tk_get(tk, batch, "row"));
    const int32_t *windows = tk_ints(tk, tk_get(tk, batch, "window")); // [B, 2]: which, of how many
    tk_tensor logits = tk_get(tk, outputs, "output");                  // [B, T, 2]
    tk_shape shape = tk_shape_of(tk, logits);
    logits = tk_pad(tk, logits, 1, 0, self->given.max_seq_length - shape.dims[1], 0);
    for (int64_t i = 0; i < shape.dims[0] && !tk_failed(tk); i++) {
        tk_tensor parts[] = {self->logits, tk_slice(tk, logits, 0, i, i + 1, 1)};
        self->logits = tk_keep(tk, windows[2 * i] == 0 ? parts[1] : tk_concat(tk, parts, 2, 0));
        if (tk_exists(tk, parts[0]))
            tk_drop(tk, parts[0]);
        if (windows[2 * i] + 1 == windows[2 * i + 1])
            answer_question(pass, self, rows[i]);
    }
}

int main(int argc, char **argv) {
    reader self = {0};
    options *given = &self.given;
    *given = (options){
        .max_seq_length = 384, .doc_stride = 128, .n_best_size = 20, .max_answer_length = 30};
    tk_run_flags run;
    tk_task_flags task;
    tk_flags_desc flags = {.about = "Trains a model to find the answer to a question in a text.",
                           .run = &run,
                           .fields = option_fields,
                           .values = given};
    tk_add_task_flags(&flags, &task);
    int status;
    if (!tk_parse_flags(argc, argv, &flags, &status))
        return status;
    tk_context *tk = tk_create(&(tk_context_desc){.threads = run.threads, .seed = run.seed});

    for (int set = task.do_train ? TK_TASK_TRAIN : TK_TASK_VALIDATION; set < TK_TASK_SETS; set++)
        self.files[set] = read_questions(tk, &task, set, given->version_2_with_negative);
    tk_task_desc desc = {.on_batch = collect_logits, .on_end = close_files, .user = &self};
    desc.pretrained = tk_pretrained_from_flags(tk, &task, TK_HEAD_QUESTION_ANSWERING, 0);
    desc.text_metric = given->version_2_with_negative ? TK_METRIC_SQUAD_V2 : TK_METRIC_SQUAD;
    self.tokenizer = desc.pretrained.tokenizer;
    given->max_seq_length =
        tk_token_limit(desc.pretrained, given->max_seq_length, "--max_seq_length");
    for (int set = 0; set < TK_TASK_SETS; set++) {
        if (self.files[set].table)
            desc.sets[set] = make_samples(tk, &self, &self.files[set]);
    }

    // The loss averages two cross-entropies over a window's tokens: the start's and the end's.
    tk_run_task(tk, &flags, &desc);
    status = tk_exit_status(tk);
    tk_destroy(tk);
    return status;
}
