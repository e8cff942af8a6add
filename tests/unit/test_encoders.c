// BERT and its kin, their use on strings, and tables of texts. tests/interop judges the numbers.
#include "check.h"

#define TINY                                                                                       \
    "vocab_size=256,max_position_embeddings=12,num_hidden_layers=1,num_attention_heads=2,hidden_"  \
    "size=8,intermediate_size=8,initializer_range=0.5"

// With the byte tokenizer.
static tk_pretrained tiny(tk_context *tk, const char *family, tk_head head, int labels) {
    tk_pretrained_desc desc = {
        .head = head, .labels = labels, .config_overrides = TINY, .from_scratch = true};
    tk_pretrained made = tk_from_pretrained(tk, family, &desc);
    made.tokenizer = tk_byte_tokenizer(tk);
    return made;
}

static tk_dataset *table_of(tk_context *tk, const char *text, tk_tokenized_dataset_desc desc) {
    desc.source = TK_MEMORY(text, strlen(text));
    desc.tokenizer = tk_byte_tokenizer(tk);
    return tk_tokenized_dataset(tk, &desc);
}

static tk_batch first_batch(tk_context *tk, tk_loader_desc desc) {
    tk_batch batch = {0};
    tk_next_batch(tk_loader_create(tk, &desc), &batch);
    return batch;
}

static double evaluated(tk_context *tk, tk_module *model, tk_loader_desc data, const char *name) {
    tk_trainer *trainer = tk_trainer_create(tk, &(tk_trainer_desc){.model = model, .eval = data});
    tk_evaluate(trainer);
    return tk_latest(trainer, name);
}

TEST(token_accuracy_reads_the_last_axis_also_of_square_logits) {
    tk_module *model = tiny(tk, "bert", TK_HEAD_TOKEN_CLASSIFICATION, 4).model;
    for (int length = 4; length <= 5; length++) {
        int32_t ids[15] = {9, 80, 7, 60, 5, 40, 3, 20, 11, 100, 13, 140, 15, 160, 17};
        int32_t labels[15];
        tk_tensor logits = tk_forward(model, tk_from_ints(tk, ids, TK_SHAPE(3, length)));
        const int32_t *best = tk_ints(tk, tk_argmax(tk, logits, 2));
        if (!CHECK(best))
            return;
        memcpy(labels, best, 3 * (size_t)length * sizeof *labels);
        labels[0] = -100;
        labels[1] = (labels[1] + 1) % 4;
        tk_array_dataset_desc arrays = {3,
                                        {{NULL, ids, TK_DTYPE_I32, TK_SHAPE(length), 0},
                                         {NULL, labels, TK_DTYPE_I32, TK_SHAPE(length), 0}}};
        tk_loader_desc data = {.dataset = tk_array_dataset(tk, &arrays), .batch_size = 2};
        for (int padded = 0; padded < 2; padded++) {
            data.pad_on_batch_axis = padded;
            CHECK_NEAR(evaluated(tk, model, data, "eval/accuracy"), 1 - 1.0 / (3 * length - 1),
                       1e-9);
        }
    }
    tk_batch batch = {1, {INTS(tk, TK_SHAPE(1, 3), 0, 1, 0)}, {"target"}};
    tk_batch outputs = {1, {FLOATS(tk, TK_SHAPE(1, 3, 2), 1, 0, 0, 1, 0, 1)}, {"output"}};
    tk_metric *accuracy = tk_accuracy(tk);
    tk_metric_update(accuracy, &batch, &outputs);
    CHECK_NEAR(tk_metric_value(accuracy, NULL), 2 / 3.0, 1e-12);
}

TEST(encoders_refuse_inputs_that_do_not_fit) {
    int32_t ids[11] = {0};
    tk_module *model = tiny(tk, "roberta", TK_HEAD_QUESTION_ANSWERING, 0).model;
    CHECK(has_shape(tk, tk_forward(model, tk_from_ints(tk, ids, TK_SHAPE(1, 10))),
                    TK_SHAPE(1, 10, 2)));
    tk_forward(model, tk_from_ints(tk, ids, TK_SHAPE(1, 11)));
    CHECK_ERROR(tk, TK_ERR_SHAPE, "has 11 tokens, but the model takes at most 10");
    tk_forward(model, tk_from_ints(tk, ids, TK_SHAPE(4)));
    CHECK_ERROR(tk, TK_ERR_SHAPE, "ids [batch, length]");
    tk_batch batch = {
        2,
        {tk_from_ints(tk, ids, TK_SHAPE(2, 3)), tk_from_ints(tk, ids, TK_SHAPE(1, 3))},
        {"input", "token_type_ids"}};
    tk_batch outputs;
    tk_forward_batch(model, &batch, &outputs);
    CHECK_ERROR(tk, TK_ERR_SHAPE, "token_type_ids");
    tk_dataset *labelled = table_of(tk, "text,label\nab,1\n", (tk_tokenized_dataset_desc){0});
    evaluated(tk, model, (tk_loader_desc){.dataset = labelled}, "eval/loss");
    CHECK_ERROR(tk, TK_ERR_SHAPE, "the first and the last token of each answer");
    model = tiny(tk, "bert", TK_HEAD_SEQUENCE_CLASSIFICATION, tk_class_count(labelled)).model;
    evaluated(tk, model, (tk_loader_desc){.dataset = labelled}, "eval/loss");
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "a classifier needs at least two classes");
    tk_forward(tiny(tk, "bert", TK_HEAD_MULTIPLE_CHOICE, 0).model, batch.tensors[0]);
    CHECK_ERROR(tk, TK_ERR_SHAPE, "ids [batch, choices, length]");

    tk_pretrained_desc desc = {.config_overrides = TINY ",is_decoder=true", .from_scratch = true};
    tk_from_pretrained(tk, "bert", &desc);
    CHECK(strstr(tk_error(tk), "is_decoder"));
    tk_clear_error(tk);
    desc.config_overrides = TINY ",pad_token_id=11";
    tk_from_pretrained(tk, "roberta", &desc);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "max_position_embeddings");
}

static const char *const texts[] = {"abc", "a", "a text that is far too long", "\xff\xc3", "hello"};

TEST(a_texts_class_does_not_depend_on_its_batch_or_the_mode) {
    tk_pretrained classifier = tiny(tk, "roberta", TK_HEAD_SEQUENCE_CLASSIFICATION, 3);
    const char *names[] = {"no", "maybe", "yes"};
    tk_set_label_names(classifier.model, (tk_texts){3, names});
    tk_set_training(classifier.model, true);
    const tk_classification *all =
        tk_classify(classifier, texts, 5, &(tk_inference_desc){.batch_size = 3});
    tk_set_label_names(classifier.model, (tk_texts){0, NULL});
    for (int i = 0; CHECK(all) && i < 5; i++) {
        const tk_classification *one = tk_classify(classifier, &texts[i], 1, NULL);
        CHECK(one->index == all[i].index && one->classes == 3);
        CHECK(strcmp(all[i].label, names[one->index]) == 0 &&
              strncmp(one->label, "LABEL_", 6) == 0);
        CHECK_NEAR(one->probability, all[i].probabilities[one->index], 1e-5);
        CHECK_NEAR(one->probabilities[0] + one->probabilities[1] + one->probabilities[2], 1, 1e-5);
    }
    CHECK(tk_is_training(classifier.model) && tk_set_grad_enabled(tk, true));
}

TEST(a_model_that_learnt_numbers_gives_them_after_saving_too) {
    tk_pretrained scorer = tiny(tk, "bert", TK_HEAD_SEQUENCE_CLASSIFICATION, 1);
    double logit = tk_item(tk, tk_forward(scorer.model, INTS(tk, TK_SHAPE(1, 1), 'a')));
    tk_dataset *scores =
        table_of(tk, "text,label\na,2.5\n", (tk_tokenized_dataset_desc){.regression = true});
    CHECK_NEAR(evaluated(tk, scorer.model, (tk_loader_desc){.dataset = scores}, "eval/loss"),
               (logit - 2.5) * (logit - 2.5), 1e-4);
    tk_save_model(scorer.model, scratch_path("scorer"));
    scorer.model = tk_from_pretrained(tk, scratch_path("scorer"), NULL).model;
    const tk_classification *result = tk_classify(scorer, &texts[1], 1, NULL);
    if (CHECK(result))
        CHECK_NEAR(result->probability, logit, 1e-5);
}

TEST(an_embedding_is_the_mean_of_the_states) {
    tk_pretrained embedder = tiny(tk, "bert", TK_HEAD_NONE, 0);
    tk_tensor embeddings = tk_embed_texts(embedder, texts, 5, NULL);
    tk_tensor states = tk_forward(embedder.model, INTS(tk, TK_SHAPE(1, 3), 'a', 'b', 'c'));
    const float *mean = tk_floats(tk, tk_mean(tk, states, &(tk_reduce_desc){.axes = TK_AXES(1)}));
    for (int i = 0; CHECK(has_shape(tk, embeddings, TK_SHAPE(5, 8))) && i < 8; i++)
        CHECK_NEAR(tk_floats(tk, embeddings)[i], mean[i], 1e-5);
}

TEST(inference_refuses_what_it_cannot_do) {
    tk_pretrained embedder = tiny(tk, "bert", TK_HEAD_NONE, 0);
    CHECK(!tk_classify(embedder, texts, 1, NULL));
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "with TK_HEAD_SEQUENCE_CLASSIFICATION");
    tk_embed_texts((tk_pretrained){tk_flatten_layer(tk), embedder.tokenizer}, texts, 1, NULL);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "must come from tk_from_pretrained");
    tk_embed_texts((tk_pretrained){embedder.model, NULL}, texts, 1, NULL);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the tokenizer");
    tk_embed_texts(embedder, texts, 0, NULL);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the count");
    tk_embed_texts(embedder, (const char *[]){"a", NULL}, 2, NULL);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "(in text 1)");
    tk_embed_texts(embedder, (const char *[]){""}, 1, NULL);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the text has no tokens");
}

TEST(a_table_of_texts_pads_itself_and_sorts_its_classes) {
    tk_dataset *train = table_of(tk, "Label,review\n10,abcd\nNone,NA\n9,c\n",
                                 (tk_tokenized_dataset_desc){.max_length = 3});
    tk_batch batch = first_batch(tk, (tk_loader_desc){.dataset = train});
    CHECK_VALUES(tk, tk_get(tk, &batch, "input"), 0, 'a', 'b', 'c', 'N', 'A', 0, 'c', 0, 0);
    CHECK_VALUES(tk, tk_get(tk, &batch, "attention_mask"), 0, 1, 1, 1, 1, 1, 0, 1, 0, 0);
    CHECK_VALUES(tk, tk_get(tk, &batch, "target"), 0, 1, 2, 0);
    CHECK(tk_class_count(train) == 3 && strcmp(tk_class_name(train, 2), "None") == 0);

    tk_dataset *test = table_of(
        tk, "{\"id\": 1, \"text\": \"a\", \"label\": 10}\n{\"text\": \"bc\", \"label\": \"None\"}",
        (tk_tokenized_dataset_desc){.classes_of = train});
    batch = first_batch(tk, (tk_loader_desc){.dataset = test, .padding = {{"input"}, {7}}});
    CHECK_VALUES(tk, tk_get(tk, &batch, "input"), 0, 'a', 7, 'b', 'c');
    CHECK_VALUES(tk, tk_get(tk, &batch, "target"), 0, 1, 2);
}

TEST(a_table_of_texts_says_what_is_wrong_and_where) {
    tk_tokenized_dataset_desc plain = {0};
    table_of(tk, "a,b,label\nx,y,1\n", plain);
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "has the texts; it has a, b");
    table_of(tk, "text,label\nx,1\ny,\n", plain);
    CHECK_ERROR(tk, TK_ERR_FORMAT, "line 3)");
    table_of(tk, "text,label\nx,1\n", (tk_tokenized_dataset_desc){.label_column = "stars"});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "no column \"stars\"");
    table_of(tk, "text,label\nx,1\n", (tk_tokenized_dataset_desc){.text_column = "label"});
    CHECK_ERROR(tk, TK_ERR_ARGUMENT, "the same column");
    plain.classes_of = table_of(tk, "text,label\nx,1\n", plain);
    table_of(tk, "text,label\nx,2\n", plain);
    CHECK_ERROR(tk, TK_ERR_FORMAT, "the label \"2\" is not among the classes");
}

static void use_on_texts(tk_context *tk, tk_pretrained classifier, tk_pretrained embedder) {
    tk_tokenized_dataset_desc pairs = {.pair_column = "b"};
    tk_dataset *table = table_of(tk, "a,b,label\nx,yz,yes\nxy,zz,no\n", pairs);
    first_batch(tk, (tk_loader_desc){.dataset = table, .group_by_length = true});
    tk_classify(classifier, texts, 2, &(tk_inference_desc){.pairs = texts + 1});
    tk_embed_texts(embedder, texts, 2, NULL);
}

// The pool hides a request that repeats an earlier one, so each try has a context of its own.
TEST(texts_survive_each_failed_allocation) {
    bool has_failed = true;
    for (int64_t allowed = 1; has_failed; allowed++) {
        counted_heap heap = {0};
        tk_context *own =
            tk_create(&(tk_context_desc){.threads = 1, .allocator = counting_allocator(&heap)});
        heap.fail_from = heap.requests + allowed;
        tk_pretrained classifier = tiny(own, "roberta", TK_HEAD_SEQUENCE_CLASSIFICATION, 2);
        use_on_texts(own, classifier, tiny(own, "bert", TK_HEAD_NONE, 0));
        has_failed = tk_failed(own);
        if (has_failed && !CHECK_ERROR(own, TK_ERR_MEMORY, ""))
            has_failed = false;
        tk_destroy(own);
        CHECK(heap.live_bytes == 0);
    }
}
