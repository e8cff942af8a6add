// Fine-tunes a text classifier, and then labels the lines of the standard input on two threads,
// which share one copy of the weights. Answers come as they are ready, each with its line's number.
//
//     c++ -O2 serve.cpp -pthread && ./a.out --train_file reviews.csv < requests.txt
#define TRAINKIT_IMPLEMENTATION
#include "trainkit.h"

#include <cstdio>
#include <iostream>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <utility>

using context = std::unique_ptr<tk_context, decltype(&tk_destroy)>;

struct options {
    const char *model_name_or_path;
    const char *train_file;
};

static context make_context(int threads, int seed) {
    tk_context_desc desc{};
    desc.threads = threads;
    desc.seed = seed;
    return context(tk_create(&desc), tk_destroy);
}

// As in fine_tune.c. It leaves the model and its tokenizer in the output folder.
static tk_module *fine_tune(tk_context *tk, const options &given, const tk_run_flags &run) {
    tk_tokenized_dataset_desc table{};
    table.source = TK_FILE(given.train_file);
    table.tokenizer = tk_load_tokenizer(tk, given.model_name_or_path, nullptr);
    tk_split sets = tk_stratified_split(tk_tokenized_dataset(tk, &table), 0.1, run.seed);

    tk_pretrained_desc head{};
    head.head = TK_HEAD_SEQUENCE_CLASSIFICATION;
    head.labels = tk_class_count(sets.train);
    tk_pretrained pretrained = tk_from_pretrained(tk, given.model_name_or_path, &head);
    tk_set_label_names(pretrained.model, tk_class_names(sets.train));

    tk_trainer_desc desc{};
    desc.model = pretrained.model;
    desc.train.dataset = sets.train;
    desc.train.shuffle = true;
    desc.eval.dataset = sets.eval;
    tk_trainer *trainer = tk_trainer_from_flags(tk, &run, &desc);
    tk_fit(trainer);
    tk_save_run(pretrained.model, tk_all_results(trainer), run.output_dir);
    return pretrained.model;
}

// Hands each line of the standard input to one thread.
class request_queue {
  public:
    // Returns the line's number, from 1; or 0 at the end.
    long take(std::string &text) {
        std::lock_guard<std::mutex> lock(mutex);
        return std::getline(std::cin, text) ? ++taken : 0;
    }

  private:
    std::mutex mutex;
    long taken = 0;
};

// A context serves one thread at a time, so each thread has its own.
class worker {
  public:
    // No other thread may be using the model's context. Afterwards the worker does not need it.
    worker(tk_module *model, const char *folder) : tk(make_context(1, 0)) {
        classifier.model = tk_borrow_model(tk.get(), model);
        classifier.tokenizer = tk_load_tokenizer(tk.get(), folder, nullptr);
    }

    void serve(request_queue *requests) {
        std::string text;
        long number = 0;
        while (!tk_failed(tk.get()) && (number = requests->take(text)) > 0)
            answer(number, text.c_str());
    }

    int exit_status() const {
        return tk_exit_status(tk.get());
    }

  private:
    void answer(long number, const char *text) {
        tk_scope scope = tk_scope_begin(tk.get()); // or every result would stay in memory
        const tk_classification *result = tk_classify(classifier, &text, 1, nullptr);
        if (result) {
            std::printf("%ld\t%s\t%.4f\n", number, result->label, double{result->probability});
            if (std::fflush(stdout) != 0)
                tk_fail(tk.get(), "cannot write the answer to line %ld", number);
        }
        tk_scope_end(tk.get(), scope);
    }

    context tk;
    tk_pretrained classifier{};
};

static int serve(context trained, tk_module *model, const char *folder) {
    worker first(model, folder);
    worker second(model, folder);
    trained.reset(); // frees all that training took, but for the borrowed weights

    request_queue requests;
    std::thread other(&worker::serve, &second, &requests);
    first.serve(&requests);
    other.join();
    return first.exit_status() != 0 ? 1 : second.exit_status();
}

int main(int argc, char **argv) {
    options given{"distilbert/distilbert-base-uncased", "train.csv"};
    tk_field own[] = {TK_FIELD(options, model_name_or_path, TEXT, "a hub name or a folder"),
                      TK_FIELD(options, train_file, TEXT, "with the columns text and label"),
                      TK_END_FIELDS};
    tk_run_flags run{};
    run.output_dir = "runs/serve";
    run.learning_rate = 5e-5;
    run.save_total_limit = 1;
    tk_flags_desc flags{};
    flags.about = "Fine-tunes a text classifier, then labels each line of the standard input.";
    flags.run = &run;
    flags.fields = own;
    flags.values = &given;
    int status = 0;
    if (!tk_parse_flags(argc, argv, &flags, &status))
        return status;

    context tk = make_context(run.threads, run.seed);
    tk_module *model = fine_tune(tk.get(), given, run);
    if (tk_failed(tk.get()))
        return tk_exit_status(tk.get()); // prints the error
    return serve(std::move(tk), model, run.output_dir);
}
