// Files that wait for a bucket: their delivery in the background.
//
// An item's note is 'r' if it may replace any object or else 'k', and its name, a zero, and the
// name of the pointer to move to it, if any. Uploads may finish in any order, or in another run, so
// an item first claims each name with an empty file, "000000012.HASH", and older ones then leave
// that name alone. The claims go when nothing waits.
#pragma once

#include "callbacks/services/outbox.h"
#include "formats/net/bucket.h"

typedef struct tk__remote_queue {
    tk_bucket_desc bucket;
    char *root; // the URI that each name is appended to
    tk__outbox *outbox;
    const char *writing[TK__MOST_COURIERS]; // names, or NULL; under the outbox's lock
} tk__remote_queue;

// Waits until no other thread writes this name. Returns its slot, or -1 at the deadline.
TK__PRIVATE int tk__hold_name(tk__remote_queue *queue, tk__delivery *delivery, const char *name) {
    for (; tk__delivery_goes_on(delivery); tk__sleep(0.005)) {
        int slot = 0;
        bool is_held = false;
        tk__lock(&delivery->outbox->lock);
        for (int i = 0; i < TK__MOST_COURIERS; i++) {
            is_held = is_held || (queue->writing[i] && strcmp(queue->writing[i], name) == 0);
            slot = queue->writing[i] ? slot : i;
        }
        queue->writing[slot] = is_held ? NULL : name;
        tk__unlock(&delivery->outbox->lock);
        if (!is_held)
            return slot;
    }
    tk__raise(delivery->tk, TK_ERR_FILE, "the time to finish ran out");
    return -1;
}

// The highest number among the files with this ending, or -1.
TK__PRIVATE int64_t tk__newest_claim(tk_context *tk, const char *folder, const char *hash) {
    tk__bytes names = TK__ZERO;
    int64_t newest = -1;
    tk__list_folder(tk, folder, &names);
    TK__FOR_TEXTS (name, &names) {
        if (strcmp(tk__text_or(tk__item_ending(name), ""), hash) == 0)
            newest = tk__max(newest, strtoll(name, NULL, 10));
    }
    tk__bytes_free(tk, &names);
    return newest;
}

// Returns false if a newer item has the name, or the object is another run's.
TK__PRIVATE bool tk__claim_name(const tk__delivery *delivery, tk__transfer *transfer,
                                const char *uri, const char *name, bool may_replace) {
    tk_context *tk = delivery->tk;
    const char *folder = delivery->outbox->desc.folder;
    tk__digest hash = tk__sha256_of(name, strlen(name));
    int64_t holder = tk__newest_claim(tk, folder, hash.hex);
    if (holder >= delivery->number)
        return holder == delivery->number && !tk_failed(tk);
    if (holder < 0 && !may_replace && tk__is_in_bucket(transfer, uri))
        return tk__fail(tk, TK_ERR_ARGUMENT, "set overwrite to replace \"%s\"", uri);
    char *claim = tk__item_path(tk, folder, delivery->number, hash.hex);
    char *old_claim = tk__item_path(tk, folder, holder, hash.hex);
    tk__bytes nothing = TK__ZERO;
    if (!tk_failed(tk))
        tk__write_unsynced(tk, claim, &nothing);
    if (!tk_failed(tk) && holder >= 0)
        tk__remove(old_claim);
    tk__free(tk, claim);
    tk__free(tk, old_claim);
    return !tk_failed(tk);
}

// Returns whether the object now holds this file.
TK__PRIVATE bool tk__upload_in_turn(tk__remote_queue *queue, tk__transfer *transfer,
                                    const char *path, const char *name, bool may_replace) {
    tk__delivery *delivery = (tk__delivery *)transfer->user;
    tk_context *tk = delivery->tk;
    char *uri = tk__concatenate(tk, queue->root, name, "");
    int slot = !tk_failed(tk) && tk__check_bucket_uri(tk, uri, true)
                   ? tk__hold_name(queue, delivery, name)
                   : -1;
    bool is_ours = slot >= 0 && tk__claim_name(delivery, transfer, uri, name, may_replace);
    if (is_ours)
        tk__upload(transfer, path, uri);
    if (slot >= 0) {
        tk__lock(&delivery->outbox->lock);
        queue->writing[slot] = NULL;
        tk__unlock(&delivery->outbox->lock);
    }
    tk__free(tk, uri);
    return is_ours && !tk_failed(tk);
}

// Like a symbolic link, a pointer holds the name of a file beside it.
TK__PRIVATE void tk__move_pointer(tk__remote_queue *queue, tk__transfer *transfer,
                                  const char *pointer, const char *name) {
    tk_context *tk = transfer->tk;
    const char *slash = strrchr(name, '/');
    tk__bytes text = TK__ZERO;
    tk__bytes_add_text(tk, &text, slash ? slash + 1 : name);
    tk__write_unsynced(tk, transfer->scratch, &text);
    tk__upload_in_turn(queue, transfer, transfer->scratch, pointer, true);
    tk__remove(transfer->scratch);
    tk__bytes_free(tk, &text);
}

// Wrong credentials or a missing bucket can be put right, so such files wait like any others.
TK__PRIVATE tk__verdict tk__deliver_to_bucket(tk__delivery *delivery, void *user) {
    tk__remote_queue *queue = (tk__remote_queue *)user;
    tk_context *tk = delivery->tk;
    size_t length = strlen(delivery->note);
    if (!delivery->path || length == 0) // dropped meanwhile, or emptied by a power cut
        return TK__DELIVERED;
    const char *name = delivery->note + 1;
    const char *pointer = delivery->note + length + (length < delivery->note_size);
    tk__transfer transfer = TK__ZERO;
    transfer.tk = tk;
    transfer.desc = &queue->bucket;
    transfer.goes_on = tk__delivery_goes_on;
    transfer.user = delivery;
    transfer.scratch = tk__item_path(tk, delivery->outbox->desc.folder, delivery->number, "part");
    if (transfer.scratch)
        tk__remove_leftovers(tk, transfer.scratch);
    if (tk__upload_in_turn(queue, &transfer, delivery->path, name, delivery->note[0] == 'r') &&
        pointer[0])
        tk__move_pointer(queue, &transfer, pointer, name);
    tk__free(tk, transfer.scratch);
    if (!tk_failed(tk))
        return TK__DELIVERED;
    tk__verdict verdict = tk->error == TK_ERR_ARGUMENT ? TK__REFUSED : TK__TRY_LATER;
    delivery->problem =
        tk__format("%s", tk__delivery_goes_on(delivery) ? tk->message + strlen(tk->call) + 2
                                                        : "the time to finish ran out");
    delivery->retry_after = transfer.retry_after;
    tk_clear_error(tk);
    return verdict;
}

TK__PRIVATE void tk__forget_claims(tk_context *tk, const char *folder) {
    tk__bytes names = TK__ZERO;
    tk__list_folder(tk, folder, &names);
    TK__FOR_TEXTS (name, &names) {
        const char *ending = tk__text_or(tk__item_ending(name), "");
        if (strlen(ending) == 64)
            tk__remove_item_file(tk, folder, strtoll(name, NULL, 10), ending);
    }
    tk__bytes_free(tk, &names);
}
