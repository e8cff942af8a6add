// When a run saves checkpoints, and how it resumes from them.
#pragma once

#include "callbacks/checkpoint_saving.h"
#include "train/ranks/agreement.h"

// With other ranks, it is the one that they have agreed on.
TK__PRIVATE int tk__stop_signal(const tk_state *state) {
    return state->tk->job ? state->trainer->team.signal : tk__atomic_load(&tk__caught_signal);
}

#ifdef TRAINKIT_DISTRIBUTED
// No rank gets past this before rank 0 has saved. All are about to fail alike if there is a signal,
// so none need tell the others, who would take that for a fault.
TK__PRIVATE void tk__agree_on_interruption(const tk_state *state) {
    tk_context *tk = state->tk;
    int caught = tk__int_or(state->trainer->team.signal, tk__atomic_load(&tk__caught_signal));
    caught = (int)tk__most_of_ranks(tk, "the last checkpoint", caught);
    state->trainer->team.signal = caught;
    if (caught == 0 || tk_failed(tk))
        return;
    tk__atomic_store(&tk__caught_signal, caught); // for tk_exit_status
    tk->job->is_broken = true;
}
#endif

TK__PRIVATE void tk__interrupt_on_signal(const tk__saver *self, const tk_state *state) {
    TK__WITH_RANKS(state->tk, tk__agree_on_interruption(state));
    if (!tk__stop_signal(state))
        return;
    const char *cause = tk__stop_signal(state) == SIGINT ? "SIGINT" : "SIGTERM";
    const tk__kept_checkpoint *newest = tk__newest_kept(self);
    if (newest && newest->batch == state->time.batch)
        tk__raise(state->tk, TK_ERR_INTERRUPTED, "%s came; saved \"%s/%s\" and stopped", cause,
                  self->folder, newest->name);
    else
        tk__raise(state->tk, TK_ERR_INTERRUPTED, "%s came; stopped", cause);
}

TK__PRIVATE void tk__save_and_interrupt(tk__saver *self, tk_state *state) {
    tk__save_if_wanted(self, state, true, false);
    tk__finish_saving(self, state);
    tk__interrupt_on_signal(self, state);
}

// The list may have come with a checkpoint from elsewhere, and must name nothing but our own files.
TK__PRIVATE void tk__forget_strangers(tk__saver *self, const tk_state *state,
                                      const tk__checkpoint_list *found) {
    for (int64_t i = self->rotation.count; i-- > 0;) {
        const tk__kept_checkpoint *kept = &self->rotation.items[i];
        bool is_there = false;
        for (int k = 0; k < found->count && !is_there; k++)
            is_there = strcmp(found->items[k].path + strlen(self->folder) + 1, kept->name) == 0;
        if (!is_there || kept->batch > state->time.batch)
            tk__forget_kept(&self->rotation, i);
    }
}

TK__PRIVATE int tk__count_stateful_parts(const tk_trainer *trainer) {
    int count = trainer->state.optimizer_count + trainer->evaluator_count;
    TK__FOR_CALLBACKS (callback, trainer) {
        count += callback->desc.persist != NULL;
    }
    return count;
}

// A run resumes at the trainer's first use. What was added since would start over unnoticed.
TK__PRIVATE bool tk__refuse_late_resume(const tk__saver *self, tk_context *tk) {
    return tk__fail(tk, TK_ERR_STATE,
                    "cannot resume from \"%s\": add all callbacks, optimizers and evaluators "
                    "before the trainer first logs, loads, evaluates or trains",
                    self->folder);
}

TK__PRIVATE bool tk__check_all_resumed(tk__saver *self, const tk_state *state) {
    if (self->resumed_parts > 0 && self->resumed_parts != tk__count_stateful_parts(state->trainer))
        return tk__refuse_late_resume(self, state->tk);
    self->resumed_parts = 0;
    return true;
}

TK__PRIVATE void tk__prepare_saving(tk__saver *self, tk_state *state) {
    tk_context *tk = state->tk;
    const tk__evaluator *evaluator = tk__find_evaluator(state->trainer, "eval", 4);
    self->has_monitor = self->has_monitor || (evaluator && evaluator->interval.count > 0);
    tk__checkpoint_list found =
        tk__find_checkpoints(state, self->folder, self->desc.filename, true);
    self->next_sequence =
        tk__sequence_after(&found, tk__max(self->next_sequence, self->first_sequence));
    for (int i = 0; i < found.count; i++) {
        const tk__found_checkpoint *file = &found.items[i];
        if (file->is_ahead && self->desc.auto_resume && !self->has_tried_resuming)
            tk__refuse_late_resume(self, tk);
        if (file->is_ahead && !self->desc.overwrite && !self->desc.auto_resume)
            tk__raise(
                tk, TK_ERR_FILE,
                "\"%s\" is from later in a run: set auto_resume to go on from it, or overwrite",
                file->path);
    }
    if (!tk_failed(tk))
        tk__forget_strangers(self, state, &found);
    tk__free_checkpoint_list(tk, &found);
    if (tk->rank == 0 && (self->interval.count > 0 || self->rotation.top_k > 0))
        tk__check_can_write_in(tk, self->folder);
    if (self->desc.stop_on_signal)
        tk__catch_signals(&self->signals);
}

TK__PRIVATE void tk__end_saving(tk__saver *self, tk_state *state, bool went_well) {
    tk__finish_saving(self, state);
    if (went_well && self->rotation.count > 0 && !tk_failed(state->tk)) {
        tk__rotate_checkpoints(self, state, self->desc.auto_resume);
        tk__link_latest(self, state);
    }
    // One may have come after the last checkpoint event, and the program must still hear of it.
    // Ranks go on catching while they wait for each other.
    if (!state->tk->job)
        tk__release_signals(&self->signals);
    if (went_well && self->desc.stop_on_signal)
        tk__interrupt_on_signal(self, state);
    tk__release_signals(&self->signals);
}

TK__PRIVATE tk__checkpoint_list tk__find_resumable(const tk__saver *self, const tk_state *state,
                                                   const char *folder) {
    tk__checkpoint_list found = tk__find_checkpoints(state, folder, self->desc.filename, false);
    while (found.count > 0 && found.items[found.count - 1].sequence < self->first_sequence)
        tk__free(state->tk, found.items[--found.count].path);
    return found;
}

TK__PRIVATE void tk__initialize_saver(tk__saver *self, tk_state *state) {
    tk__free(state->tk, self->folder);
    self->folder = tk__file_name(state, self->desc.folder);
    if (!self->folder || !self->desc.auto_resume)
        return;
    tk__checkpoint_list found = tk__find_resumable(self, state, self->folder);
    TK__WITH_RANKS(state->tk, tk__share_checkpoint_list(state->tk, &found));
    state->trainer->will_resume = state->trainer->will_resume || found.count > 0;
    tk__free_checkpoint_list(state->tk, &found);
}

TK__PRIVATE void tk__saver_event(tk_state *state, tk_event event, void *user) {
    tk__saver *self = (tk__saver *)user;
    if (event == TK_EVENT_INIT)
        tk__initialize_saver(self, state);
    if (event == TK_EVENT_FIT_START && tk__check_all_resumed(self, state))
        tk__prepare_saving(self, state);
    if (self->has_monitor &&
        tk__watch_reads(&self->rotation.watch, state, event, false, &self->value))
        self->value_at = state->time.batch;
    if (tk__is_checkpoint_event(event) && self->desc.stop_on_signal && tk__stop_signal(state))
        tk__save_and_interrupt(self, state);
    else if (tk__is_checkpoint_event(event))
        tk__save_if_wanted(self, state, tk__is_due(state->trainer, self->interval), false);
    // The last evaluation is still to come, and after it other callbacks may change the weights.
    if (event == TK_EVENT_FIT_END)
        tk__save_if_wanted(self, state, self->interval.count > 0, self->rotation.top_k > 0);
    if (event == TK_EVENT_EVAL_AFTER_ALL && state->trainer->is_scheduled &&
        state->trainer->is_ending)
        tk__save_if_wanted(self, state, false, false);
    if (event == TK_EVENT_AFTER_FIT || (event == TK_EVENT_FAILURE && state->trainer->is_ending))
        tk__end_saving(self, state, event == TK_EVENT_AFTER_FIT);
}

TK__PRIVATE void tk__saver_resume(tk_state *state, void *user) {
    tk__saver *self = (tk__saver *)user;
    tk__checkpoint_list found = tk__find_resumable(self, state, self->folder);
    TK__WITH_RANKS(state->tk, tk__share_checkpoint_list(state->tk, &found));
    tk__resume_from_newest(state->trainer, &found);
    self->has_tried_resuming = true;
    self->resumed_parts = found.count > 0 ? tk__count_stateful_parts(state->trainer) : 0;
    tk__free_checkpoint_list(state->tk, &found);
}

TK__PRIVATE void tk__saver_persist(tk_archive *archive, void *user) {
    tk__persist_kept(archive, &((tk__saver *)user)->rotation);
}

TK__PRIVATE void tk__saver_close(tk_context *tk, void *user) {
    tk__saver *self = (tk__saver *)user;
    (void)tk;
    if (self->base.trainer)
        tk__end_saving(self, &self->base.trainer->state, false);
}

TK__PRIVATE void tk__saver_after_fork(tk_context *tk, void *user) {
    tk__saver *self = (tk__saver *)user;
    tk__abandon_writing(tk, &self->writer);
    tk__release_signals(&self->signals);
}

TK__PRIVATE void tk__saver_destroy(tk_context *tk, void *user) {
    const tk__saver *self = (const tk__saver *)user;
    tk__free(tk, self->desc.folder);
    tk__free(tk, self->desc.filename);
    tk__free(tk, self->desc.latest_filename);
    tk__free(tk, self->desc.ignore_keys);
    tk__free(tk, self->folder);
    tk__free(tk, self->rotation.items);
}

TK__PRIVATE void tk__set_up_saver(tk_context *tk, tk__saver *self,
                                  const tk_checkpoint_saver_desc *desc) {
    self->desc = *desc;
    self->desc.folder = tk__copy_text(tk, tk__text_or(desc->folder, "{run_name}/checkpoints"));
    self->desc.filename = tk__copy_text(
        tk, tk__text_or(desc->filename, "ep{epoch}-ba{batch}-rank{rank}.safetensors"));
    self->desc.latest_filename =
        tk__copy_text(tk, tk__text_or(desc->latest_filename, TK__LATEST_CHECKPOINT));
    self->desc.ignore_keys = tk__copy_text(tk, desc->ignore_keys);
    self->has_monitor = desc->monitor || desc->top_k != 0;
    self->value_at = -1;
    self->next_sequence = 1;
    double keep = tk__optional_or(desc->keep, -1);
    if (tk__check_range(tk, "keep", keep, -1, INT_MAX) &&
        tk__check_range(tk, "top_k", desc->top_k, -1, INT_MAX)) {
        self->rotation.keep = keep < 0 ? INT_MAX : (int64_t)keep;
        self->rotation.top_k = desc->top_k < 0 ? INT_MAX : desc->top_k;
    }
    tk__start_watch(tk, &self->rotation.watch, desc->monitor, desc->goal);
    tk__parse_time(tk, "interval", tk__text_or(desc->interval, "1ep"), &self->interval);
    tk__check_given(tk, tk__text_or(desc->folder, "-")[0], "the folder");
    tk__check_given(tk, tk__text_or(desc->filename, "-")[0], "the filename");
    if (desc->auto_resume && desc->weights_only)
        tk__raise(tk, TK_ERR_ARGUMENT, "auto_resume needs more than weights_only saves");
}

TK_API tk_callback *tk_checkpoint_saver(tk_context *tk, const tk_checkpoint_saver_desc *desc) {
    TK__OPTIONS(tk_checkpoint_saver_desc, options, desc);
    tk__enter(tk, __func__);
    tk__saver *self =
        TK__NEW_CALLBACK(tk, tk__saver, TK__SAVER_NAME, TK__TURN_SAVER, tk__saver_event);
    if (!self)
        return NULL;
    self->base.desc.persist = tk__saver_persist;
    self->base.desc.close = tk__saver_close;
    self->base.destroy = tk__saver_destroy;
    self->base.after_fork = tk__saver_after_fork;
    self->base.writes_files = true;
    self->base.resume = options.auto_resume ? tk__saver_resume : NULL;
    tk__set_up_saver(tk, self, &options);
    return (tk_callback *)tk__finish_object(tk, self);
}
