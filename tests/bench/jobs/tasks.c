// Shows how one step of each job would split among more threads than this machine has.
//
// The program is the context's job system. It runs the pool's tasks one by one and takes the CPU
// time of each; whatever time passes between them is serial. It sees nothing of what real threads
// would contend for, such as memory, so its speed-ups are upper bounds.
//
// job_tasks THREADS [JOB...] prints a row of the table for each job.
#define _POSIX_C_SOURCE 200809L
#undef TK__IMPLEMENTED // it needs private names, and so a copy of its own
#ifndef TRAINKIT_STATIC
#define TRAINKIT_STATIC
#endif
#define TRAINKIT_IMPLEMENTATION
#include "trainkit.h"

enum {
    MOST_OPS = 128,
    WORST_OPS = 3,
    MOST_LENGTH = 256,
    MOST_PROMPTS = 8,
    NEW_TOKENS = 12,
    STEPS = 3
};

// A job is even if the counts of its tasks and items keep the threads this busy.
#define EVEN 0.75

// In seconds. The first three are parts of `work`.
typedef struct account {
    char name[64];
    double serial;
    double in_few_tasks;
    double in_uneven_tasks;
    double work;
    double counted_span; // on all the threads, if a job's items cost the same
    double timed_span;   // if each task takes as long as it did here
    int64_t trips;       // to the pool
} account;

typedef struct ledger {
    tk__op_watcher watcher;
    double last_reading;
    account open;           // since the last op ended
    account ops[MOST_OPS];  // in this step
    account best[MOST_OPS]; // each in its quickest step
    int op_count;
} ledger;

static double lap(ledger *books) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    double before = books->last_reading;
    books->last_reading = (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
    return books->last_reading - before;
}

static void add(account *sum, const account *part) {
    sum->serial += part->serial;
    sum->in_few_tasks += part->in_few_tasks;
    sum->in_uneven_tasks += part->in_uneven_tasks;
    sum->work += part->work;
    sum->counted_span += part->counted_span;
    sum->timed_span += part->timed_span;
    sum->trips += part->trips;
}

static void book_serial_time(ledger *books) {
    double time = lap(books);
    add(&books->open,
        &(account){.serial = time, .work = time, .counted_span = time, .timed_span = time});
}

// Each task goes to the thread that would be free first.
static void run_tasks(void (*job)(void *, int), void *data, int threads, void *user) {
    (void)job;
    const tk__pool *pool = data;
    ledger *books = user;
    double busy[TK__MAX_THREADS];
    memset(busy, 0, (size_t)threads * sizeof *busy);
    account cost = {.trips = 1};
    uint64_t mode = tk__swap_float_mode(TK__KERNEL_FLOAT_MODE);
    book_serial_time(books);
    for (int64_t begin = 0; begin < pool->count; begin += pool->items_per_task) {
        int idlest = 0;
        for (int thread = 1; thread < threads; thread++)
            idlest = busy[thread] < busy[idlest] ? thread : idlest;
        pool->task(pool->job, begin, tk__min(begin + pool->items_per_task, pool->count), 0);
        double time = lap(books);
        busy[idlest] += time;
        cost.work += time;
        cost.timed_span = fmax(cost.timed_span, busy[idlest]);
    }
    tk__swap_float_mode(mode);
    int64_t tasks = tk__ceil_div(pool->count, pool->items_per_task);
    int64_t most_items = tk__ceil_div(tasks, threads) * pool->items_per_task;
    cost.counted_span = cost.work * (double)most_items / (double)pool->count;
    if (cost.work < EVEN * threads * cost.counted_span)
        *(tasks < threads ? &cost.in_few_tasks : &cost.in_uneven_tasks) = cost.work;
    add(&books->open, &cost);
}

static void close_account(ledger *books, const char *name, const char *ending) {
    book_serial_time(books);
    account *op = books->ops;
    snprintf(books->open.name, sizeof op->name, "%s%s", name, ending);
    while (op < books->ops + books->op_count && strcmp(op->name, books->open.name) != 0)
        op++;
    if (op == books->ops + books->op_count && books->op_count < MOST_OPS - 1)
        books->op_count++;
    memcpy(op->name, books->open.name, sizeof op->name);
    add(op, &books->open);
    books->open = (account){0};
    lap(books);
}

// An op also answers for what happened between the last one and its start.
static void notice_op(void *books, const tk__finished_op *op) {
    close_account(books, op->name, op->is_backward ? " backward" : "");
}

static void open_books(tk_context *tk, ledger *books) {
    books->watcher = (tk__op_watcher){.notice = notice_op, .user = books, .origin = tk_seconds()};
    books->open = (account){0};
    for (account *op = books->ops; op < books->ops + books->op_count; op++)
        memset(&op->serial, 0, sizeof *op - offsetof(account, serial));
    tk->op_watcher = &books->watcher;
    lap(books);
}

// New pages and other programs only ever add time, so each op keeps its quickest step.
static void close_books(tk_context *tk, ledger *books) {
    close_account(books, "the step's end", "");
    tk->op_watcher = NULL;
    for (int i = 0; i < books->op_count; i++) {
        if (!books->best[i].name[0] || books->ops[i].timed_span < books->best[i].timed_span)
            books->best[i] = books->ops[i];
    }
}

typedef struct job {
    const char *name;
    const char *family; // of a pretrained model
    const char *overrides;
    tk_head head;
    int batch;
    int length;  // of a text or a sound, or the side of a picture
    int targets; // tokens of a sample, or 0 for one class
    int beams;   // above 0, it generates
} job;

// clang-format off
static const job jobs[] = {
    {"mlp-wide", NULL, NULL, TK_HEAD_NONE, 256, 28, 0, 0},
    {"cnn", NULL, NULL, TK_HEAD_NONE, 64, 28, 0, 0},
    {"lstm", NULL, NULL, TK_HEAD_NONE, 32, 64, 64, 0},
    {"mobilenet", NULL, NULL, TK_HEAD_NONE, 32, 112, 0, 0},
    {"distilbert", "distilbert", "n_layers=2", TK_HEAD_SEQUENCE_CLASSIFICATION, 16, 48, 0, 0},
    {"gpt2-lora", "gpt2", "n_layer=1", TK_HEAD_CAUSAL_LM, 4, 256, 256, 0},
    {"t5", "t5", "num_layers=1,num_decoder_layers=1", TK_HEAD_SEQ2SEQ_LM, 8, 192, 48, 0},
    {"vit", "vit", "num_hidden_layers=2", TK_HEAD_IMAGE_CLASSIFICATION, 8, 224, 0, 0},
    {"resnet50", "resnet", "depths=[1 1 1 1]", TK_HEAD_IMAGE_CLASSIFICATION, 16, 224, 0, 0},
    {"wav2vec2", "wav2vec2", "num_hidden_layers=1,layerdrop=0", TK_HEAD_CTC, 4, 24000, 12, 0},
    {"gpt2-generate-1", "gpt2", "n_layer=2", TK_HEAD_CAUSAL_LM, 1, 16, 0, 1},
    {"gpt2-generate-8", "gpt2", "n_layer=2", TK_HEAD_CAUSAL_LM, 8, 16, 0, 1},
    {"t5-beams", "t5", "num_layers=1,num_decoder_layers=1", TK_HEAD_SEQ2SEQ_LM, 8, 192, 0, 4},
};
// clang-format on

static bool is(const job *work, const char *name) {
    return strcmp(work->name, name) == 0;
}

static tk_tensor some_ids(tk_context *tk, int count, int64_t seed, int vocabulary) {
    int32_t ids[MOST_LENGTH];
    for (int i = 0; i < count; i++)
        ids[i] = (int32_t)(3 + (seed * count + i) * 7919 % (vocabulary - 3));
    return tk_from_ints(tk, ids, TK_SHAPE(count));
}

// The classifier's texts have several lengths, so that their padding is skipped.
static void get_sample(tk_context *tk, int64_t index, tk_batch *sample, void *user) {
    const job *work = user;
    int length = work->length;
    int vocabulary = work->head == TK_HEAD_CTC ? 32 : work->family ? 30000 : 256;
    int32_t label = (int32_t)(index % 2);
    tk_tensor input;
    if (work->head == TK_HEAD_CTC)
        input = tk_normal(tk, TK_SHAPE(length), 0, 1);
    else if (work->head == TK_HEAD_SEQUENCE_CLASSIFICATION)
        input = some_ids(tk, length - (int)(index % work->batch) * 2, index, vocabulary);
    else if (work->targets > 0)
        input = some_ids(tk, length, index, vocabulary);
    else
        input = tk_normal(tk, TK_SHAPE(work->family ? 3 : 1, length, length), 0, 1);
    tk_put(tk, sample, "input", input);
    tk_put(tk, sample, "target",
           work->targets > 0 ? some_ids(tk, work->targets, index + 1, vocabulary)
                             : tk_from_ints(tk, &label, (tk_shape){0}));
}

static tk_module *conv_unit(tk_context *tk, int inputs, int outputs, int side, int stride) {
    tk_conv2d_layer_desc conv = {.inputs = inputs,
                                 .outputs = outputs,
                                 .kernel = {side},
                                 .stride = {stride},
                                 .padding = {side / 2},
                                 .groups = side > 1 ? inputs : 1,
                                 .no_bias = true};
    tk_module *layers[] = {
        tk_conv2d_layer(tk, &conv),
        tk_batch_norm_layer(tk, &(tk_batch_norm_layer_desc){.channels = outputs}),
        tk_activation_layer(tk, TK_ACTIVATION_RELU),
    };
    return tk_sequential(tk, layers, 3);
}

// One block of each stage of networks.c's.
static tk_module *mobilenet(tk_context *tk) {
    tk_module *layers[13] = {conv_unit(tk, 1, 16, 3, 2)};
    int count = 1;
    for (int width = 16; width < 512; width *= 2) {
        layers[count++] = conv_unit(tk, width, width, 3, width > 16 ? 2 : 1);
        layers[count++] = conv_unit(tk, width, 2 * width, 1, 1);
    }
    layers[count++] = tk_global_avg_pool_layer(tk);
    layers[count++] = tk_linear_layer(tk, &(tk_linear_layer_desc){.inputs = 512, .outputs = 10});
    return tk_sequential(tk, layers, count);
}

static tk_module *make_model(tk_context *tk, const job *work) {
    if (is(work, "mlp-wide"))
        return tk_mlp(tk, &(tk_mlp_desc){.inputs = 784, .hidden = {1024, 512}, .outputs = 10});
    if (is(work, "cnn"))
        return tk_cnn(tk, &(tk_cnn_desc){.image = TK_SHAPE(1, 28, 28), .outputs = 10});
    if (is(work, "mobilenet"))
        return mobilenet(tk);
    if (is(work, "lstm")) {
        tk_module *layers[] = {
            tk_embedding_layer(tk, &(tk_embedding_layer_desc){.count = 256, .width = 256}),
            tk_lstm_layer(tk, &(tk_recurrent_layer_desc){.inputs = 256, .hidden = 256}),
            tk_linear_layer(tk, &(tk_linear_layer_desc){.inputs = 256, .outputs = 256}),
        };
        return tk_sequential(tk, layers, 3);
    }
    tk_pretrained_desc desc = {
        .head = work->head, .config_overrides = work->overrides, .from_scratch = true};
    tk_module *model = tk_from_pretrained(tk, work->family, &desc).model;
    if (is(work, "gpt2-lora"))
        tk_add_lora(model, NULL);
    return model;
}

static void next_byte_loss(tk_context *tk, const tk_batch *batch, const tk_batch *outputs,
                           tk_loss_terms *terms, void *user) {
    (void)user;
    tk_tensor logits = tk_reshape(tk, tk_get(tk, outputs, "output"), TK_SHAPE(-1, 256));
    tk_tensor next = tk_reshape(tk, tk_get(tk, batch, "target"), TK_SHAPE(-1));
    tk_add_loss_term(tk, terms, "loss", tk_cross_entropy(tk, logits, next, NULL), 1, 1);
}

// Loading is left out.
static void notice_event(tk_state *state, tk_event event, void *books) {
    if (event == TK_EVENT_BEFORE_TRAIN_BATCH)
        open_books(state->tk, books);
    if (event == TK_EVENT_BATCH_END)
        close_books(state->tk, books);
}

static void train(tk_context *tk, job work, ledger *books) {
    int64_t steps = work.family ? STEPS : 3 * STEPS;
    tk_function_dataset_desc data = {.size = steps * work.batch, .get = get_sample, .user = &work};
    tk_trainer_desc desc = {
        .model = make_model(tk, &work),
        .train = {.dataset = tk_function_dataset(tk, &data),
                  .batch_size = work.batch,
                  .pad = work.head == TK_HEAD_SEQUENCE_CLASSIFICATION},
        .optimizer = tk_adamw(tk, &(tk_adamw_desc){.lr = 1e-5}),
        .loss.function = is(&work, "lstm") ? next_byte_loss : NULL,
        .progress = TK_PROGRESS_NONE,
    };
    tk_trainer *trainer = tk_trainer_create(tk, &desc);
    tk_callback_desc watching = {.on_event = notice_event, .user = books};
    tk_add_callback(trainer, tk_gradient_clipping(tk, NULL));
    tk_add_callback(trainer, tk_callback_create(tk, &watching));
    tk_fit(trainer);
}

static void generate(tk_context *tk, const job *work, ledger *books) {
    tk_module *model = make_model(tk, work);
    tk_tensor prompts[MOST_PROMPTS];
    tk_tensor continuations[MOST_PROMPTS];
    for (int i = 0; i < work->batch; i++)
        prompts[i] = some_ids(tk, work->length, i, 30000);
    for (int step = 0; step < STEPS; step++) {
        tk_generate_desc desc = {.max_new_tokens = NEW_TOKENS,
                                 .min_new_tokens = TK_SET(NEW_TOKENS),
                                 .num_beams = work->beams,
                                 .start_token = TK_SET(0)};
        open_books(tk, books);
        tk_generate(model, prompts, work->batch, continuations, &desc);
        close_books(tk, books);
    }
}

static double idle_time(const account *op, int threads) {
    return op->timed_span - op->work / threads;
}

// It ends with the ops that keep the threads idle for longest, and those shares of the step.
static void print_row(const job *work, ledger *books, int threads) {
    account all = {0};
    for (int i = 0; i < books->op_count; i++)
        add(&all, &books->best[i]);
    printf("| %s | %d | %.0f | %lld | %.1f%% | %.1f%% | %.1f%% | %.1f | %.1f |", work->name,
           threads, 1e3 * all.work, (long long)all.trips, 100 * all.serial / all.work,
           100 * all.in_few_tasks / all.work, 100 * all.in_uneven_tasks / all.work,
           all.work / all.counted_span, all.work / all.timed_span);
    for (int place = 0; place < WORST_OPS; place++) {
        account *worst = books->best;
        for (account *op = books->best; op < books->best + books->op_count; op++)
            worst = idle_time(op, threads) > idle_time(worst, threads) ? op : worst;
        printf("%s %s %.0f%% (%.0f%%)", place > 0 ? "," : "", worst->name,
               100 * idle_time(worst, threads) / all.timed_span,
               100 * worst->serial / all.timed_span);
        *worst = (account){0};
    }
    puts(" |");
    fflush(stdout);
}

int main(int argc, char **argv) {
    static ledger books;
    int threads = argc > 1 ? (int)strtol(argv[1], NULL, 10) : 0;
    if (threads < 2) {
        fputs("usage: job_tasks THREADS [JOB...], with at least 2 threads\n", stderr);
        return 2;
    }
    int status = 0;
    for (const job *work = jobs; work < jobs + sizeof jobs / sizeof *jobs; work++) {
        bool is_wanted = argc == 2;
        for (int i = 2; i < argc; i++)
            is_wanted |= is(work, argv[i]);
        if (!is_wanted)
            continue;
        memset(&books, 0, sizeof books);
        tk_context *tk =
            tk_create(&(tk_context_desc){.threads = threads, .job_system = {run_tasks, &books}});
        if (work->beams > 0)
            generate(tk, work, &books);
        else
            train(tk, *work, &books);
        if (!tk_failed(tk))
            print_row(work, &books, threads);
        status |= tk_exit_status(tk);
        tk_destroy(tk);
    }
    return status;
}
