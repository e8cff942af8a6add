// The thread pool. A job is cut into tasks, and each thread starts on its own share of them, so
// that it meets the same data in its cache at every step. One that runs out takes from the
// others, so a thread that is asleep or descheduled holds nobody up. That also goes for the
// threads that a fork leaves behind, until the child starts its own.
#pragma once

#include "base/clock.h"
#include "base/isa.h"
#include "base/memory.h"

#define TK__MAX_THREADS 1024
#define TK__TASKS_PER_THREAD 8
#define TK__SPIN_SECONDS 200e-6
#define TK__JOBS_PER_FORK_CHECK 256
#define TK__JOB_STEP (2u * TK__MAX_THREADS)

// About how many cheap elements are worth handing to another thread.
#define TK__GRAIN 8192

// Does items `begin` up to `end` of a job. `thread` selects scratch memory, never arithmetic.
typedef void (*tk__task)(const void *job, int64_t begin, int64_t end, int thread);

typedef struct tk__worker {
    int next_task; // atomic
    int end_task;
    struct tk__pool *pool;
    tk__thread thread;
    char own_cache_line[TK__CACHE_LINE];
} tk__worker;

typedef struct tk__pool {
    // The job, which changes only while none is open and nobody is inside.
    tk__task task;
    const void *job;
    int64_t count;
    int64_t items_per_task;
    int shares;        // one for each of the first threads
    unsigned open_job; // atomic: zero, or the job's number times TK__JOB_STEP, plus its shares
    unsigned last_job;
    int stopping; // atomic
    int threads;
    int started; // threads, with the caller's
    int process; // in which they run
    bool spins;
    tk__worker *workers; // the first stands for the caller

    char own_cache_line[TK__CACHE_LINE]; // since the workers write to the rest
    int inside;                          // atomic: the workers that may be reading the job
    int sleepers;                        // atomic: those that nobody has woken yet
    int caller_sleeps;                   // atomic
    tk__monitor monitor;
} tk__pool;

TK__PRIVATE void tk__pool_run_tasks(tk__pool *pool, int thread) {
#ifdef TK__THREADS
    int turns = pool->shares;
#else
    int turns = thread < pool->shares; // without atomics, the host's threads must keep apart
#endif
    for (int turn = 0; turn < turns; turn++) {
        tk__worker *share = &pool->workers[(thread + turn) % pool->shares];
        while (tk__atomic_load(&share->next_task) < share->end_task) {
            int task = tk__atomic_add(&share->next_task, 1) - 1;
            if (task >= share->end_task)
                break;
            int64_t begin = task * pool->items_per_task;
            pool->task(pool->job, begin, tk__min(begin + pool->items_per_task, pool->count),
                       thread);
        }
    }
}

// One round of busy waiting. Now and then it offers the core to a thread with real work, and
// returns true.
TK__PRIVATE bool tk__spin(unsigned round) {
    tk__pause();
    if (round % 256 != 0)
        return false;
    tk__yield();
    return true;
}

TK__PRIVATE bool tk__pool_has_news(tk__pool *pool, unsigned done) {
    unsigned job = tk__atomic_load(&pool->open_job);
    return (job != 0 && job != done) || tk__atomic_load(&pool->stopping);
}

// Waking a thread takes longer than many ops, so a worker spins for a moment before it sleeps.
TK__PRIVATE void tk__pool_await(tk__pool *pool, unsigned done) {
    double start = tk_seconds();
    for (unsigned round = 1; !tk__pool_has_news(pool, done); round++) {
        if (pool->spins && (!tk__spin(round) || fabs(tk_seconds() - start) < TK__SPIN_SECONDS))
            continue;
        tk__lock(&pool->monitor);
        tk__atomic_add(&pool->sleepers, 1);
        if (tk__pool_has_news(pool, done))
            tk__atomic_add(&pool->sleepers, -1);
        else
            tk__wait(&pool->monitor);
        tk__unlock(&pool->monitor);
        start = tk_seconds();
    }
}

// The sleepers pass through the lock one by one. They count as awake at once, or the next jobs
// would queue up behind them to wake them again.
TK__PRIVATE void tk__pool_wake(tk__pool *pool) {
    tk__lock(&pool->monitor);
    tk__atomic_store(&pool->sleepers, 0);
    tk__notify_all(&pool->monitor);
    tk__unlock(&pool->monitor);
}

// Returns the job that it found open, or zero.
TK__PRIVATE unsigned tk__pool_help(tk__pool *pool, int thread) {
    // Step inside first and look second: the caller closes first and looks second.
    tk__atomic_add(&pool->inside, 1);
    unsigned job = tk__atomic_load(&pool->open_job);
    if (job != 0)
        tk__pool_run_tasks(pool, thread);
    if (tk__atomic_add(&pool->inside, -1) == 0 && tk__atomic_load(&pool->caller_sleeps))
        tk__pool_wake(pool);
    return job;
}

// One without a share stays outside, so that a job of a few tasks does not wait for all threads.
TK__PRIVATE void *tk__worker_main(void *argument) {
    tk__worker *self = (tk__worker *)argument;
    tk__pool *pool = self->pool;
    int thread = (int)(self - pool->workers);
    unsigned done = 0;
    tk__swap_float_mode(TK__KERNEL_FLOAT_MODE);
    while (!tk__atomic_load(&pool->stopping)) {
        unsigned job = tk__atomic_load(&pool->open_job);
        if (thread < (int)(job % TK__JOB_STEP))
            job = tk__pool_help(pool, thread);
        if (job != 0)
            done = job;
        tk__pool_await(pool, done);
    }
    return NULL;
}

// Returns whether all have started.
TK__PRIVATE bool tk__pool_start(tk__pool *pool) {
    for (; pool->started < pool->threads; pool->started++) {
        tk__worker *worker = &pool->workers[pool->started];
        worker->pool = pool;
        if (!tk__thread_start(&worker->thread, tk__worker_main, worker))
            return false;
    }
    return true;
}

// In the child of a fork, forgets the parent's threads and returns true.
TK__PRIVATE bool tk__pool_notice_fork(tk__pool *pool) {
    if (!tk__is_inherited(pool->process))
        return false;
    pool->process = tk__this_process();
    pool->started = 1;
    pool->inside = 0;
    pool->sleepers = 0;
    (void)tk__monitor_init(&pool->monitor);
    return true;
}

// The caller does the share of any thread that the child cannot start.
TK__PRIVATE void tk__pool_restart_after_fork(tk__pool *pool) {
    if (tk__pool_notice_fork(pool))
        tk__pool_start(pool);
}

TK__PRIVATE void tk__pool_destroy(tk_context *tk) {
    tk__pool *pool = tk->pool;
    if (!pool)
        return;
    tk__pool_notice_fork(pool);
    tk__atomic_store(&pool->stopping, 1);
    tk__pool_wake(pool);
    for (int thread = 1; thread < pool->started; thread++)
        tk__thread_join(pool->workers[thread].thread);
    tk__monitor_destroy(&pool->monitor);
    tk__free(tk, pool->workers);
    tk__free(tk, pool);
    tk->pool = NULL;
}

TK__PRIVATE void tk__pool_create(tk_context *tk, int threads) {
    tk__pool *pool = TK__NEW(tk, tk__pool, 1);
    tk__worker *workers = TK__NEW(tk, tk__worker, threads);
    if (!pool || !workers ||
        !tk__check(tk, tk__monitor_init(&pool->monitor), TK_ERR_SYSTEM, "cannot make a lock")) {
        tk__free(tk, workers);
        tk__free(tk, pool);
        return;
    }
    tk->pool = pool;
    pool->workers = workers;
    pool->threads = threads;
    pool->started = 1;
    pool->process = tk__this_process();
    pool->spins = !tk->no_spinning;
    if (tk->job_system.run || tk__pool_start(pool)) {
        tk->threads = threads;
        return;
    }
    tk__raise(tk, TK_ERR_SYSTEM, "cannot start thread %d of %d", pool->started + 1, threads);
    tk__pool_destroy(tk);
}

TK__PRIVATE void tk__pool_deal(tk__pool *pool, int64_t count, int64_t tasks) {
    pool->count = count;
    pool->items_per_task = tk__ceil_div(count, tasks);
    // Tasks over many elements start on a cache line.
    if (pool->items_per_task > 256)
        pool->items_per_task = tk__round_up(pool->items_per_task, 16);
    tasks = tk__ceil_div(count, pool->items_per_task);
    pool->shares = (int)tk__min(tasks, pool->threads);
    for (int thread = 0; thread < pool->shares; thread++) {
        pool->workers[thread].next_task = (int)tk__ceil_div(tasks * thread, pool->shares);
        pool->workers[thread].end_task = (int)tk__ceil_div(tasks * (thread + 1), pool->shares);
    }
}

TK__PRIVATE void tk__pool_sleep_until_empty(tk__pool *pool) {
    tk__lock(&pool->monitor);
    tk__atomic_store(&pool->caller_sleeps, 1);
    while (tk__atomic_load(&pool->inside) > 0)
        tk__wait(&pool->monitor);
    tk__atomic_store(&pool->caller_sleeps, 0);
    tk__unlock(&pool->monitor);
}

// It looks for a fork only where it makes a system call anyway, and once in many jobs.
TK__PRIVATE void tk__pool_run(tk__pool *pool) {
    pool->last_job = (pool->last_job + 1) % (UINT_MAX / TK__JOB_STEP);
    tk__atomic_store(&pool->open_job, pool->last_job * TK__JOB_STEP + (unsigned)pool->shares);
    bool has_sleepers = tk__atomic_load(&pool->sleepers) > 0;
    if (has_sleepers || pool->last_job % TK__JOBS_PER_FORK_CHECK == 0)
        tk__pool_restart_after_fork(pool);
    if (has_sleepers)
        tk__pool_wake(pool);
    tk__pool_run_tasks(pool, 0);
    tk__atomic_store(&pool->open_job, 0u);
    for (unsigned round = 1; tk__atomic_load(&pool->inside) > 0; round++) {
        if (!pool->spins || tk__spin(round))
            tk__pool_restart_after_fork(pool);
        if (!pool->spins)
            tk__pool_sleep_until_empty(pool);
    }
}

// Stands for one of our threads, on one of the host's.
TK__PRIVATE void tk__hosted_job(void *pool, int thread) {
    uint64_t hosts_mode = tk__swap_float_mode(TK__KERNEL_FLOAT_MODE);
    tk__pool_run_tasks((tk__pool *)pool, thread);
    tk__swap_float_mode(hosts_mode);
}

// Runs `task` over `count` items, at least `grain` at a time. Where the cuts fall depends on the
// thread count, so an item's result must not depend on them.
TK__PRIVATE void tk__parallel(tk_context *tk, int64_t count, int64_t grain, tk__task task,
                              const void *job) {
    if (count <= 0)
        return;
    int64_t tasks = tk__min(count / tk__max(grain, 1), (int64_t)tk->threads * TK__TASKS_PER_THREAD);
    if (tasks > tk->threads && tasks < count)
        tasks -= tasks % tk->threads;
    tk__pool *pool = tasks > 1 ? tk->pool : NULL;
    if (pool) {
        pool->task = task;
        pool->job = job;
        tk__pool_deal(pool, count, tasks);
    }
    // The host may do work of its own while it waits, and so keeps its floating-point mode.
    if (pool && tk->job_system.run) {
        tk->job_system.run(tk__hosted_job, pool, pool->threads, tk->job_system.user);
        return;
    }
    uint64_t callers_mode = tk__swap_float_mode(TK__KERNEL_FLOAT_MODE);
    if (pool)
        tk__pool_run(pool);
    else
        task(job, 0, count, 0);
    tk__swap_float_mode(callers_mode);
}

// The grain for items of `elements` cheap elements each.
TK__PRIVATE int64_t tk__grain(int64_t elements) {
    return tk__ceil_div(TK__GRAIN, tk__max(elements, 1));
}
