// Catching SIGINT and SIGTERM, for programs that ask for it.
#pragma once

#include "base/thread.h"

#include <signal.h>

// The only mutable global besides MPI's: the signal that came, or zero. Atomic.
static volatile sig_atomic_t tk__caught_signal;

static const int tk__stop_signals[] = {SIGINT, SIGTERM};

#ifndef TRAINKIT_NO_OS
// The next one, of either kind, kills, in case the batch takes too long to wait for.
TK__PRIVATE void tk__note_signal(int number) {
    signal(number, SIG_DFL);
    if (tk__atomic_load(&tk__caught_signal))
        raise(number);
    tk__atomic_store(&tk__caught_signal, number);
}
#endif

#if defined(TRAINKIT_NO_OS)
typedef int tk__handler;

#define tk__catch_signal(number, before) false
#define tk__restore_signal(number, before) ((void)(number))
// Strict C11 hides sigaction, which alone can put a host's handler back with its flags.
#elif defined(SA_NOCLDSTOP)
typedef struct sigaction tk__handler;

TK__PRIVATE bool tk__catch_signal(int number, tk__handler *before) {
    TK__OPTIONS(tk__handler, ours, NULL);
    ours.sa_handler = tk__note_signal;
    return sigaction(number, &ours, before) == 0 && before->sa_handler != tk__note_signal;
}

#define tk__restore_signal(number, before) sigaction(number, before, NULL)
#else
typedef void (*tk__handler)(int);

TK__PRIVATE bool tk__catch_signal(int number, tk__handler *before) {
    *before = signal(number, tk__note_signal);
    return *before != SIG_ERR && *before != tk__note_signal;
}

#define tk__restore_signal(number, before) signal(number, *(before))
#endif

// Of several catchers at a time, the first puts the host's handlers back.
typedef struct tk__signal_catcher {
    bool has_replaced[2];
    tk__handler before[2];
} tk__signal_catcher;

TK__PRIVATE void tk__release_signals(tk__signal_catcher *catcher) {
    for (int i = 0; i < 2; i++) {
        if (catcher->has_replaced[i])
            tk__restore_signal(tk__stop_signals[i], &catcher->before[i]);
        catcher->has_replaced[i] = false;
    }
}

TK__PRIVATE void tk__catch_signals(tk__signal_catcher *catcher) {
    tk__release_signals(catcher);
    tk__atomic_store(&tk__caught_signal, 0);
    for (int i = 0; i < 2; i++)
        catcher->has_replaced[i] = tk__catch_signal(tk__stop_signals[i], &catcher->before[i]);
}
