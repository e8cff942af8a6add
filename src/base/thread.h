// Threads, locks and atomics. Without threads, locks do nothing and no thread ever starts.
#pragma once

#include "base/platform.h"

#ifdef TK__THREADS

#include <pthread.h>
#include <sched.h>

typedef pthread_t tk__thread;

// A lock with one condition to wait for.
typedef struct tk__monitor {
    pthread_mutex_t mutex;
    pthread_cond_t changed;
} tk__monitor;

TK__PRIVATE bool tk__monitor_init(tk__monitor *monitor) {
    if (pthread_mutex_init(&monitor->mutex, NULL) != 0)
        return false;
    if (pthread_cond_init(&monitor->changed, NULL) == 0)
        return true;
    pthread_mutex_destroy(&monitor->mutex);
    return false;
}

TK__PRIVATE void tk__monitor_destroy(tk__monitor *monitor) {
    pthread_cond_destroy(&monitor->changed);
    pthread_mutex_destroy(&monitor->mutex);
}

// Workers run the user's datasets and decoders, and musl would give them a stack of only 128 KiB.
TK__PRIVATE bool tk__thread_start(tk__thread *thread, void *(*run)(void *), void *argument) {
    const size_t least_stack = 1 << 20;
    size_t stack = 0;
    pthread_attr_t settings;
    if (pthread_attr_init(&settings) != 0)
        return false;
    if (pthread_attr_getstacksize(&settings, &stack) != 0 || stack < least_stack)
        pthread_attr_setstacksize(&settings, least_stack);
    bool is_started = pthread_create(thread, &settings, run, argument) == 0;
    pthread_attr_destroy(&settings);
    return is_started;
}

#define tk__thread_join(thread) pthread_join(thread, NULL)
#define tk__yield() sched_yield()
#define tk__lock(monitor) pthread_mutex_lock(&(monitor)->mutex)
#define tk__unlock(monitor) pthread_mutex_unlock(&(monitor)->mutex)
#define tk__wait(monitor) pthread_cond_wait(&(monitor)->changed, &(monitor)->mutex)
#define tk__notify_all(monitor) pthread_cond_broadcast(&(monitor)->changed)

// Builtins, since _Atomic is not C++. tk__atomic_add returns the new value.
#define tk__atomic_load(place) __atomic_load_n(place, __ATOMIC_SEQ_CST)
#define tk__atomic_store(place, value) __atomic_store_n(place, value, __ATOMIC_SEQ_CST)
#define tk__atomic_add(place, value) __atomic_add_fetch(place, value, __ATOMIC_SEQ_CST)

#else

typedef int tk__thread;
typedef int tk__monitor;

#define tk__monitor_init(monitor) ((void)(monitor), true)
#define tk__monitor_destroy(monitor) ((void)(monitor))
#define tk__thread_start(thread, run, argument)                                                    \
    ((void)(thread), (void)(run), (void)(argument), false)
#define tk__thread_join(thread) ((void)(thread))
#define tk__yield() ((void)0)
#define tk__lock(monitor) ((void)(monitor))
#define tk__unlock(monitor) ((void)(monitor))
#define tk__wait(monitor) ((void)(monitor))
#define tk__notify_all(monitor) ((void)(monitor))
#define tk__atomic_load(place) (*(place))
#define tk__atomic_store(place, value) (*(place) = (value))
#define tk__atomic_add(place, value) (*(place) += (value))

#endif
