// Tells from two seconds of an accelerometer's readings what its wearer is doing, and exports the
// model as C for a microcontroller.
//
//     cc -O2 sensor.c -o sensor -lm -pthread
//     ./sensor                              # on a made-up recording
//     ./sensor --train_file recording.csv   # columns x, y, z and activity, in time order
//     arm-none-eabi-gcc -Os -mcpu=cortex-m4 -c runs/sensor/activity.c
#define TRAINKIT_IMPLEMENTATION
#include "trainkit.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    AXES = 3,
    RATE = 25,         // readings a second
    WINDOW = 2 * RATE, // readings in a sample
    STRIDE = 10,       // from one sample to the next
    BOUTS = 80,        // of one activity, in the made-up recording
    BOUT = 20 * RATE
};

typedef struct options {
    const char *train_file;
} options;

static const tk_field option_fields[] = {
    TK_FIELD(options, train_file, TEXT, "a table of x, y, z and activity; default: made-up data"),
    TK_END_FIELDS,
};

typedef struct reading {
    float acceleration[AXES];
    int32_t label;
} reading;

typedef struct recording {
    reading *readings;
    int64_t count;
    tk_texts activities; // the name of each label
} recording;

// A CSV file in memory, in m/s^2. Each bout has its own pace and strength, and the sensor its own
// tilt, so that neither the size of the swing nor its mean gives the activity away.
static tk_source made_up_csv(tk_context *tk) {
    static const struct {
        const char *name;
        double hertz, forward, upward;
    } kinds[] = {{"resting", 0.3, 0.1, 0.1},
                 {"walking", 1.8, 1.5, 2.5},
                 {"running", 2.8, 2.5, 4.0},
                 {"cycling", 1.3, 2.0, 1.2}};
    static char text[BOUTS * BOUT * 32];
    int size = snprintf(text, sizeof text, "x,y,z,activity\n");
    const float *habits = tk_floats(tk, tk_uniform(tk, TK_SHAPE(BOUTS, 3), -1, 1));
    const float *noise = tk_floats(tk, tk_uniform(tk, TK_SHAPE(BOUTS, BOUT, AXES), -1, 1));
    for (int t = 0; habits && noise && t < BOUTS * BOUT; t++, noise += AXES) {
        int kind = t / BOUT % 4;
        const float *habit = &habits[t / BOUT * 3];
        double phase = 6.2832 * kinds[kind].hertz * (1 + 0.15 * (double)habit[0]) * t / RATE;
        double strength = 1 + 0.3 * (double)habit[1];
        double tilt = 0.3 * (double)habit[2];
        double x = 9.81 * sin(tilt) + strength * kinds[kind].forward * cos(phase);
        double z = 9.81 * cos(tilt) + strength * kinds[kind].upward * sin(phase);
        size += snprintf(text + size, sizeof text - (size_t)size, "%.2f,%.2f,%.2f,%s\n",
                         x + (double)noise[0], (double)noise[1], z + (double)noise[2],
                         kinds[kind].name);
    }
    return TK_MEMORY(text, size);
}

// The place of `name` among the activities, or -1.
static int32_t label_of(tk_texts activities, const char *name) {
    int32_t label = name ? activities.count - 1 : -1;
    while (label >= 0 && strcmp(activities.items[label], name) != 0)
        label--;
    return label;
}

static recording read_recording(tk_context *tk, tk_source source) {
    const tk_column_rule columns[AXES + 1] = {{"x", TK_COLUMN_NUMERIC},
                                              {"y", TK_COLUMN_NUMERIC},
                                              {"z", TK_COLUMN_NUMERIC},
                                              {"activity", TK_COLUMN_CATEGORICAL}};
    tk_table_desc desc = {.source = source,
                          .rules = columns,
                          .rule_count = AXES + 1,
                          .other_columns = TK_COLUMN_IGNORED};
    tk_table *table = tk_read_table(tk, &desc);
    int places[AXES + 1];
    for (int i = 0; i <= AXES; i++)
        places[i] = tk_column_index(table, columns[i].name);

    recording all = {.count = tk_row_count(table)};
    all.activities = tk_column_classes(table, places[AXES], NULL);
    all.readings = calloc((size_t)all.count + 1, sizeof *all.readings);
    if (!all.readings)
        tk_fail(tk, "out of memory");
    for (int64_t row = 0; all.readings && row < all.count && !tk_failed(tk); row++) {
        reading *next = &all.readings[row];
        for (int axis = 0; axis < AXES; axis++) {
            next->acceleration[axis] = (float)tk_cell_number(table, row, places[axis]);
            if (!isfinite(next->acceleration[axis]))
                tk_fail_at_row(table, row, "%s is missing or too large", columns[axis].name);
        }
        next->label = label_of(all.activities, tk_cell_text(table, row, places[AXES]));
        if (next->label < 0)
            tk_fail_at_row(table, row, "the activity is missing");
    }
    tk_release(table);
    return all;
}

// Windows overlap, so each is cut out when a loader asks for it. Its label is that of its middle.
static void get_window(tk_context *tk, int64_t index, tk_batch *sample, void *user) {
    const reading *first = (const reading *)user + index * STRIDE;
    float window[AXES][WINDOW];
    for (int axis = 0; axis < AXES; axis++) {
        for (int t = 0; t < WINDOW; t++)
            window[axis][t] = first[t].acceleration[axis];
    }
    tk_put(tk, sample, "input", tk_from_floats(tk, (float *)window, TK_SHAPE(AXES, WINDOW)));
    tk_put(tk, sample, "target", tk_from_ints(tk, &first[WINDOW / 2].label, (tk_shape){0}));
}

// The windows that lie within the readings from `start` up to `end`.
static tk_dataset *windows_of(tk_context *tk, recording all, int64_t start, int64_t end) {
    tk_function_dataset_desc desc = {
        .size = (end - start - WINDOW) / STRIDE + 1,
        .get = get_window,
        .user = all.readings + start,
    };
    return tk_named_dataset(tk_function_dataset(tk, &desc), all.activities);
}

// [N, AXES, WINDOW] -> [N, classes]. The batch norm learns each axis's mean and deviation, so the
// model takes raw readings wherever it goes.
static tk_module *make_model(tk_context *tk, int classes) {
    tk_module *layers[] = {
        tk_batch_norm_layer(tk, &(tk_batch_norm_layer_desc){.channels = AXES}),
        tk_conv1d_layer(tk, &(tk_conv1d_layer_desc){AXES, 8, .kernel = 5, .stride = 2}),
        tk_activation_layer(tk, TK_ACTIVATION_RELU), // [N, 8, 23]
        tk_conv1d_layer(tk, &(tk_conv1d_layer_desc){8, 16, .kernel = 5, .stride = 2}),
        tk_activation_layer(tk, TK_ACTIVATION_RELU), // [N, 16, 10]
        tk_global_avg_pool_layer(tk),
        tk_linear_layer(tk, &(tk_linear_layer_desc){.inputs = 16, .outputs = classes}),
    };
    return tk_sequential(tk, layers, sizeof layers / sizeof layers[0]);
}

// An export runs the model once and writes down its ops, so only the batch's shape matters.
static void export_model(tk_context *tk, tk_module *model, const char *folder) {
    tk_batch batch = {0};
    tk_put(tk, &batch, "input", tk_full(tk, TK_SHAPE(1, AXES, WINDOW), 0));
    tk_export_onnx(model, &batch, tk_format_text(tk, "%s/activity.onnx", folder), NULL);
    tk_export_c(model, &batch, tk_format_text(tk, "%s/activity.c", folder), NULL);
}

static void train(tk_context *tk, recording all, const tk_run_flags *run) {
    // Neighbouring windows are nearly the same, so a random split would score on what was learnt.
    int64_t cut = all.count * 4 / 5;
    if (all.count - cut < WINDOW)
        tk_fail(tk, "the recording is too short: it needs %d readings", 5 * WINDOW);
    if (tk_failed(tk))
        return;
    tk_trainer_desc desc = {
        .model = make_model(tk, all.activities.count),
        .train = {.dataset = windows_of(tk, all, 0, cut), .shuffle = true},
        .eval = {.dataset = windows_of(tk, all, cut, all.count)},
    };
    tk_trainer *trainer = tk_trainer_from_flags(tk, run, &desc);
    tk_fit(trainer);
    tk_print_confusion(desc.eval.dataset, tk_confusion_matrix(desc.model, desc.eval.dataset));

    tk_set_label_names(desc.model, all.activities);
    tk_save_run(desc.model, tk_all_results(trainer), run->output_dir);
    export_model(tk, desc.model, run->output_dir);
    tk_close(trainer);
    if (!tk_failed(tk))
        printf("accuracy %.3f; saved and exported to %s\n", tk_latest(trainer, "eval/accuracy"),
               run->output_dir);
}

int main(int argc, char **argv) {
    options given = {0};
    tk_run_flags run = {
        .output_dir = "runs/sensor",
        .per_device_train_batch_size = 32,
        .per_device_eval_batch_size = 256,
        .num_train_epochs = 8,
        .learning_rate = 1e-2,
        .lr_scheduler_type = TK_LR_LINEAR,
        .save_total_limit = 2,
        .report_to = "html",
    };
    tk_flags_desc flags = {
        .about = "Learns activities from an accelerometer, and exports the model as C and ONNX.",
        .run = &run,
        .fields = option_fields,
        .values = &given,
    };
    int status;
    if (!tk_parse_flags(argc, argv, &flags, &status))
        return status;

    tk_context *tk =
        tk_create(&(tk_context_desc){.threads = run.threads, .seed = (uint64_t)run.seed});
    tk_source source = given.train_file ? TK_FILE(given.train_file) : made_up_csv(tk);
    recording all = read_recording(tk, source);
    train(tk, all, &run);
    status = tk_exit_status(tk); // prints the error, if there is one
    tk_destroy(tk);
    free(all.readings); // after the datasets that read them
    return status;
}
