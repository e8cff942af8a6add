// quickstart.c in C++, where each desc gets a name before its address is taken.
//
//     c++ -O2 quickstart_cpp.cpp -pthread && ./a.out
#define TRAINKIT_IMPLEMENTATION
#include "trainkit.h"

#include <cstdio>
#include <memory>

static tk_dataset *argmax_data(tk_context *tk, int size, int seed) {
    tk_argmax_desc data{};
    data.size = size;
    data.seed = seed;
    return tk_argmax_dataset(tk, &data);
}

static double train(tk_context *tk, const tk_run_flags &run) {
    tk_mlp_desc mlp{};
    mlp.inputs = 10;
    mlp.hidden[0] = 64;
    mlp.hidden[1] = 32;
    mlp.outputs = 10;

    tk_trainer_desc desc{};
    desc.model = tk_mlp(tk, &mlp);
    desc.train.dataset = argmax_data(tk, 6400, 1);
    desc.train.shuffle = true;
    desc.eval.dataset = argmax_data(tk, 1000, 2);
    tk_trainer *trainer = tk_trainer_from_flags(tk, &run, &desc);

    tk_early_stopper_desc stopper{};
    stopper.monitor = "eval/accuracy";
    tk_add_callback(trainer, tk_early_stopper(tk, &stopper));
    tk_fit(trainer);
    tk_save_run(desc.model, tk_all_results(trainer), run.output_dir);
    return tk_latest(trainer, "eval/accuracy");
}

int main(int argc, char **argv) {
    tk_run_flags run{};
    run.output_dir = "runs/quickstart_cpp";
    run.per_device_train_batch_size = 32;
    run.per_device_eval_batch_size = 250;
    run.num_train_epochs = 10;
    run.learning_rate = 1e-3;
    run.save_total_limit = 2;
    run.report_to = "csv,html";
    tk_flags_desc flags{};
    flags.about = "Trains a small network on generated data, from C++.";
    flags.run = &run;
    int status = 0;
    if (!tk_parse_flags(argc, argv, &flags, &status))
        return status;

    tk_context_desc options{};
    options.threads = run.threads;
    options.seed = run.seed;
    std::unique_ptr<tk_context, decltype(&tk_destroy)> tk(tk_create(&options), tk_destroy);
    double accuracy = train(tk.get(), run);
    status = tk_exit_status(tk.get());
    if (status == 0)
        std::printf("accuracy %.3f\n", accuracy);
    return status;
}
