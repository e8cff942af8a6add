// From the common flags to a trainer's desc.
#pragma once

#include "api/flags.h"
#include "train/trainer.h"

typedef struct tk__run_times {
    tk__object object;
    char duration[32];
    char eval_interval[32];
} tk__run_times;

TK__PRIVATE void tk__write_duration(tk_context *tk, const tk_run_flags *run,
                                    const tk_loader_desc *train, tk__run_times *times) {
    double epochs = tk__double_or(run->num_train_epochs, 1);
    if (run->max_steps > 0) {
        snprintf(times->duration, sizeof times->duration, "%dba", run->max_steps);
    } else if (epochs == floor(epochs)) {
        snprintf(times->duration, sizeof times->duration, "%.0fep", epochs);
    } else {
        tk_loader *loader = tk__new_loader(tk, train, "the training set");
        snprintf(times->duration, sizeof times->duration, "%.0fba",
                 ceil(epochs * (double)tk_batch_count(loader)));
        tk_release(loader);
    }
}

TK_API void tk_apply_flags(tk_context *tk, const tk_run_flags *run, tk_trainer_desc *desc) {
    if (!tk__enter(tk, __func__) ||
        !tk__check_given(tk, run && desc, "the flags or the trainer's desc"))
        return;
    tk__run_times *times = TK__NEW_OBJECT(tk, tk__run_times, NULL);
    if (!times)
        return;
    desc->train.batch_size = run->per_device_train_batch_size;
    desc->train.drop_last = run->dataloader_drop_last;
    desc->train.workers = run->dataloader_num_workers;
    desc->eval.batch_size = run->per_device_eval_batch_size;
    desc->eval.workers = run->dataloader_num_workers;
    tk__write_duration(tk, run, &desc->train, times);
    desc->duration = times->duration;
    snprintf(times->eval_interval, sizeof times->eval_interval, "%dba", run->eval_steps);
    if (run->eval_steps > 0)
        desc->eval_interval = times->eval_interval;
    tk_adamw_desc adamw = {run->learning_rate, run->adam_beta1,   run->adam_beta2,
                           run->adam_epsilon,  run->weight_decay, true};
    desc->optimizer = tk_adamw(tk, &adamw);
}
