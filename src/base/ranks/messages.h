// Bytes whose number the receivers do not know ahead.
#pragma once

#include "base/bytes.h"
#include "base/ranks/transfers.h"

#ifdef TRAINKIT_DISTRIBUTED

// Two transfers: the size, and the bytes. It returns at once, and leaves `message` empty.
TK__PRIVATE void tk__send_message(tk_context *tk, const tk__group *group, tk__bytes *message,
                                  int to) {
    uint64_t size = message->size;
    void *header = tk__duplicate(tk, &size, sizeof size);
    tk__start_transfer(tk, TK__SEND, group, header, sizeof size, to);
    tk__start_transfer(tk, TK__SEND, group, message->data, message->size, to);
    tk__free(tk, header);
    tk__bytes_free(tk, message); // it goes to the pool once it has been sent
}

TK__PRIVATE bool tk__transfer_message(tk_context *tk, tk__transfer_kind kind,
                                      const tk__group *group, tk__bytes *message, int peer) {
    uint64_t size = message->size;
    uint64_t *header = (uint64_t *)tk__duplicate(tk, &size, sizeof size);
    bool receives = kind == TK__RECEIVE || peer != group->rank;
    if (tk__transfer_now(tk, kind, group, header, sizeof size, peer) && receives &&
        tk__bytes_reserve(tk, message, *header))
        message->size = (size_t)*header;
    tk__free(tk, header);
    return tk__transfer_now(tk, kind, group, message->data, message->size, peer);
}

// Fills an empty `message`. Free it also after a failure.
TK__PRIVATE bool tk__receive_message(tk_context *tk, const tk__group *group, tk__bytes *message,
                                     int from) {
    return tk__transfer_message(tk, TK__RECEIVE, group, message, from);
}

// Gives the root's `message` to the others, whose own must be empty.
TK__PRIVATE bool tk__broadcast_message(tk_context *tk, const tk__group *group, tk__bytes *message,
                                       int root) {
    return tk__transfer_message(tk, TK__BROADCAST, group, message, root);
}

// Every exchange starts with one of these from each rank. So ranks that are out of step still match
// each other, and can say so.
typedef struct tk__envelope {
    char purpose[40];
    uint64_t size;
    uint64_t contents[26]; // if they fit
} tk__envelope;

// What each rank of a group gave.
typedef struct tk__exchanged {
    int count; // zero after a failure
    tk__envelope *envelopes;
    uint8_t *slots; // if any contents did not fit
    size_t slot_size;
} tk__exchanged;

TK__PRIVATE void tk__free_exchanged(tk_context *tk, const tk__exchanged *all) {
    tk__free(tk, all->envelopes);
    tk__free(tk, all->slots);
}

// It is aligned for doubles, and has all->envelopes[rank].size bytes.
TK__PRIVATE const void *tk__given_by(const tk__exchanged *all, int rank) {
    return all->slots ? (const void *)(all->slots + (size_t)rank * all->slot_size)
                      : (const void *)all->envelopes[rank].contents;
}

// A rank that is far out of step has sent no envelope, but part of another transfer.
TK__PRIVATE const char *tk__purpose_of(const tk__envelope *envelope) {
    const char *text = envelope->purpose;
    size_t length = 0;
    while (length + 1 < sizeof envelope->purpose && text[length] >= ' ' && text[length] <= '~')
        length++;
    return length >= 4 && !text[length] ? text : "something else";
}

TK__PRIVATE bool tk__gather_envelopes(tk_context *tk, const tk__group *group, tk__exchanged *all,
                                      const char *purpose, const void *data, size_t size) {
    all->envelopes = TK__NEW(tk, tk__envelope, group->size);
    if (all->envelopes) {
        tk__envelope *own = &all->envelopes[group->rank];
        tk__snprintf(own->purpose, sizeof own->purpose, "%s", purpose);
        own->size = size;
        if (size <= sizeof own->contents)
            tk__copy_or_zero(own->contents, data, size);
    }
    if (!tk__transfer_now(tk, TK__GATHER, group, all->envelopes, sizeof(tk__envelope), 0))
        return false;
    for (int rank = 0; rank < group->size; rank++) {
        const tk__envelope *theirs = &all->envelopes[rank];
        if (strcmp(theirs->purpose, all->envelopes[group->rank].purpose) != 0)
            return tk__fail(tk, TK_ERR_STATE,
                            "the ranks are out of step: rank %d is at %s, but another is at %s; "
                            "all must make the same calls",
                            tk->rank, purpose, tk__purpose_of(theirs));
        if (theirs->size > all->slot_size)
            all->slot_size = (size_t)tk__round_up((int64_t)theirs->size, 8);
    }
    return true;
}

// Shows each rank of the group the bytes of all. `purpose` reads as "the end of a batch". Free the
// result also after a failure.
TK__PRIVATE tk__exchanged tk__exchange(tk_context *tk, const tk__group *group, const char *purpose,
                                       const void *data, size_t size) {
    tk__exchanged all = TK__ZERO;
    if (tk__gather_envelopes(tk, group, &all, purpose, data, size) &&
        all.slot_size > sizeof all.envelopes->contents &&
        tk__check(tk, all.slot_size <= (size_t)1 << 30, TK_ERR_ARGUMENT,
                  "at %s a rank has %zu bytes for the others, but the limit is 1 GiB", purpose,
                  all.slot_size)) {
        all.slots = (uint8_t *)tk__allocate_zeroed(tk, group->size, all.slot_size);
        if (all.slots)
            tk__copy_or_zero(all.slots + (size_t)group->rank * all.slot_size, data, size);
        tk__transfer_now(tk, TK__GATHER, group, all.slots, all.slot_size, 0);
    }
    all.count = tk__is_job_sound(tk) && !tk_failed(tk) ? group->size : 0;
    return all;
}

// Waits until all ranks of the group have come to `purpose`.
TK__PRIVATE bool tk__meet(tk_context *tk, const tk__group *group, const char *purpose) {
    tk__exchanged all = tk__exchange(tk, group, purpose, NULL, 0);
    tk__free_exchanged(tk, &all);
    return all.count > 0;
}

// The values are added in the order of the ranks, so that all get the same bits.
TK__PRIVATE void tk__sum_doubles(tk_context *tk, const tk__group *group, const char *purpose,
                                 double *values, int count) {
    size_t size = (size_t)count * sizeof *values;
    tk__exchanged all = tk__exchange(tk, group, purpose, values, size);
    for (int rank = 0; rank < all.count; rank++)
        (void)tk__check(tk, all.envelopes[rank].size == size, TK_ERR_ARGUMENT,
                        "the ranks gave different numbers of values");
    for (int rank = 0; rank < all.count && !tk_failed(tk); rank++) {
        const double *theirs = (const double *)tk__given_by(&all, rank);
        for (int i = 0; i < count; i++)
            values[i] = rank == 0 ? theirs[i] : values[i] + theirs[i];
    }
    tk__free_exchanged(tk, &all);
}

#endif
