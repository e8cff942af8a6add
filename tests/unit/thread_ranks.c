// A table of collectives for threads of one process.
//
// Each rank that starts a transfer leaves a copy of its bytes at a meeting. Once all have come,
// each takes the result from the copies. It is as strict as MPI may be: a transfer ends only when
// it is polled, a send waits for its receive, and memory that awaits a result holds NaNs meanwhile.
#define _XOPEN_SOURCE 700
#include "thread_ranks.h"

_Thread_local int sums_started;

#if defined(TRAINKIT_DISTRIBUTED) && !defined(TRAINKIT_NO_THREADS) && !defined(__wasm__)

#include <pthread.h>
#include <sched.h>
#ifdef __GLIBC__
#include <malloc.h>
#endif

#define SECONDS_OF_DEADLOCK 5

typedef enum transfer_kind {
    SUM,
    GATHER,
    BROADCAST,
    MESSAGE // a broadcast among two
} transfer_kind;

// Here ranks go by their numbers in the world, and a set of them has a bit for each.
typedef struct meeting {
    int split; // of the group
    unsigned expected;
    transfer_kind kind;
    size_t size; // of each rank's bytes
    int root;
    unsigned arrived;
    unsigned left;
    char *copies[MOST_RANKS];
    struct meeting *next;
} meeting;

typedef struct job {
    pthread_mutex_t lock; // guards the rest
    meeting *meetings;    // the oldest first
    unsigned closed;
    unsigned stuck; // the ranks that have waited since the last progress
    double last_progress;
    char trouble[1200];
} job;

// One rank's handle for a group. A rank's groups are a list, which starts with its world.
typedef struct group {
    job *job;
    int self;
    int split; // 0 for the world, and then 1, 2, ... for the calls of `split`
    unsigned members;
    struct group *next;
    struct transfer *transfers; // in the world: all of this rank's that are under way
    struct group *world;
} group;

typedef struct transfer {
    meeting *meeting;
    char *data;
    size_t size;
    bool only_gives;
    bool was_polled;
    struct transfer *next;
} transfer;

static int count_of(unsigned ranks) {
    return __builtin_popcount(ranks);
}

// The number in the world of a group's rank.
static int member(unsigned members, int rank) {
    for (; rank > 0; rank--)
        members &= members - 1;
    return __builtin_ctz(members);
}

static int own_rank(const group *in) {
    return count_of(in->members & ((1u << in->self) - 1));
}

static void note_progress(job *all) {
    all->stuck = 0;
    all->last_progress = tk_seconds();
}

static bool are_in_one_queue(const meeting *a, const meeting *b) {
    return a->split == b->split && a->expected == b->expected &&
           (a->kind == MESSAGE) == (b->kind == MESSAGE) &&
           (a->kind != MESSAGE || a->root == b->root);
}

// The oldest meeting of its queue that still lacks this rank, or a new one. NULL if they differ.
static meeting *arrive(job *all, int self, const meeting *wanted, const char *bytes) {
    meeting **place = &all->meetings;
    while (*place && (!are_in_one_queue(*place, wanted) || (*place)->arrived >> self & 1))
        place = &(*place)->next;
    if (!*place)
        *place = memcpy(malloc(sizeof *wanted), wanted, sizeof *wanted);
    meeting *at = *place;
    if (!CHECK_THAT(at->kind == wanted->kind && at->size == wanted->size &&
                        at->root == wanted->root,
                    "rank %d starts transfer %d of %zu bytes, but another %d of %zu", self,
                    (int)wanted->kind, wanted->size, (int)at->kind, at->size))
        return NULL;
    at->copies[self] = memcpy(malloc(at->size), bytes, at->size);
    at->arrived |= 1u << self;
    note_progress(all);
    return at;
}

static void *start(group *in, transfer_kind kind, void *data, size_t size, int root, int other) {
    meeting wanted = {in->split, in->members, kind, size, .root = member(in->members, root)};
    if (kind == MESSAGE)
        wanted.expected = 1u << wanted.root | 1u << member(in->members, other);
    size_t offset = kind == GATHER ? (size_t)own_rank(in) * size : 0;
    pthread_mutex_lock(&in->job->lock);
    meeting *at = arrive(in->job, in->self, &wanted, (char *)data + offset);
    pthread_mutex_unlock(&in->job->lock);
    if (!at)
        return NULL;
    transfer *started = malloc(sizeof *started);
    *started = (transfer){at, data, kind == GATHER ? (size_t)count_of(in->members) * size : size,
                          .only_gives = kind >= BROADCAST && wanted.root == in->self,
                          .next = in->world->transfers};
    if (!started->only_gives)
        memset(data, 0xff, started->size);
    return in->world->transfers = started;
}

static void *sum(void *in, float *values, size_t count) {
    sums_started++;
    return start(in, SUM, values, count * sizeof *values, 0, 0);
}

static void *all_gather(void *in, void *slots, size_t size) {
    return start(in, GATHER, slots, size, 0, 0);
}

static void *broadcast(void *in, void *data, size_t size, int root) {
    return start(in, BROADCAST, data, size, root, 0);
}

static void *send_to(void *in, const void *data, size_t size, int to) {
    return start(in, MESSAGE, (void *)(uintptr_t)data, size, own_rank(in), to);
}

static void *receive_from(void *in, void *data, size_t size, int from) {
    return start(in, MESSAGE, data, size, from, own_rank(in));
}

static void take_result(const meeting *at, char *data) {
    memcpy(data, at->copies[at->root], at->size);
    for (int rank = 1; at->kind < BROADCAST && rank < count_of(at->expected); rank++) {
        const void *theirs = at->copies[member(at->expected, rank)];
        if (at->kind == GATHER)
            memcpy(data + (size_t)rank * at->size, theirs, at->size);
        for (size_t i = 0; at->kind == SUM && i < at->size / sizeof(float); i++)
            ((float *)(void *)data)[i] += ((const float *)theirs)[i];
    }
}

static bool is_untouched(const transfer *own) {
    if (own->only_gives)
        return memcmp(own->data, own->meeting->copies[own->meeting->root], own->size) == 0;
    return own->data[0] == '\xff' && memcmp(own->data, own->data + 1, own->size - 1) == 0;
}

static void end_meeting(job *all, meeting *at) {
    meeting **place = &all->meetings;
    while (*place != at)
        place = &(*place)->next;
    *place = at->next;
    for (int rank = 0; rank < MOST_RANKS; rank++)
        free(at->copies[rank]);
    free(at);
}

static void forget(group *world, transfer *own) {
    transfer **place = &world->transfers;
    while (*place && *place != own)
        place = &(*place)->next;
    *place = own->next;
    free(own);
}

static bool is_done(void *handle, void *started) {
    group *world = handle;
    transfer *own = started;
    meeting *at = own->meeting;
    pthread_mutex_lock(&world->job->lock);
    bool ends = own->was_polled && at->arrived == at->expected;
    own->was_polled = true;
    if (ends) {
        CHECK_THAT(is_untouched(own), "rank %d wrote to the memory of a transfer", world->self);
        if (!own->only_gives)
            take_result(at, own->data);
        at->left |= 1u << world->self;
        if (at->left == at->expected)
            end_meeting(world->job, at);
        note_progress(world->job);
        forget(world, own);
    }
    pthread_mutex_unlock(&world->job->lock);
    return ends;
}

static void give_up(void *handle, const char *why) {
    group *world = handle;
    job *all = world->job;
    pthread_mutex_lock(&all->lock);
    if (!all->trouble[0])
        snprintf(all->trouble, sizeof all->trouble, "rank %d failed: %s", world->self, why);
    pthread_mutex_unlock(&all->lock);
}

// Only a rank that waits asks this.
static const char *trouble(void *handle) {
    group *world = handle;
    job *all = world->job;
    pthread_mutex_lock(&all->lock);
    for (const transfer *own = world->transfers; own && !all->trouble[0]; own = own->next) {
        unsigned gone = own->meeting->expected & ~own->meeting->arrived & all->closed;
        if (gone)
            snprintf(all->trouble, sizeof all->trouble, "rank %d has ended", member(gone, 0));
    }
    all->stuck |= 1u << world->self;
    if (!all->trouble[0] && (all->stuck | all->closed) == world->members &&
        !CHECK_THAT(tk_seconds() - all->last_progress < SECONDS_OF_DEADLOCK, "deadlock"))
        strcpy(all->trouble, "all ranks wait for each other");
    const char *text = all->trouble[0] ? all->trouble : NULL;
    pthread_mutex_unlock(&all->lock);
    return text;
}

static void *split(void *handle, int color) {
    group *world = handle;
    int colors[MOST_RANKS] = {0};
    colors[world->self] = color;
    void *gathering = all_gather(world, colors, sizeof color);
    for (; !gathering || !is_done(world, gathering); sched_yield()) {
        if (!gathering || trouble(world))
            return NULL;
    }
    group *part = malloc(sizeof *part);
    *part = (group){world->job, world->self, world->next ? world->next->split + 1 : 1,
                    .next = world->next, .world = world};
    for (int rank = 0; rank < count_of(world->members); rank++)
        part->members |= (unsigned)(colors[rank] == color) << rank;
    return world->next = part;
}

// No rank touches another's memory, so unfinished transfers do no harm.
static bool close_world(void *handle) {
    group *world = handle;
    while (world->transfers)
        forget(world, world->transfers);
    while (world->next) {
        group *part = world->next;
        world->next = part->next;
        free(part);
    }
    pthread_mutex_lock(&world->job->lock);
    world->job->closed |= 1u << world->self;
    pthread_mutex_unlock(&world->job->lock);
    return true;
}

typedef struct rank_thread {
    pthread_t thread;
    group world;
    tk_context_desc desc;
    rank_function *run;
    void *user;
} rank_thread;

static void *run_rank(void *argument) {
    rank_thread *self = argument;
    int rank = self->world.self;
    tk_collectives table = {
        .rank = rank,
        .world_size = count_of(self->world.members),
        .world = &self->world,
        .sum = sum,
        .all_gather = all_gather,
        .broadcast = broadcast,
        .send = send_to,
        .receive = receive_from,
        .is_done = is_done,
        .split = split,
        .give_up = give_up,
        .trouble = trouble,
        .close = close_world,
    };
    counted_heap heap = {0};
    tk_context_desc desc = self->desc;
    desc.collectives = &table;
    desc.threads = desc.threads ? desc.threads : 1;
    desc.print = desc.print ? desc.print : capture_printing;
    desc.allocator = desc.allocator.allocate ? desc.allocator : counting_allocator(&heap);
    tk_context *tk = tk_create(&desc);
    self->run(tk, self->user);
    CHECK_THAT(!tk || !tk_failed(tk), "rank %d has failed: %s", rank, tk_error(tk));
    tk_destroy(tk);
    close_world(&self->world); // in case no context could be made
    CHECK_THAT(heap.live_bytes == 0, "rank %d leaked %lld bytes", rank, (long long)heap.live_bytes);
    return NULL;
}

bool run_ranks_with(int world_size, const tk_context_desc *descs, rank_function *run, void *user) {
    if (!CHECK(world_size >= 1 && world_size <= MOST_RANKS))
        return false;
#ifdef __GLIBC__
    // A split calls this. Under a sanitizer it is the first use of glibc's own heap, and two
    // threads must not set that up at once.
    malloc_trim(0);
#endif
    job all = {.lock = PTHREAD_MUTEX_INITIALIZER};
    rank_thread ranks[MOST_RANKS];
    pthread_attr_t roomy; // some systems give a thread little stack
    pthread_attr_init(&roomy);
    pthread_attr_setstacksize(&roomy, 8 << 20);
    for (int rank = 0; rank < world_size; rank++) {
        rank_thread *own = &ranks[rank];
        *own = (rank_thread){.desc = descs[rank], .run = run, .user = user};
        own->world = (group){&all, rank, .members = (1u << world_size) - 1, .world = &own->world};
        if (pthread_create(&own->thread, &roomy, run_rank, own) != 0)
            abort();
    }
    for (int rank = 0; rank < world_size; rank++)
        pthread_join(ranks[rank].thread, NULL);
    pthread_attr_destroy(&roomy);
    while (all.meetings)
        end_meeting(&all, all.meetings);
    return true;
}

#else

bool run_ranks_with(int world_size, const tk_context_desc *descs, rank_function *run, void *user) {
    (void)world_size;
    (void)descs;
    (void)run;
    (void)user;
    skip_test("several ranks need threads and TRAINKIT_DISTRIBUTED");
    return false;
}

#endif

bool run_ranks(int world_size, rank_function *run, void *user) {
    static const tk_context_desc defaults[MOST_RANKS];
    return run_ranks_with(world_size, defaults, run, user);
}
