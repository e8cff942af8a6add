// Whole runs from configs, and overrides.
#define _XOPEN_SOURCE 700
#include "files.h"
#include "quoted_json.h"
#include "tiny_run.h"

static const char small_run[] =
    "{'model': {'type': 'MLP', 'inputs': 3, 'hidden': [4], 'outputs': 3},\n"
    " 'train': {'dataset': {'type': 'ArgmaxDataset', 'classes': 3, 'size': 24}},\n"
    " 'eval': {'dataset': {'type': 'ArgmaxDataset', 'classes': 3, 'size': 12}},\n"
    " 'batch_size': 2, 'progress': 'none', 'randomSeed': 5}";

static tk_config *config_of(tk_context *tk, const char *text) {
    quoted_json json = quoted(text);
    return tk_read_config(tk, TK_MEMORY(json.text, strlen(json.text)));
}

static tk_trainer *small_trainer(tk_context *tk, const char *overrides) {
    tk_config *config = config_of(tk, small_run);
    tk_registry *registry = tk_registry_create(tk);
    tk_override(config, quoted(overrides).text);
    tk_trainer *trainer = tk_build_trainer(registry, config);
    tk_release(config);
    tk_release(registry);
    return trainer;
}

static tk_tensor weight_of(tk_trainer *trainer, const char *name) {
    return trainer ? tk_weight(tk_trainer_state(trainer)->model, name) : TK_NO_TENSOR;
}

TEST(config_of_the_reference_test_reaches_its_goals) {
    const char *path = "examples/configs/argmax.json";
    if (read_file(path).size == 0) {
        skip_test("it needs the project's root as the working folder");
        return;
    }
    tk_trainer *trainer =
        tk_build_trainer(tk_registry_create(tk), tk_read_config(tk, TK_FILE(path)));
    tk_fit(trainer);
    CHECK(tk_latest(trainer, "eval/accuracy") > 0.7 && tk_latest(trainer, "eval/loss") < 0.3);
}

TEST(config_gives_the_weights_of_the_same_run_in_c) {
    tk_context *other = tk_create(&(tk_context_desc){.seed = 6, .threads = 1});
    tk_module *model = tk_mlp(other, &(tk_mlp_desc){.inputs = 3, .hidden = {5, 2}, .outputs = 3});
    tk_dataset *data = tk_argmax_dataset(other, &(tk_argmax_desc){.size = 24, .classes = 3});
    tk_fit(
        tk_trainer_create(other, &(tk_trainer_desc){
                                     .model = model,
                                     .train = {.dataset = data, .batch_size = 2, .shuffle = true},
                                     .optimizer = tk_adam(other, &(tk_adam_desc){.lr = 0.5}),
                                     .duration = "2ep",
                                     .progress = TK_PROGRESS_NONE,
                                 }));
    tk_trainer *trainer = small_trainer(tk, "seed=6, model.hidden=[5 9],model.hidden.1=2,threads=3,"
                                            "optimizer=Adam,optimizer.lr = 0.5,duration=2,"
                                            "train.shuffle=Y,microbatch_size=auto,eval=null");
    tk_fit(trainer);
    const float *ours = tk_floats(tk, weight_of(trainer, "0.weight"));
    const float *theirs = tk_floats(other, tk_weight(model, "0.weight"));
    for (int i = 0; ours && i < 15; i++)
        CHECK(ours[i] == theirs[i]);
    CHECK(tk_threads(tk) == THREADS_FOR(3));
    tk_destroy(other);
}

static void note_batch_size(tk_state *state, tk_event event, void *user) {
    int64_t *sizes = user;
    if (event == TK_EVENT_BATCH_START || event == TK_EVENT_EVAL_BATCH_START)
        sizes[event == TK_EVENT_EVAL_BATCH_START] =
            tk_shape_of(state->tk, tk_get(state->tk, &state->batch, "input")).dims[0];
}

TEST(config_lays_train_cfg_and_eval_cfg_over_shared_options) {
    static const struct {
        const char *overrides;
        int64_t sizes[2];
    } cases[] = {
        {"deviceIterations=2,Training.gradientAccumulation=3", {12, 4}},
        {"deviceIterations=2,train_cfg.deviceIterations=4,eval_cfg.batch_size=3", {8, 6}},
        {"replicationFactor=3,accumulation_steps=2,executionStrategy=ShardedExecution", {12, 2}},
        {"Training.gradientAccumulation=3,train_cfg.Training={}", {2, 2}},
        {"train.batch_size=6,eval_cfg={'replicationFactor': 4, 'deviceIterations': 3}", {6, 6}},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        int64_t sizes[2] = {0};
        tk_trainer *trainer = small_trainer(tk, cases[i].overrides);
        add_hook(tk, trainer, note_batch_size, sizes);
        tk_fit(trainer);
        CHECK_THAT(memcmp(sizes, cases[i].sizes, sizeof sizes) == 0, "%s", cases[i].overrides);
        tk_release(trainer);
    }
    CHECK_TEXT(printed(), "");
    small_trainer(tk, "partialsType=half,eval_cfg.partialsType=float,"
                      "train_cfg.availableMemoryProportion=[0.3, 0.2]");
    CHECK_TEXT(printed(),
               "options that have no effect on a CPU: partialsType, availableMemoryProportion\n");
}

TEST(config_takes_split_edges_as_a_text_or_as_a_list) {
    static const char *const cases[][2] = {
        {"split_edges=2", NULL},
        {"split_edges=[1 2],pipeline_stages=3", NULL},
        {"train_cfg.split_edges=[{'layer_to_call': 3, 'ipu_id': 1, 'user_id': 'a'}]", NULL},
        {"split_edges=[{'layer_to_call': '3', 'ipu_id': 1}]", "matches: 3"},
        {"split_edges=[{'layer_to_call': 99, 'ipu_id': 1}, 'nose']", "matches: #99, nose"},
        {"split_edges=[{'layer_to_call': 3, 'ipu_id': 1}, {'layer_to_call': '2', 'ipu_id': 2}]",
         "The same layer is referenced"},
        {"split_edges=[{'layer_to_call': '2', 'ipu_id': 1}],pipeline_stages=3", "makes 2"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        tk_trainer *trainer = small_trainer(tk, cases[i][0]);
        CHECK_THAT(cases[i][1] ? strstr(tk_error(tk), cases[i][1]) != NULL : trainer != NULL,
                   "%s: %s", cases[i][0], tk_error(tk));
        tk_clear_error(tk);
    }
}

TEST(config_says_when_replicas_take_turns) {
    small_trainer(tk, "replication_factor=2,accumulation_steps=3,progress=plain");
    CHECK_TEXT(printed(), "the 2 replicas take turns, which makes 6 gradient accumulation steps\n");
}

TEST(config_builds_optimizers_with_groups_and_evaluators) {
    tk_trainer *start = small_trainer(tk, "");
    tk_trainer *trainer = small_trainer(
        tk, "optimizers=[{'type': 'SGD', 'names': '0'}, {'type': 'Adam', 'names': ['2.weight', "
            "'2.bias'], 'groups': [{'names': '2.bias', 'lr_scale': 0}]}],"
            "evaluators.0={'name': 'more', 'data': {'dataset': {'type': 'ArgmaxDataset', "
            "'classes': 3}}},callbacks.0.type=ThresholdStopper,callbacks.0.threshold=9,duration=5");
    tk_fit(trainer);
    CHECK(tk_latest(trainer, "more/accuracy") > 0 && tk_latest(trainer, "epoch") == 1);
    CHECK(trainer && tk_trainer_state(trainer)->optimizer_count == 2);
    CHECK(same_bits(tk, weight_of(trainer, "2.bias"), weight_of(start, "2.bias")));
    CHECK(!same_bits(tk, weight_of(trainer, "2.weight"), weight_of(start, "2.weight")));
    CHECK(!same_bits(tk, weight_of(trainer, "0.bias"), weight_of(start, "0.bias")));
}

static void note_hyperparameter(tk_state *state, const tk_record *record, void *user) {
    char line[200];
    (void)state;
    snprintf(line, sizeof line, "%s=%s/%g;", record->name, record->text ? record->text : "",
             record->value);
    if (record->kind == TK_RECORD_HYPERPARAMETER)
        append(user, 2000, line);
}

TEST(config_is_logged_with_its_overrides_and_without_secrets) {
    char log[2000] = "";
    tk_config *config = config_of(tk, small_run);
    tk_override(config, "model.hidden=[7],input_mapping=\"a=b,c=d\",output_mapping=e=s://me:pw@x");
    tk_override_key(config, "run_name", "[a, \"b\"]");
    tk_trainer *trainer = tk_build_trainer(tk_registry_create(tk), config);
    tk_release(config);
    tk_add_callback(trainer, tk_callback_create(tk, &(tk_callback_desc){
                                                        .on_record = note_hyperparameter,
                                                        .user = log,
                                                    }));
    tk_fit(trainer);
    CHECK(strstr(log, "config/model.type=MLP/0;config/model.inputs=/3;config/model.hidden.0=/7;"));
    CHECK(strstr(log, "config/input_mapping=a=b,c=d/0;config/output_mapping=(hidden)/0;"));
    CHECK(strstr(log, "config/run_name=[a, \"b\"]/0;"));
    tk_release(trainer);
}

TEST(config_names_what_is_wrong_with_an_override_and_leaks_nothing) {
    static const char *const cases[][2] = {
        {"train.dataset.sise=1",
         "ArgmaxDataset: train.dataset.sise is not a valid key; the nearest "
         "is \"size\" (in an override)"},
        {"trian.shuffle=1", "the nearest is \"train\""},
        {"model.type=MPL", "model.type is \"MPL\", which is not a registered"},
        {"model.activation=gleu", "not \"gleu\"; the nearest is \""},
        {"model.hidden=[4 x]", "model.hidden.1 takes a whole number, not \"x\""},
        {"model.hidden.2=1", "model.hidden is a list, and takes an index from 0 to 1"},
        {"batch_size.x=1", "batch_size is a single value"},
        {"train.shuffle=maybe", "train.shuffle takes true or false"},
        {"microbatch_size=big", "takes a whole number or auto"},
        {"duration", "\"duration\" is not of the form key=value"},
        {"a..b=1", "\"a..b\" is not a key"},
        {"eval={'a': }", "bad JSON at line 1, column 7"},
        {"duration=soon", "\"soon\""},
        {"replicationFactor=0", "replicationFactor must be at least 1"},
        {"split_edges=[{'ipu_id': 1}]", "split_edges.0 needs \"layer_to_call\" and \"ipu_id\""},
        {"split_edges=[{'layer': 1}]", "split_edges.0.layer is not a valid key"},
        {"executionStrategy=Fast", "must be one of SameAsIpu|ShardedExecution"},
        {"availableMemoryProportion=[2]", "must be at most 1"},
        {"optimizers=[SGD Adam]", "optimizers.0 needs \"names\""},
        {"optimizer=SGD,optimizer.groups.0.names=head", "cannot build optimizer.groups.0"},
        {"callbacks=[EarlyStopper],metrics=[Accuracy],evaluators.0.name=x", "evaluators.0"},
    };
    tk_registry *registry = tk_registry_create(tk);
    tk_release(small_trainer(tk, "")); // the context keeps some memory from its first tensors
    size_t in_use = tk_memory(tk).in_use;
    for (int i = 0; i < COUNT_OF(cases); i++) {
        tk_config *config = config_of(tk, small_run);
        tk_override(config, quoted(cases[i][0]).text);
        CHECK(!tk_build_trainer(registry, config));
        CHECK_THAT(strstr(tk_error(tk), cases[i][1]) && tk_override_failed(config), "%s: %s",
                   cases[i][0], tk_error(tk));
        tk_clear_error(tk);
        tk_release(config);
        CHECK_THAT(tk_memory(tk).in_use == in_use, "%s leaks", cases[i][0]);
    }
}

TEST(config_names_the_file_and_the_line) {
    static const char *const cases[][2] = {
        {"{\r\n  '\xc3\xa9': 1,}", "c.json\" has bad JSON at line 2, column 10: expected a key"},
        {"{\r\r// why\r}", "line 3, column 1: expected a key and a colon; JSON has no comments"},
        {"{'a': {'b': 1,\n'b': 2}}", "has the key a.b twice, at lines 1 and 2"},
        {"{\n'a': '\xe9'}", "is not UTF-8 at line 2"},
        {"\xef\xbb\xbf", "is empty"},
        {"[]", "must hold a JSON object"},
        {"{}", "the config must contain the key \"model\""},
        {"{'model':\n{'type': 'GPT',\n'width': 1.5}}", "not 1.5 (\""},
        {"{'model':\n{'type': 'GPT',\n'width': 1.5}}", "c.json\", line 3)"},
    };
    tk_registry *registry = tk_registry_create(tk);
    for (int i = 0; i < COUNT_OF(cases); i++) {
        quoted_json json = quoted(cases[i][0]);
        const char *path = write_file("c.json", json.text, strlen(json.text));
        tk_config *config = tk_read_config(tk, TK_FILE(path));
        tk_override(config, "seed=1");
        CHECK(!tk_build_trainer(registry, config) && !tk_override_failed(config));
        CHECK_ERROR(tk, TK_ERR_FORMAT, cases[i][1]);
    }
}

TEST(config_may_have_a_byte_order_mark_or_be_utf16) {
    quoted_json ascii = quoted("@{'model': 'SimpleModel',\r\n'run_name': '@@@'}");
    const unsigned others[] = {0xfeff, 0xe9, 0xd83d, 0xde00};
    tk_registry *registry = tk_registry_create(tk);
    for (int form = 0; form < 4; form++) {
        unsigned char bytes[200];
        size_t size = 0;
        const unsigned *other = others;
        for (const char *at = ascii.text; *at; at++, size += 2) {
            unsigned unit = *at == '@' ? *other++ : (unsigned)*at;
            bytes[size + form % 2] = (unsigned char)unit;
            bytes[size + 1 - form % 2] = (unsigned char)(unit >> 8);
        }
        size_t skipped = form < 2 ? 0 : 2;
        tk_trainer *trainer = tk_build_trainer(
            registry, tk_read_config(tk, TK_MEMORY(bytes + skipped, size - skipped)));
        CHECK(trainer && !strcmp(tk_trainer_state(trainer)->run_name, "\xc3\xa9\xf0\x9f\x98\x80"));
    }
    CHECK(tk_build_trainer(registry, config_of(tk, "\xef\xbb\xbf{'model': 'SimpleModel'}")));
}

TEST(config_with_damaged_bytes_builds_or_fails_cleanly) {
    tk_registry *registry = tk_registry_create(tk);
    for (uint64_t seed = 0; seed < 500; seed++) {
        quoted_json json = quoted(small_run);
        size_t size = strlen(json.text);
        unsigned char *bytes = exact_copy(json.text, size);
        flip_bytes(bytes, size, seed);
        tk_config *config = tk_read_config(tk, TK_MEMORY(bytes, size));
        tk_trainer *trainer = tk_build_trainer(registry, config);
        CHECK(!trainer == tk_failed(tk));
        tk_clear_error(tk);
        tk_release(trainer);
        tk_release(config);
        free(bytes);
    }
}

TEST(config_sets_the_memory_limit_and_survives_any_refusal) {
    bool is_built = false;
    for (int64_t refused = 2; !is_built && CHECK(refused < 1000); refused++) {
        counted_heap heap = {.fail_from = refused};
        tk_context *starved =
            tk_create(&(tk_context_desc){.threads = 1, .allocator = counting_allocator(&heap)});
        is_built = small_trainer(starved, "optimizer=Adam,optimizer.groups=[{'names': '0'}],"
                                          "metrics=[MAE],callbacks=[EarlyStopper]");
        if (!is_built)
            CHECK_ERROR(starved, TK_ERR_MEMORY, "out of memory");
        tk_destroy(starved);
        CHECK(heap.live_bytes == 0);
    }
    CHECK(!small_trainer(tk, "memory_limit=1e6,model.hidden=[100000]"));
    CHECK_ERROR(tk, TK_ERR_MEMORY, "the memory limit of 1000000");
}
