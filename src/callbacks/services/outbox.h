// Sending off the training thread: items wait in a folder, and background threads deliver them.
//
// An item is tried for as long as the run lasts, with doubling waits. What is left at the end stays
// on the disk, and the next outbox on that folder starts with it. Without threads, nothing is sent
// before the end. Only `deliver` runs in the background; call all else from the owner's thread.
#pragma once

#include "base/context.h"
#include "base/print.h"
#include "callbacks/services/outbox_files.h"
#include "formats/net/http.h"

#define TK__MOST_COURIERS 64
#define TK__LONGEST_RETRY_WAIT 60.0
#define TK__SILENT_DRAIN 1.0 // seconds

typedef enum tk__verdict {
    TK__DELIVERED,
    TK__TRY_LATER,
    TK__REFUSED // for good: the item is set aside, and the next has its turn
} tk__verdict;

// One try at one item.
typedef struct tk__delivery {
    struct tk__outbox *outbox;
    tk_context *tk; // this thread's own; a failure in it counts as TK__TRY_LATER
    int64_t number;
    const char *note; // with a closing zero that `note_size` does not count
    size_t note_size;
    const char *path;   // of the item's file, if it has one
    tk__text problem;   // set it for any verdict but TK__DELIVERED; no secrets
    double retry_after; // seconds that the server asked for
} tk__delivery;

typedef struct tk__outbox_desc {
    const char *service; // starts each warning; it must last
    const char *folder;
    tk__verdict (*deliver)(tk__delivery *delivery, void *user); // NULL only keeps the items
    void *user;
    int threads;       // default 1, which keeps the order
    int attempts;      // failures in a row that end the draining; default 3
    double first_wait; // seconds after a first failure; default 0.25
    double pause;      // seconds between a thread's items, until the draining starts
    bool is_quiet;     // prints no warning: the owner reads `problems`
} tk__outbox_desc;

// Its context takes memory from malloc, outside the run's allocator and limit, so that sending can
// never take what a training step needs.
typedef struct tk__courier {
    struct tk__outbox *outbox;
    tk_context *tk;
    tk__thread thread;
    bool has_thread;
} tk__courier;

typedef struct tk__outbox {
    tk__outbox_desc desc;
    FILE *claim;
    tk__courier couriers[TK__MOST_COURIERS];
    bool has_warned[3]; // by verdict
    tk__monitor lock;   // for all below
    int64_t next;       // the number that a courier takes next
    int64_t end;        // the number of the next new item
    int64_t unsettled;  // numbers that are neither delivered nor refused
    int64_t refused;
    int working;          // couriers that have not ended
    double deadline;      // by tk_seconds; zero until the draining starts
    tk__text problems[3]; // the last, by verdict
} tk__outbox;

TK__PRIVATE double tk__outbox_deadline(tk__outbox *outbox) {
    tk__lock(&outbox->lock);
    double deadline = outbox->deadline;
    tk__unlock(&outbox->lock);
    return deadline;
}

// False once the deadline has passed. It takes a tk__delivery, and fits tk__http_call.goes_on.
TK__PRIVATE bool tk__delivery_goes_on(void *delivery) {
    double deadline = tk__outbox_deadline(((tk__delivery *)delivery)->outbox);
    return deadline == 0 || tk_seconds() < deadline;
}

// Sends a request that the deadline can stop, and judges its answer. It sets the call's `user`.
TK__PRIVATE tk__verdict tk__deliver_http(tk__delivery *delivery, tk__http_call *call) {
    call->goes_on = tk__delivery_goes_on;
    call->user = delivery;
    if (tk__http_send(delivery->tk, call))
        return TK__DELIVERED;
    delivery->problem = tk__delivery_goes_on(delivery) || call->status != 0
                            ? tk__http_outcome(call)
                            : tk__format("the time to finish ran out");
    delivery->retry_after = tk__http_retry_after(call);
    return tk__is_passing_trouble(call) ? TK__TRY_LATER : TK__REFUSED;
}

// Waits `least` seconds, and up to `most` unless the draining starts meanwhile. Returns false, at
// once, if that would pass the deadline.
TK__PRIVATE bool tk__courier_rests(tk__outbox *outbox, double least, double most) {
    double start = tk_seconds();
    for (;;) {
        double deadline = tk__outbox_deadline(outbox);
        double now = tk_seconds();
        if (deadline != 0 && fmax(now, start + least) >= deadline)
            return false;
        if (now >= start + least && (deadline != 0 || now >= start + most))
            return true;
        tk__sleep(0.02);
    }
}

// Delivers the item, and clears it away. A number without one counts as delivered.
TK__PRIVATE tk__verdict tk__try_item(tk__delivery *delivery) {
    const tk__outbox_desc *desc = &delivery->outbox->desc;
    tk_context *tk = delivery->tk;
    char *item = tk__item_path(tk, desc->folder, delivery->number, "item");
    char *data = tk__item_path(tk, desc->folder, delivery->number, "data");
    char *aside = tk__item_path(tk, desc->folder, delivery->number, "refused");
    tk__bytes note = TK__ZERO;
    tk__verdict verdict = TK__DELIVERED;
    if (!tk_failed(tk) && (tk__file_exists(tk, item) || errno != ENOENT)) {
        tk__read_file(tk, item, &note);
        delivery->note_size = note.size;
        tk__bytes_add(tk, &note, "", 1);
        delivery->note = (const char *)note.data;
        delivery->path = tk__file_exists(tk, data) || errno != ENOENT ? data : NULL;
        verdict = tk_failed(tk) ? TK__TRY_LATER : desc->deliver(delivery, desc->user);
        if (!tk_failed(tk) && verdict == TK__DELIVERED && tk__remove(item) == 0)
            tk__remove(data);
        if (!tk_failed(tk) && verdict == TK__REFUSED)
            tk__rename(item, aside);
    }
    if (tk_failed(tk)) {
        delivery->problem = tk__format("%s", tk_error(tk));
        verdict = TK__TRY_LATER;
    }
    tk_clear_error(tk);
    tk__bytes_free(tk, &note);
    tk__free(tk, item);
    tk__free(tk, data);
    tk__free(tk, aside);
    return verdict;
}

// Tries until the item is delivered or refused. Returns false if the courier gives up.
TK__PRIVATE bool tk__settle_item(const tk__courier *courier, int64_t number) {
    tk__outbox *outbox = courier->outbox;
    double wait = outbox->desc.first_wait;
    for (int last_tries = 0;;) {
        tk__delivery delivery = TK__ZERO;
        delivery.outbox = outbox;
        delivery.tk = courier->tk;
        delivery.number = number;
        tk__verdict verdict = tk__try_item(&delivery);
        tk__lock(&outbox->lock);
        outbox->problems[verdict] = delivery.problem;
        outbox->unsettled -= verdict != TK__TRY_LATER;
        outbox->refused += verdict == TK__REFUSED;
        bool is_draining = outbox->deadline != 0;
        tk__unlock(&outbox->lock);
        if (verdict != TK__TRY_LATER)
            return tk__courier_rests(outbox, 0, delivery.note ? outbox->desc.pause : 0);
        if (is_draining && last_tries++ == 0)
            wait = outbox->desc.first_wait;
        double least = fmax(delivery.retry_after, is_draining ? wait : 0);
        if (last_tries >= outbox->desc.attempts || !tk__courier_rests(outbox, least, wait))
            return false;
        wait = fmin(2 * wait, TK__LONGEST_RETRY_WAIT);
    }
}

// Returns how many are at work after the change.
TK__PRIVATE int tk__count_couriers(tk__outbox *outbox, int change) {
    tk__lock(&outbox->lock);
    int working = outbox->working += change;
    tk__unlock(&outbox->lock);
    return working;
}

TK__PRIVATE void *tk__courier_main(void *argument) {
    const tk__courier *courier = (const tk__courier *)argument;
    tk__outbox *outbox = courier->outbox;
    for (;;) {
        tk__lock(&outbox->lock);
        while (outbox->next == outbox->end && outbox->deadline == 0)
            tk__wait(&outbox->lock);
        bool is_late = outbox->deadline != 0 && tk_seconds() >= outbox->deadline;
        int64_t number = outbox->next < outbox->end && !is_late ? outbox->next++ : -1;
        tk__unlock(&outbox->lock);
        if (number < 0 || !tk__settle_item(courier, number))
            break;
    }
    tk__count_couriers(outbox, -1);
    return NULL;
}

TK__PRIVATE void tk__start_courier(tk_context *tk, tk__outbox *outbox, tk__courier *courier) {
    courier->outbox = outbox;
    courier->tk = tk__new_side_context(tk);
    if (!courier->tk)
        return;
    courier->tk->call = "sending";
    courier->tk->is_background = true;
    courier->tk->transport = tk->transport;
    courier->has_thread = tk__thread_start(&courier->thread, tk__courier_main, courier);
    tk__count_couriers(outbox, courier->has_thread);
}

// Makes the folder, and starts on what it holds. Returns NULL after a failure.
TK__PRIVATE tk__outbox *tk__open_outbox(tk_context *tk, const tk__outbox_desc *desc) {
    tk__outbox *outbox = tk_failed(tk) ? NULL : TK__NEW(tk, tk__outbox, 1);
    if (!outbox)
        return NULL;
    outbox->desc = *desc;
    outbox->desc.folder = tk__copy_text(tk, desc->folder);
    outbox->desc.attempts = tk__int_or(desc->attempts, 3);
    outbox->desc.first_wait = tk__double_or(desc->first_wait, 0.25);
    outbox->claim = tk__claim_folder(tk, desc->folder);
    if (!outbox->claim || !tk__survey_items(tk, desc->folder, &outbox->next, &outbox->end) ||
        !tk__check(tk, tk__monitor_init(&outbox->lock), TK_ERR_SYSTEM, "no lock is to be had")) {
        if (outbox->claim)
            tk__fclose(outbox->claim);
        tk__free(tk, outbox->desc.folder);
        tk__free(tk, outbox);
        return NULL;
    }
    outbox->unsettled = outbox->end - outbox->next;
    int64_t threads = tk__min(tk__max(desc->threads, 1), TK__MOST_COURIERS);
    for (int i = 0; i < threads && desc->deliver; i++)
        tk__start_courier(tk, outbox, &outbox->couriers[i]);
    return outbox;
}

// Adds an item, with a file unless that is NULL. A full disk fails the context.
TK__PRIVATE bool tk__post_item(tk_context *tk, tk__outbox *outbox, const tk__bytes *note,
                               const tk__item_file *file) {
    if (tk_failed(tk) || !tk__write_item(tk, outbox->desc.folder, outbox->end, note, file))
        return false;
    tk__lock(&outbox->lock);
    outbox->end++;
    outbox->unsettled++;
    tk__notify_all(&outbox->lock);
    tk__unlock(&outbox->lock);
    return true;
}

// Prints the first delay and the first refusal. Cheap enough for every step.
TK__PRIVATE void tk__warn_of_outbox(tk_context *tk, tk__outbox *outbox) {
    for (int verdict = TK__TRY_LATER; verdict <= TK__REFUSED; verdict++) {
        if (outbox->has_warned[verdict] || outbox->desc.is_quiet)
            continue;
        tk__lock(&outbox->lock);
        tk__text problem = outbox->problems[verdict];
        tk__unlock(&outbox->lock);
        outbox->has_warned[verdict] = problem.text[0] != 0;
        if (outbox->has_warned[verdict])
            tk__print_line(tk,
                           tk__format("warning: %s: %.200s; what is %s in \"%s\"",
                                      outbox->desc.service, problem.text,
                                      verdict == TK__REFUSED ? "refused stays" : "not sent waits",
                                      outbox->desc.folder));
    }
}

// A program that has been told to stop, and then says nothing for a minute, seems to hang.
TK__PRIVATE void tk__explain_long_drain(tk_context *tk, tk__outbox *outbox, double seconds) {
    if (outbox->desc.is_quiet || seconds <= TK__SILENT_DRAIN)
        return;
    for (double end = tk_seconds() + TK__SILENT_DRAIN; tk_seconds() < end;) {
        if (tk__count_couriers(outbox, 0) <= 0)
            return;
        tk__sleep(0.001);
    }
    tk__print_line(tk, tk__format("sending what waits in \"%s\", for up to %.0f s",
                                  outbox->desc.folder, ceil(seconds - TK__SILENT_DRAIN)));
}

// Sends what it can within `seconds`, and ends the threads. Returns whether nothing waits any more.
// It works after a failure too. Items that are posted later stay on the disk.
TK__PRIVATE bool tk__drain_outbox(tk_context *tk, tk__outbox *outbox, double seconds) {
    bool had_thread = false;
    tk__lock(&outbox->lock);
    outbox->deadline = tk_seconds() + seconds;
    tk__notify_all(&outbox->lock);
    tk__unlock(&outbox->lock);
    tk__explain_long_drain(tk, outbox, seconds);
    for (int i = TK__MOST_COURIERS - 1; i >= 0; i--) {
        tk__courier *courier = &outbox->couriers[i];
        had_thread |= courier->has_thread;
        if (courier->has_thread)
            tk__thread_join(courier->thread);
        else if (courier->tk && i == 0 && !had_thread)
            tk__courier_main(courier);
        tk_destroy(courier->tk);
        memset(courier, 0, sizeof *courier);
    }
    tk__text *delay = &outbox->problems[TK__TRY_LATER];
    if (outbox->unsettled > 0 && !delay->text[0] && outbox->desc.deliver && seconds > 0)
        *delay = tk__format("the time to finish ran out");
    if (seconds > 0)
        tk__warn_of_outbox(tk, outbox);
    return outbox->unsettled == 0;
}

// Stops at once, if it has not been drained. NULL is fine.
TK__PRIVATE void tk__free_outbox(tk_context *tk, tk__outbox *outbox) {
    if (!outbox)
        return;
    tk__drain_outbox(tk, outbox, 0);
    tk__monitor_destroy(&outbox->lock);
    tk__fclose(outbox->claim);
    tk__free(tk, outbox->desc.folder);
    tk__free(tk, outbox);
}

// In the child of a fork: the items are the parent's, and its couriers may have been anywhere.
TK__PRIVATE void tk__abandon_outbox(tk_context *tk, tk__outbox **outbox) {
    if (!*outbox)
        return;
    tk__fclose((*outbox)->claim);
    tk__free(tk, (*outbox)->desc.folder);
    tk__free(tk, *outbox);
    *outbox = NULL;
}
