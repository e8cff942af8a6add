// The logger that stages each logged file, for upload to a bucket.
#pragma once

#include "callbacks/services/remote_queue.h"
#include "callbacks/services/remote_resume.h"

#define TK__REMOTE_FILE_NAME "{remote_file_name}"

typedef struct tk__uploader {
    tk_callback base;
    tk_remote_uploader_desc desc; // with copies of the texts, but for the bucket's
    tk__remote_queue queue;
    int64_t newest_checkpoint; // its item's number
    bool has_warned_of_staging;
    bool has_warned_of_dropping;
} tk__uploader;

TK__PRIVATE void tk__start_uploader(tk__uploader *self, const tk_state *state) {
    tk_context *tk = state->tk;
    tk__free(tk, self->queue.root); // from an INIT that failed
    self->queue.root =
        tk__file_path(state, self->desc.bucket_uri, self->desc.file_path_format_string, "");
    tk__outbox_desc outbox = TK__ZERO;
    outbox.service = "RemoteUploaderDownloader";
    outbox.folder = tk__file_name(state, self->desc.upload_staging_folder);
    outbox.deliver = tk__deliver_to_bucket;
    outbox.user = &self->queue;
    outbox.threads = self->desc.num_concurrent_uploads;
    outbox.attempts = 1; // each request has its own
    if (!tk_failed(tk)) {
        self->queue.root[strlen(self->queue.root) - strlen(TK__REMOTE_FILE_NAME)] = 0;
        tk__fetch_for_savers(state, &self->queue.bucket, self->desc.bucket_uri, self->queue.root,
                             TK_EVENT_INIT);
        self->queue.outbox = tk__open_outbox(tk, &outbox);
    }
    tk__free(tk, outbox.folder);
}

TK__PRIVATE void tk__uploader_event(tk_state *state, tk_event event, void *user) {
    tk__uploader *self = (tk__uploader *)user;
    if (state->tk->rank > 0) // the files are rank 0's
        return;
    if (event == TK_EVENT_INIT)
        tk__start_uploader(self, state);
    if (event == TK_EVENT_FIT_START)
        tk__fetch_for_savers(state, &self->queue.bucket, self->desc.bucket_uri, self->queue.root,
                             event);
    if (self->queue.outbox && (event == TK_EVENT_BATCH_END || event == TK_EVENT_AFTER_FIT))
        tk__warn_of_outbox(state->tk, self->queue.outbox);
}

TK__PRIVATE void tk__stage_file(tk__uploader *self, const tk_state *state,
                                const tk_record *record) {
    tk_context *tk = state->tk;
    tk__outbox *outbox = self->queue.outbox;
    const tk__saver *saver = tk__saver_of(state, record);
    char *name = tk__remote_file_name(state, record->text, record->name, "");
    char *pointer =
        saver && saver->desc.latest_filename[0]
            ? tk__remote_saver_name(state, saver->folder, saver->desc.latest_filename, ".symlink")
            : NULL;
    tk__bytes note = TK__ZERO;
    tk__bytes_add_text(tk, &note, self->desc.overwrite || state->trainer->may_resume ? "r" : "k");
    if (name)
        tk__bytes_add(tk, &note, name, strlen(name) + 1);
    tk__bytes_add_text(tk, &note, tk__text_or(pointer, ""));
    tk__item_file file = {record->text, saver != NULL, NULL};
    if (tk__post_item(tk, outbox, &note, &file) && saver)
        self->newest_checkpoint = outbox->end - 1;
    tk__bytes_free(tk, &note);
    tk__free(tk, name);
    tk__free(tk, pointer);
}

TK__PRIVATE void tk__warn_once_of_uploads(tk_context *tk, bool *has_warned, const char *problem) {
    if (!*has_warned)
        tk__print_line(tk, tk__format("warning: %s", problem));
    *has_warned = true;
}

TK__PRIVATE void tk__uploader_record(tk_state *state, const tk_record *record, void *user) {
    tk__uploader *self = (tk__uploader *)user;
    tk_context *tk = state->tk;
    if (record->kind != TK_RECORD_FILE || !self->queue.outbox)
        return;
    tk__stage_file(self, state, record);
    const tk__outbox *outbox = self->queue.outbox;
    if (!tk_failed(tk) &&
        tk__drop_oldest_items(tk, outbox->desc.folder, outbox->end - 1, self->desc.max_staged_bytes,
                              self->newest_checkpoint))
        tk__warn_once_of_uploads(tk, &self->has_warned_of_dropping,
                                 "RemoteUploaderDownloader: over max_staged_bytes wait, so the "
                                 "oldest files will not be uploaded");
    if (tk->error == TK_ERR_FILE) {
        tk__warn_once_of_uploads(tk, &self->has_warned_of_staging, tk->message);
        tk_clear_error(tk);
    }
}

TK__PRIVATE void tk__uploader_close(tk_context *tk, void *user) {
    tk__uploader *self = (tk__uploader *)user;
    tk__outbox *outbox = self->queue.outbox;
    if (outbox && tk__drain_outbox(tk, outbox, tk__optional_or(self->desc.shutdown_timeout, 60)))
        tk__forget_claims(tk, outbox->desc.folder);
    tk__free_outbox(tk, outbox);
    self->queue.outbox = NULL;
}

TK__PRIVATE void tk__uploader_after_fork(tk_context *tk, void *user) {
    tk__abandon_outbox(tk, &((tk__uploader *)user)->queue.outbox);
}

TK__PRIVATE void tk__uploader_destroy(tk_context *tk, void *user) {
    const tk__uploader *self = (const tk__uploader *)user;
    tk__free(tk, self->desc.bucket_uri);
    tk__free(tk, self->desc.file_path_format_string);
    tk__free(tk, self->desc.upload_staging_folder);
    tk__free(tk, self->queue.root);
    tk__free_bucket(tk, &self->queue.bucket);
}

TK__PRIVATE bool tk__check_uploader(tk_context *tk, const tk_remote_uploader_desc *desc) {
    const char *name = strstr(desc->file_path_format_string, TK__REMOTE_FILE_NAME);
    bool starts_part = name && (name == desc->file_path_format_string || name[-1] == '/');
    return tk__check_given(tk, desc->bucket_uri != NULL, "bucket_uri") &&
           tk__check_bucket_uri(tk, desc->bucket_uri, false) &&
           tk__check(tk, starts_part && strcmp(name, TK__REMOTE_FILE_NAME) == 0, TK_ERR_ARGUMENT,
                     "the last part of file_path_format_string must be " TK__REMOTE_FILE_NAME) &&
           tk__check_given(tk, desc->upload_staging_folder[0], "upload_staging_folder") &&
           tk__check_range(tk, "num_concurrent_uploads", desc->num_concurrent_uploads, 0,
                           TK__MOST_COURIERS) &&
           tk__check_positive(tk, "max_staged_bytes", desc->max_staged_bytes) &&
           tk__check_range(tk, "shutdown_timeout", tk__optional_or(desc->shutdown_timeout, 0), 0,
                           1e9);
}

// Without slashes at its end, since S3 would keep two in a row.
TK__PRIVATE char *tk__copy_bucket_uri(tk_context *tk, const char *uri) {
    char *copy = tk__copy_text(tk, uri);
    size_t shortest = strcspn(uri, ":") + strlen(":///");
    for (size_t length = strlen(uri); copy && length > shortest && copy[length - 1] == '/';
         length--)
        copy[length - 1] = 0;
    return copy;
}

TK_API tk_callback *tk_remote_uploader(tk_context *tk, const tk_remote_uploader_desc *desc) {
    TK__OPTIONS(tk_remote_uploader_desc, options, desc);
    options.file_path_format_string =
        tk__text_or(options.file_path_format_string, TK__REMOTE_FILE_NAME);
    options.upload_staging_folder =
        tk__text_or(options.upload_staging_folder, "{run_name}/uploads");
    if (options.max_staged_bytes == 0)
        options.max_staged_bytes = TK__MOST_STAGED_BYTES;
    if (!tk__enter(tk, __func__) || !tk__check_uploader(tk, &options))
        return NULL;
    tk__uploader *self = TK__NEW_CALLBACK(tk, tk__uploader, "RemoteUploaderDownloader",
                                          TK__TURN_LOGGER, tk__uploader_event);
    if (!self)
        return NULL;
    self->base.desc.on_record = tk__uploader_record;
    self->base.desc.close = tk__uploader_close;
    self->base.destroy = tk__uploader_destroy;
    self->base.after_fork = tk__uploader_after_fork;
    self->base.writes_files = true;
    self->newest_checkpoint = -1;
    self->desc = options;
    self->desc.file_path_format_string = tk__copy_text(tk, options.file_path_format_string);
    self->desc.upload_staging_folder = tk__copy_text(tk, options.upload_staging_folder);
    self->desc.bucket_uri = tk__copy_bucket_uri(tk, options.bucket_uri);
    tk__settle_bucket(tk, options.bucket_uri, &options.bucket, &self->queue.bucket);
    return (tk_callback *)tk__finish_object(tk, self);
}
