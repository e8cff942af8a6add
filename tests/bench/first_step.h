// Included before an example, this makes it print a line when its first step starts.
#include "trainkit.h"

#include <stdio.h>

static void say_first_step(tk_state *state, void *user) {
    (void)state;
    (void)user;
    puts("first step");
    fflush(stdout);
}

static void fit_and_say(tk_trainer *trainer) {
    tk_hook_desc hook = {.event = TK_EVENT_BATCH_START, .function = say_first_step, .once = 1};
    tk_add_hook(trainer, &hook);
    tk_fit(trainer);
}

#define tk_fit fit_and_say
