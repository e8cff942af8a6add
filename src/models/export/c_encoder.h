// A fitted encoder as C source: from a row's cells to the inputs, and from the outputs to the
// label. The generated functions mirror those of data/features/encoder.h.
#pragma once

#include "data/features/encoder.h"
#include "models/export/c_text.h"

// In the order of tk__feature_kind. Each returns whether the cell is missing.
static const char *const tk__c_cell_encoders[] = {
    "// A missing number counts as the mean.\n"
    "static int encode_number(float *input, double number, double mean, double deviation) {\n"
    "    if (!isfinite(number))\n"
    "        return 1;\n"
    "    *input = (float)((number - mean) / deviation);\n"
    "    return 0;\n"
    "}\n\n",

    "// One input for each category. An unknown one leaves them all zero.\n"
    "static int encode_category(float *input, const char *text, const char *const *categories,\n"
    "                           int count) {\n"
    "    if (!text || !*text)\n"
    "        return 1;\n"
    "    for (int i = 0; i < count; i++)\n"
    "        input[i] = strcmp(text, categories[i]) == 0 ? 1.0f : 0.0f;\n"
    "    return 0;\n"
    "}\n\n",

    "static int is_word_byte(unsigned byte) {\n"
    "    return byte >= 0x80 || byte - '0' < 10 || (byte | 32) - 'a' < 26;\n"
    "}\n\n"
    "// Counts the words by their hashes, blind to ASCII case, and scales the counts.\n"
    "static int encode_words(float *input, const char *text, unsigned buckets) {\n"
    "    if (!text || !*text)\n"
    "        return 1;\n"
    "    float squares = 0;\n"
    "    for (const unsigned char *at = (const unsigned char *)text; *at;) {\n"
    "        if (!is_word_byte(*at)) {\n"
    "            at++;\n"
    "            continue;\n"
    "        }\n"
    "        uint64_t hash = 0;\n"
    "        for (; is_word_byte(*at); at++) {\n"
    "            hash += ((*at < 0x80 ? *at | 32u : *at) + 1) * UINT64_C(0x9e3779b97f4a7c15);\n"
    "            hash = (hash ^ hash >> 30) * UINT64_C(0xbf58476d1ce4e5b9);\n"
    "            hash = (hash ^ hash >> 27) * UINT64_C(0x94d049bb133111eb);\n"
    "            hash ^= hash >> 31;\n"
    "        }\n"
    "        squares += 2 * input[hash % buckets] + 1;\n"
    "        input[hash % buckets] += 1;\n"
    "    }\n"
    "    float scale = squares > 0 ? 0.25f / sqrtf(squares) : 0;\n"
    "    for (unsigned i = 0; i < buckets; i++)\n"
    "        input[i] *= scale;\n"
    "    return 0;\n"
    "}\n\n",
};

typedef struct tk__c_column {
    const tk__feature *feature;
    char name[TK__C_NAME_SIZE + 16]; // of its constant, after NAME_COLUMN_
} tk__c_column;

// Lists the columns that give inputs, and returns their number. Where a name is taken, or has no
// letter or digit, "n" and the column's place set it apart: all other names are in capitals.
TK__PRIVATE int tk__name_c_columns(const tk_encoder *encoder, tk__c_column *columns) {
    int count = 0;
    for (int i = 1; i < encoder->count; i++) {
        const tk__feature *feature = &encoder->features[i];
        if (!tk__is_feature_used(feature))
            continue;
        tk__text name = tk__c_capitals(tk__c_identifier(feature->name, strlen(feature->name)).text);
        bool is_taken = !name.text[0];
        for (int earlier = 0; earlier < count && !is_taken; earlier++)
            is_taken = strcmp(columns[earlier].name, name.text) == 0;
        if (is_taken)
            tk__append(&name, "%sn%d", name.text[0] ? "_" : "", count);
        columns[count].feature = feature;
        memcpy(columns[count++].name, name.text, strlen(name.text) + 1);
    }
    return count;
}

TK__PRIVATE void tk__declare_c_encoder(tk__c_text *header, const tk__c_column *columns, int count) {
    tk__c_add(header, "// The places of the cells in a row.\nenum {\n");
    for (int i = 0; i < count; i++) {
        tk__c_print(header, "    $_COLUMN_%s, // the %s of ", columns[i].name,
                    columns[i].feature->kind == TK__FEATURE_NUMBER ? "number" : "text");
        tk__c_add_string(header, columns[i].feature->name);
        tk__c_add(header, "\n");
    }
    tk__c_add(header, "    $_COLUMNS\n"
                      "};\n\n"
                      "typedef struct @_cell {\n"
                      "    double number;    // NAN if it is missing\n"
                      "    const char *text; // UTF-8; NULL or empty if it is missing\n"
                      "} @_cell;\n\n"
                      "// Turns a row of $_COLUMNS cells into $_INPUT_SIZE inputs.\n"
                      "void @_encode(const @_cell *row, float *input);\n\n");
}

TK__PRIVATE void tk__call_c_cell_encoder(tk__c_text *source, const tk__c_column *column, int index,
                                         int first_input) {
    static const char *const kinds[] = {"number", "category", "words"};
    const tk__feature *feature = column->feature;
    tk__c_print(source, "    %sencode_%s(input + %d, row[$_COLUMN_%s].",
                feature->has_indicator ? "if (" : "", kinds[feature->kind], first_input,
                column->name);
    if (feature->kind == TK__FEATURE_NUMBER)
        tk__c_print(source, "number, %s, %s)", tk__c_double(feature->mean).text,
                    tk__c_double(feature->deviation).text);
    else if (feature->kind == TK__FEATURE_CATEGORIES)
        tk__c_print(source, "text, categories%d, %d)", index, feature->width);
    else
        tk__c_print(source, "text, %d)", feature->width);
    if (feature->has_indicator)
        tk__c_print(source, ")\n        input[%d] = 1", first_input + feature->width);
    tk__c_add(source, ";\n");
}

TK__PRIVATE void tk__define_c_encoder(tk__c_text *source, const tk__c_column *columns, int count) {
    bool is_defined[TK__COUNT_OF(tk__c_cell_encoders)] = TK__ZERO;
    for (int i = 0; i < count; i++) {
        const tk__feature *feature = columns[i].feature;
        if (!is_defined[feature->kind])
            tk__c_add(source, tk__c_cell_encoders[feature->kind]);
        is_defined[feature->kind] = true;
        if (feature->kind != TK__FEATURE_CATEGORIES)
            continue;
        tk__c_print(source, "static const char *const categories%d[]", i);
        tk__c_add_strings(source, (const char *const *)feature->levels, feature->width);
    }
    tk__c_add(source, "// Each of the calls tells whether its cell is missing.\n"
                      "void @_encode(const @_cell *row, float *input) {\n"
                      "    memset(input, 0, $_INPUT_SIZE * sizeof *input);\n");
    for (int i = 0, first_input = 0; i < count; i++) {
        tk__call_c_cell_encoder(source, &columns[i], i, first_input);
        first_input += columns[i].feature->width + columns[i].feature->has_indicator;
    }
    tk__c_add(source, "}\n\n");
}

TK__PRIVATE void tk__write_c_classes(tk__c_text *header, tk__c_text *source,
                                     const char *const *names, int64_t count) {
    tk__c_add(header, "extern const char *const @_class_names[$_OUTPUT_SIZE];\n\n"
                      "// The class with the largest output, as an index into @_class_names.\n"
                      "int @_class(const float *output);\n\n");
    tk__c_add(source, "const char *const @_class_names[$_OUTPUT_SIZE]");
    tk__c_add_strings(source, names, count);
    tk__c_add(source, "int @_class(const float *output) {\n"
                      "    int best = 0;\n"
                      "    for (int i = 1; i < $_OUTPUT_SIZE; i++)\n"
                      "        best = output[i] > output[best] ? i : best;\n"
                      "    return best;\n"
                      "}\n\n");
}

TK__PRIVATE void tk__write_c_encoder(tk__c_text *header, tk__c_text *source,
                                     const tk_encoder *encoder) {
    tk__c_column *columns = TK__NEW(header->tk, tk__c_column, encoder->count);
    if (!columns)
        return;
    int count = tk__name_c_columns(encoder, columns);
    tk__declare_c_encoder(header, columns, count);
    tk__define_c_encoder(source, columns, count);
    tk__free(header->tk, columns);

    const tk__feature *label = encoder->features;
    if (label->levels) {
        tk__write_c_classes(header, source, (const char *const *)label->levels, label->width);
        return;
    }
    tk__c_add(header, "// The prediction of ");
    tk__c_add_string(header, label->name);
    tk__c_add(header, ", in its own units.\ndouble @_value(const float *output);\n\n");
    tk__c_print(source,
                "double @_value(const float *output) {\n"
                "    return %s + %s * (double)output[0];\n"
                "}\n\n",
                tk__c_double(label->mean).text, tk__c_double(label->deviation).text);
}
