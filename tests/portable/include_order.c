// The header, twice, before or after the system's headers, as C or C++.
#define TRAINKIT_IMPLEMENTATION
#ifndef SYSTEM_HEADERS_FIRST
#include "trainkit.h"
#endif

#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "trainkit.h"

#include "habits/trains.h"

int main(void) {
    tk_context *tk = tk_create(NULL);
    double sum = tk_item(tk, tk_sum(tk, tk_full(tk, TK_SHAPE(300, 200), 0.5f), NULL));
    tk_destroy(tk);

    // Collectives are refused for want of the switch only where it is missing.
    static tk_collectives collectives;
    static tk_context_desc desc;
    desc.collectives = &collectives;
    tk = tk_create(&desc);
    bool is_refused = strstr(tk_error(tk), "need a build with TRAINKIT_DISTRIBUTED") != NULL;
    tk_destroy(tk);
#ifdef TRAINKIT_DISTRIBUTED
    return sum != 30000 || is_refused || !trains();
#else
    return sum != 30000 || !is_refused || !trains();
#endif
}
