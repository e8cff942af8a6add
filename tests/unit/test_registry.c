// The registry, and building one object from JSON.
#include "quoted_json.h"
#include "tiny_run.h"

typedef struct range {
    int low;
    int high;
} range;

// One member of each type.
typedef struct probe {
    bool flag;
    int pair[2];
    int64_t large;
    uint64_t seed;
    double exact;
    tk_optional maybe;
    const char *text;
    tk_shape shape;
    float small;
    tk_goal goal;
    tk_dataset *data;
    range range;
    char copy[32];
} probe;

static const tk_field range_fields[] = {
    TK_FIELD(range, low, INT, "from"),
    TK_FIELD(range, high, INT, "to"),
    TK_END_FIELDS,
};

static const tk_field probe_fields[] = {
    TK_NAMED_FIELD("flag|on", probe, flag, BOOL, "a switch"),
    TK_FIELD(probe, pair, INT, "two numbers"),
    TK_FIELD(probe, large, INT64, ""),
    TK_FIELD(probe, seed, UINT64, ""),
    TK_FIELD(probe, small, FLOAT, ""),
    TK_FIELD(probe, exact, DOUBLE, ""),
    TK_FIELD(probe, maybe, OPTIONAL, ""),
    TK_FIELD(probe, text, TEXT, ""),
    TK_FIELD(probe, shape, SHAPE, ""),
    TK_CHOICE_FIELD(probe, goal, "auto|min|max", ""),
    TK_OBJECT_FIELD(probe, data, "dataset", ""),
    TK_GROUP_FIELD(probe, range, range_fields, ""),
    TK_END_FIELDS,
};

static void *copy_probe(tk_context *tk, const void *desc, void *user) {
    probe *copy = user;
    (void)tk;
    *copy = *(const probe *)desc;
    snprintf(copy->copy, sizeof copy->copy, "%s", copy->text ? copy->text : "");
    return copy;
}

static void add_probe(tk_registry *registry, const char *name, probe *target,
                      const tk_register_desc *desc) {
    tk_registration entry = {"probe",       name,         "looks",    "{}",
                             sizeof(probe), probe_fields, copy_probe, target};
    tk_register(registry, &entry, desc);
}

static void *build(tk_registry *registry, const char *kind, const char *json,
                   const char *defaults) {
    return tk_build(registry, kind, quoted(json).text, defaults ? quoted(defaults).text : NULL);
}

TEST(registry_fills_every_type_of_field) {
    tk_registry *registry = tk_registry_create(tk);
    probe got = {0};
    add_probe(registry, "Probe", &got, NULL);
    CHECK(&got ==
          build(registry, "probe",
                "{'type': 'Probe', 'on': true, 'pair': [3, -4], 'large': 5e12, 'seed': 6,"
                "'small': 0.25, 'exact': 0.1, 'maybe': 0, 'text': 'h\\u00e9', 'goal': 'max',"
                "'shape': [1, 2, 3], 'range': {'high': 9},"
                "'data': {'type': 'ArgmaxDataset', 'size': 7}}",
                NULL));
    CHECK(got.flag && got.pair[0] == 3 && got.pair[1] == -4 && got.large == 5000000000000);
    CHECK(got.seed == 6 && got.small == 0.25f && got.exact == 0.1);
    CHECK(got.maybe.set && got.maybe.value == 0 && got.goal == TK_GOAL_MAXIMIZE);
    CHECK(got.shape.rank == 3 && got.shape.dims[2] == 3 && got.range.high == 9);
    CHECK(tk_dataset_size(got.data) == 7);
    CHECK_TEXT(got.copy, "h\xc3\xa9");
}

TEST(registry_lays_the_config_over_the_defaults) {
    tk_registry *registry = tk_registry_create(tk);
    probe got = {0};
    add_probe(registry, "Probe", &got, NULL);
    build(registry, "probe", "{'on': false, 'exact': 2}",
          "{'type': 'Probe', 'flag': true, 'exact': 1, 'large': 3}");
    CHECK(!got.flag && got.exact == 2 && got.large == 3 && !got.maybe.set);
    CHECK(tk_lr(build(registry, "optimizer", "{'type': 'RMSprop'}", "{'type': 'SGD'}")) == 0.01);
}

// Each of the first cases also has every fault that comes after it.
TEST(registry_reports_failures_in_order) {
    static const struct {
        const char *kind;
        const char *json;
        const char *defaults;
        tk_error_code code;
        const char *words;
    } cases[] = {
        {"modle", "'MLP'", "[]", TK_ERR_FORMAT, "the config takes an object"},
        {"modle", "{'x': 1}", "[]", TK_ERR_ARGUMENT, "must contain the key \"type\""},
        {"modle", "{'type': 'PLM', 'x': 1}", "[]", TK_ERR_FORMAT, "the nearest is \"model\""},
        {"model", "{'type': 'PLM', 'x': 1}", "[]", TK_ERR_FORMAT, "defaults must be a JSON object"},
        {"model", "{'type': 'mlp', 'x': 1}", "{}", TK_ERR_ARGUMENT, "the nearest is \"MLP\""},
        {"model", "{'type': 1, 'x': 1}", NULL, TK_ERR_FORMAT, "type takes a name, not 1"},
        {"model", "{'type': 'MLP', 'hiden': 1}", NULL, TK_ERR_FORMAT,
         "tk_build: MLP: hiden is not a valid key; the nearest is \"hidden\""},
        {"model", "{'type': 'MLP'}", NULL, TK_ERR_ARGUMENT, "tk_build: MLP: cannot build"},
        {"model", "{'type': 'Adam'}", NULL, TK_ERR_ARGUMENT, "it is of the kind \"optimizer\""},
        {"section", "{'type': 'Trainer'}", NULL, TK_ERR_FORMAT, "builds nothing of the kind"},
        {"probe", "{'on': 1}", "{'type': 'P'}", TK_ERR_FORMAT, "on takes true or false, not 1"},
        {"probe", "{'on': true, 'flag': true}", "{'type': 'P'}", TK_ERR_FORMAT, "the same as on"},
        {"probe", "{'seed': -1}", "{'type': 'P'}", TK_ERR_FORMAT, "seed must be at least 0"},
        {"probe", "{'large': 1e16}", "{'type': 'P'}", TK_ERR_FORMAT, "large must be at most"},
        {"probe", "{'small': '1'}", "{'type': 'P'}", TK_ERR_FORMAT, "a number, not \"1\""},
        {"probe", "{'text': []}", "{'type': 'P'}", TK_ERR_FORMAT, "takes a text, not a list"},
        {"probe", "{'pair': [1, null]}", "{'type': 'P'}", TK_ERR_FORMAT, "pair.1 takes a whole"},
        {"probe", "{'shape': [1,1,1,1,1,1,1,1,1]}", "{'type': 'P'}", TK_ERR_FORMAT, "at most"},
        {"probe", "{'data': 'ArgmaxDataset', 'range': {'lo': 1}}", "{'type': 'P'}", TK_ERR_FORMAT,
         "range.lo is not a valid key; the nearest is \"low\""},
        {"model", "{'type': 'Sequential', 'layers': ['ReLU', {'type': 'Linear'}]}", NULL,
         TK_ERR_ARGUMENT, "Linear: cannot build layers.1: tk_linear_layer"},
    };
    tk_registry *registry = tk_registry_create(tk);
    probe got;
    add_probe(registry, "P", &got, NULL);
    size_t in_use = tk_memory(tk).in_use;
    for (int i = 0; i < COUNT_OF(cases); i++) {
        CHECK(!build(registry, cases[i].kind, cases[i].json, cases[i].defaults));
        CHECK_ERROR(tk, cases[i].code, cases[i].words);
        CHECK_THAT(tk_memory(tk).in_use == in_use, "%s leaks", cases[i].json);
    }
}

static int count_entries(const tk_registry *registry) {
    int count = 0;
    while (tk_registry_entry(registry, count))
        count++;
    return count;
}

TEST(registry_has_aliases_scopes_and_force) {
    tk_registry *registry = tk_registry_create(tk);
    int built_in = count_entries(registry);
    probe probes[4];
    add_probe(registry, "A|B", &probes[0], NULL);
    add_probe(registry, "C|B", &probes[1], NULL);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the probe \"B\" is registered already");
    add_probe(registry, "B", &probes[1], &(tk_register_desc){.force = true});
    add_probe(registry, "A", &probes[2], &(tk_register_desc){.scope = "mine"});
    CHECK(build(registry, "probe", "{'type': 'A'}", NULL) == &probes[0]);
    CHECK(build(registry, "probe", "{'type': 'B'}", NULL) == &probes[1]);
    CHECK(build(registry, "probe", "{'type': 'mine.A'}", NULL) == &probes[2]);
    CHECK(build(registry, "probe", "{'type': 'mine.B'}", NULL) == &probes[1]);
    CHECK(build(registry, "probe", "{'type': 'other.A'}", NULL) == &probes[0]);
    add_probe(registry, "A", &probes[3], &(tk_register_desc){.force = true});
    CHECK(build(registry, "probe", "{'type': 'A'}", NULL) == &probes[3]);
    CHECK(count_entries(registry) == built_in + 3);
    CHECK(count_entries(tk_registry_create(tk)) == built_in);
    add_probe(registry, "a.b", &probes[0], NULL);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "hold dots");
    tk_register(registry, &(tk_registration){"k", "N", "", "", 4, probe_fields, copy_probe, 0},
                NULL);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "\"pair\" does not fit");
}

TEST(registry_prints_its_entries_and_their_keys) {
    tk_registry *registry = tk_registry_create(tk);
    add_probe(registry, "Probe", NULL, &(tk_register_desc){.scope = "mine"});
    tk_print_registry(registry, "mine.Probe");
    CHECK(strstr(printed(), "mine.Probe (probe): looks\n  flag true|false ") == printed());
    CHECK(strstr(printed(), "a switch; also called on\n  pair [N ...] "));
    CHECK(strstr(printed(), "  data {dataset} ") && strstr(printed(), "  range.low N "));
    tk_print_registry(registry, NULL);
    CHECK(strstr(printed(), "\noptimizers:\n  SGD ") &&
          strstr(printed(), "probes:\n  mine.Probe "));
    tk_print_registry(registry, "AdamV2");
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the nearest is \"Adam");
}

TEST(registry_builds_lists_of_layers_and_parts_of_datasets) {
    tk_registry *registry = tk_registry_create(tk);
    tk_module *model = build(registry, "model",
                             "{'type': 'Sequential', 'layers': ["
                             "{'type': 'Conv2d', 'inputs': 1, 'outputs': 2}, 'ReLU', 'MaxPool2d',"
                             "'Flatten', {'type': 'MLP', 'inputs': 8, 'outputs': 3}]}",
                             NULL);
    CHECK(tk_parameter_count(model) == 2 * 9 + 2 + 8 * 3 + 3);
    CHECK(has_shape(tk, tk_forward(model, tk_full(tk, TK_SHAPE(5, 1, 6, 6), 1)), TK_SHAPE(5, 3)));
    const char *whole = "{'type': 'Split', 'dataset': 'ArgmaxDataset', 'eval_fraction': 0.2}";
    CHECK(tk_dataset_size(build(registry, "dataset", whole, NULL)) == 80);
    CHECK(tk_dataset_size(build(registry, "dataset", whole, "{'part': 'eval'}")) == 20);
    const char *subset = "{'type': 'Subset', 'dataset': 'ArgmaxDataset'}";
    CHECK(tk_dataset_size(build(registry, "dataset", subset, "{'size': 7}")) == 7);
    CHECK(tk_dataset_size(build(registry, "dataset", subset, "{'size': 700}")) == 100);
}
