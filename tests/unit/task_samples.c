// Generated data for each task, and tokenizers for it. Every word is one letter: b to i are noise,
// and j to q carry what there is to learn.
#define _XOPEN_SOURCE 700
#include "recordings.h"
#include "task_programs.h"

#define LETTERS "bcdefghijklmnopq"

enum {
    CLASSES = 4,
    RATE = 16000
};

// A number below `count` that depends only on the row and the place in it.
static int draw(int row, int place, int count) {
    uint64_t bits = ((uint64_t)row << 20 | (uint64_t)place) * 0x9e3779b97f4a7c15u + 1;
    bits = (bits ^ bits >> 31) * 6364136223846793005u;
    bits = (bits ^ bits >> 29) * 6364136223846793005u;
    return (int)((bits >> 33) % (uint64_t)count);
}

typedef struct sentence {
    char text[32];
    int marked; // the offset of the first marker
} sentence;

// Noise, with `markers` at some place after its first word.
static sentence noise_around(int row, int part, int words, const char *markers) {
    sentence made = {0};
    int first = 1 + draw(row, 100 * part, words - (int)strlen(markers));
    char *at = made.text;
    for (int i = 0; i < words; i++) {
        bool is_marker = i >= first && *markers;
        *at++ = *(is_marker ? markers++ : &LETTERS[draw(row, 100 * part + 1 + i, 8)]);
        *at++ = i + 1 < words ? ' ' : '\0';
    }
    made.marked = 2 * first;
    return made;
}

static void write_letters(FILE *file, int first, int step, int count) {
    fputs("{\"text\": \"", file);
    for (int i = 0; i < count; i++)
        fprintf(file, "%s%c", i ? " " : "", LETTERS[(first + i * step) % 16]);
    fputs("\"}\n", file);
}

// Each word tells the next.
void write_counting(FILE *file, int row) {
    write_letters(file, draw(row, 0, 16), 1, 15);
}

// Each word tells all others.
void write_repeats(FILE *file, int row) {
    write_letters(file, row % CLASSES, 0, 6 + row % 3);
}

// The label is in the second sentence, so a program that reads only the first learns nothing.
void write_pair(FILE *file, int row) {
    fprintf(file, "{\"sentence1\": \"%s\", \"sentence2\": \"%s\", \"label\": %d}\n",
            noise_around(row, 0, 2 + row % 3, "").text,
            noise_around(row, 1, 5, row % 2 ? "jjjj" : "kkkk").text, row % 2);
}

void write_entities(FILE *file, int row) {
    static const char *const tags[] = {"B-PER", "I-PER", "B-LOC"}; // of j, k and l
    sentence made = noise_around(row, 0, 4 + row % 3, row % 2 ? "jk" : "l");
    for (int column = 0; column < 2; column++) {
        fputs(column ? "], \"marks\": [" : "{\"words\": [", file);
        for (const char *at = made.text; at < strchr(made.text, 0); at += 2) {
            const char word[] = {*at, 0};
            const char *tag = *at >= 'j' ? tags[*at - 'j'] : "O";
            fprintf(file, "%s\"%s\"", at > made.text ? ", " : "", column ? tag : word);
        }
    }
    fputs("]}\n", file);
}

// The right ending has one of j to m, and the others one of n to q. With a single marker, a new
// model might happen to like it.
void write_choices(FILE *file, int row) {
    fprintf(file, "{\"sent1\": \"%s\", \"sent2\": \"b\"", noise_around(row, 0, 2, "").text);
    for (int i = 0; i < CLASSES; i++) {
        const char marker[] = {(char)((i == row % CLASSES ? 'j' : 'n') + draw(row, 900 + i, 4)), 0};
        fprintf(file, ", \"ending%d\": \"%s\"", i,
                noise_around(row, 1 + i, 2 + row % 3, marker).text);
    }
    fprintf(file, ", \"label\": %d}\n", row % CLASSES);
}

// One question in four has no answer, and the longer contexts take two windows.
void write_question(FILE *file, int row) {
    bool has_answer = row % 4 != 0;
    sentence context = noise_around(row, 0, 6 + row % 7, has_answer ? "jk" : "");
    fprintf(file, "{\"id\": \"q%d\", \"question\": \"q\", \"context\": \"%s\", ", row,
            context.text);
    if (has_answer)
        fprintf(file, "\"answers\": {\"text\": [\"j k\"], \"answer_start\": [%d]}}\n",
                context.marked);
    else
        fputs("\"answers\": {\"text\": [], \"answer_start\": []}}\n", file);
}

static const char *const topics[CLASSES][2] = {
    {"jj", "b c d e"}, {"kk", "f g h i"}, {"ll", "j k l m"}, {"mm", "n o p q"}};

void write_summary(FILE *file, int row) {
    const char *const *topic = topics[row % CLASSES];
    fprintf(file, "{\"gist\": \"%s\", \"story\": \"%s\"}\n", topic[1],
            noise_around(row, 0, 3 + row % 3, topic[0]).text);
}

void write_translation(FILE *file, int row) {
    const char *const *topic = topics[row % CLASSES];
    fprintf(file, "{\"translation\": {\"ro\": \"%s\", \"en\": \"%s\"}}\n", topic[1],
            noise_around(row, 0, 3 + row % 3, topic[0]).text);
}

// A tone of `length` samples for each of `notes`, which are b to e or a space. It starts the row.
static void write_notes(FILE *file, int row, const char *notes, int length) {
    int16_t samples[2048];
    int count = length * (int)strlen(notes);
    for (int i = 0; i < count; i++) {
        char note = notes[i / length];
        double hertz = note == ' ' ? 7000 : 1000 + 1500 * (note - 'b');
        double wave = sin(2 * M_PI * hertz * i / RATE + draw(row, 0, 10) / 20.0);
        samples[i] = (int16_t)(8000 * wave + draw(row, 1 + i, 1001) - 500);
    }
    contents wav = wav_file(1, 1, 16, RATE, samples, (size_t)count * sizeof samples[0]);
    char name[64];
    snprintf(name, sizeof name, "data/%d.wav", row);
    write_file(name, wav.bytes, wav.size);
    fprintf(file, "{\"audio\": \"%d.wav\", ", row);
}

void write_tone(FILE *file, int row) {
    const char note[] = {LETTERS[row % CLASSES], 0};
    write_notes(file, row, note, 400 + 80 * (row % 3));
    fprintf(file, "\"label\": \"%s\"}\n", note);
}

// The transcript is in capitals and ends with a mark, neither of which can be heard.
void write_melody(FILE *file, int row) {
    int first = draw(row, 5000, CLASSES);
    int second = (first + 1 + draw(row, 5001, CLASSES - 1)) % CLASSES;
    char notes[] = {LETTERS[first], LETTERS[second], ' ', LETTERS[row % CLASSES], 0};
    if (row % 3 == 0)
        notes[2] = 0;
    write_notes(file, row, notes, 192);
    notes[0] += 'A' - 'a';
    fprintf(file, "\"said\": \"%s%c\"}\n", notes, row % 2 ? '?' : '!');
}

// The class is the colour, which no crop or flip changes.
static void write_image(const char *set, int row) {
    static const char *const colours[CLASSES] = {"red", "green", "blue", "black"};
    unsigned char image[11 + 8 * 8 * 3] = "P6\n8 8\n255\n";
    for (int i = 0; i < 8 * 8 * 3; i++)
        image[11 + i] = (unsigned char)(draw(row, i, 100) + (i % 3 == row % CLASSES ? 150 : 0));
    char name[96];
    snprintf(name, sizeof name, "%s/%s", set, colours[row % CLASSES]);
    mkdir(scratch_path(set), 0700);
    mkdir(scratch_path(name), 0700);
    snprintf(name, sizeof name, "%s/%s/%d.ppm", set, colours[row % CLASSES], row);
    write_file(name, image, sizeof image);
}

void write_task_data(const task_program *program) {
    static const char *const sets[] = {"data/train", "data/validation", "data/test"};
    static const int rows[] = {TRAIN_ROWS, VALIDATION_ROWS, TEST_ROWS};
    mkdir(scratch_path("data"), 0700);
    for (int set = 0; set < COUNT_OF(sets); set++) {
        char name[64];
        snprintf(name, sizeof name, "%s.jsonl", sets[set]);
        FILE *file = program->write_row ? fopen(scratch_path(name), "w") : NULL;
        for (int row = 1000 * set; row < 1000 * set + rows[set]; row++) {
            if (file)
                program->write_row(file, row);
            else
                write_image(sets[set], row);
        }
        CHECK(!program->write_row || (file && fclose(file) == 0));
    }
}

// Writes `head`, then `entry` for each letter, which stands in for every "#", and then `tail`. An
// "@" is the next id, from `id` on.
static void write_vocabulary(const char *name, const char *head, const char *entry,
                             const char *tail, int id) {
    mkdir(scratch_path("tokenizer"), 0700);
    FILE *file = fopen(scratch_path(name), "w");
    if (!CHECK(file))
        return;
    fputs(head, file);
    for (const char *letter = LETTERS; *letter; letter++) {
        for (const char *at = entry; *at; at++) {
            if (*at == '@')
                fprintf(file, "%d", id++);
            else
                fputc(*at == '#' ? *letter : *at, file);
        }
    }
    CHECK(fputs(tail, file) >= 0 && fclose(file) == 0);
}

static void write_class(const char *name) {
    char text[96];
    snprintf(text, sizeof text, "{\"tokenizer_class\": \"%s\"}", name);
    write_file("tokenizer/tokenizer_config.json", text, strlen(text));
}

void write_wordpiece(void) {
    write_vocabulary("tokenizer/vocab.txt", "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\n", "#\n", "", 0);
    write_class("BertTokenizer");
}

// Byte-level vocabularies write a space as U+0120, and the end of a line as U+010A.
static void write_bpe(const char *class_name, const char *first_tokens, int count) {
    write_vocabulary("tokenizer/vocab.json", first_tokens, ", \"#\": @, \"\u0120#\": @", "}",
                     count);
    write_vocabulary("tokenizer/merges.txt", "#version: 0.2\n", "\u0120 #\n", "", 0);
    write_class(class_name);
}

void write_roberta_bpe(void) {
    write_bpe("RobertaTokenizer",
              "{\"<s>\": 0, \"<pad>\": 1, \"</s>\": 2, \"<unk>\": 3, \"<mask>\": 4, \"\u0120\": 5",
              6);
}

void write_gpt2_bpe(void) {
    write_bpe("GPT2Tokenizer", "{\"<|endoftext|>\": 0, \"\u0120\": 1, \"\u010a\": 2", 3);
}

#define SPECIAL(id, text) "{\"id\": " #id ", \"content\": \"" text "\", \"special\": true}"
#define METASPACE "{\"type\": \"Metaspace\", \"replacement\": \"\u2581\"}"
#define ENDED(text)                                                                                \
    "{\"Sequence\": {\"id\": \"" text "\", \"type_id\": 0}}, "                                     \
    "{\"SpecialToken\": {\"id\": \"</s>\", \"type_id\": 0}}"

void write_unigram(void) {
    // clang-format off
    write_vocabulary("tokenizer/tokenizer.json",
        "{\"added_tokens\": [" SPECIAL(0, "<pad>") "," SPECIAL(1, "</s>") ","
        SPECIAL(2, "<unk>") "],"
        "\"pre_tokenizer\": " METASPACE ", \"decoder\": " METASPACE ","
        "\"post_processor\": {\"type\": \"TemplateProcessing\", \"single\": [" ENDED("A") "],"
        "  \"pair\": [" ENDED("A") "," ENDED("B") "],"
        "  \"special_tokens\": {\"</s>\": {\"id\": \"</s>\", \"ids\": [1]}}},"
        "\"model\": {\"type\": \"Unigram\", \"unk_id\": 2,"
        "  \"vocab\": [[\"<pad>\", 0], [\"</s>\", 0], [\"<unk>\", 0]",
        ", [\"\u2581#\", -1]", "]}}", 0);
    // clang-format on
    write_class("T5Tokenizer");
}
