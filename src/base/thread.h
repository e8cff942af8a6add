// Threads, locks and atomics. Without threads, locks do nothing and no thread ever starts.
#pragma once

#include "base/system/win32.h"

#if defined(TK__THREADS) && defined(TK__WINDOWS)

// It must stay where it is while the thread runs.
typedef struct tk__thread {
    void *handle;
    void *(*run)(void *);
    void *argument;
} tk__thread;

// A slim lock and a condition variable: one pointer each, which starts as NULL.
typedef struct tk__monitor {
    void *mutex;
    void *changed;
} tk__monitor;

TK__PRIVATE bool tk__monitor_init(tk__monitor *monitor) {
    memset(monitor, 0, sizeof *monitor);
    return true;
}

TK__PRIVATE unsigned __stdcall tk__thread_main(void *thread) {
    ((tk__thread *)thread)->run(((tk__thread *)thread)->argument);
    return 0;
}

// The stack may grow as large as on Linux.
TK__PRIVATE bool tk__thread_start(tk__thread *thread, void *(*run)(void *), void *argument) {
    const unsigned only_reserves = 0x10000;
    thread->run = run;
    thread->argument = argument;
    thread->handle =
        (void *)_beginthreadex(NULL, 8 << 20, tk__thread_main, thread, only_reserves, NULL);
    return thread->handle != NULL;
}

TK__PRIVATE void tk__thread_join(tk__thread thread) {
    WaitForSingleObject(thread.handle, TK__FOREVER);
    CloseHandle(thread.handle);
}

#define tk__mutex_of(monitor) ((struct _RTL_SRWLOCK *)&(monitor)->mutex)
#define tk__condition_of(monitor) ((struct _RTL_CONDITION_VARIABLE *)&(monitor)->changed)

#define tk__monitor_destroy(monitor) ((void)(monitor))
#define tk__yield() SwitchToThread()
#define tk__lock(monitor) AcquireSRWLockExclusive(tk__mutex_of(monitor))
#define tk__unlock(monitor) ReleaseSRWLockExclusive(tk__mutex_of(monitor))
#define tk__wait(monitor)                                                                          \
    SleepConditionVariableSRW(tk__condition_of(monitor), tk__mutex_of(monitor), TK__FOREVER, 0)
#define tk__notify_all(monitor) WakeAllConditionVariable(tk__condition_of(monitor))

#elif defined(TK__THREADS)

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

#endif

// Builtins, since _Atomic is not C++. They are for ints and unsigneds. tk__atomic_add returns the
// new value.
#if defined(TK__THREADS) && (defined(__GNUC__) || defined(__clang__))

#define tk__atomic_load(place) __atomic_load_n(place, __ATOMIC_SEQ_CST)
#define tk__atomic_store(place, value) __atomic_store_n(place, value, __ATOMIC_SEQ_CST)
#define tk__atomic_add(place, value) __atomic_add_fetch(place, value, __ATOMIC_SEQ_CST)

#elif defined(TK__THREADS) // MSVC

TK__PRIVATE int tk__atomic_add(const volatile void *place, int value) {
    return (int)_InterlockedExchangeAdd((volatile long *)place, value) + value;
}

#ifdef TK__X86 // where it orders a volatile read, and a locked one would slow those who spin
#define tk__atomic_load(place) (*(const volatile int *)(place))
#else
#define tk__atomic_load(place) tk__atomic_add(place, 0)
#endif
#define tk__atomic_store(place, value) _InterlockedExchange((volatile long *)(place), (long)(value))

#else

#define tk__atomic_load(place) (*(place))
#define tk__atomic_store(place, value) (*(place) = (value))
#define tk__atomic_add(place, value) (*(place) += (value))

#endif
