// The table of collectives for MPI. It is made before its context, so its memory is from malloc.
#pragma once

#include "base/cpu.h"
#include "base/ranks/mpi_notes.h"

#ifdef TRAINKIT_MPI

typedef struct tk__mpi_group {
    MPI_Comm communicator;
    int size;
    int *members; // their ranks in the world
    tk__mpi_post *post;
    struct tk__mpi_group *next;
} tk__mpi_group;

typedef struct tk__mpi_world {
    tk__mpi_group group; // first, so that the world is a group; the others follow from it
    tk__mpi_post post;
    int key; // of the attribute through which MPI_Finalize calls us
    bool spans_hosts;
    bool has_left;
    bool has_left_tidily;
} tk__mpi_world;

// A request for a transfer that is about to start; NULL once there is trouble.
TK__PRIVATE MPI_Request *tk__new_mpi_request(const tk__mpi_group *group, size_t bytes) {
    tk__mpi_post *post = group->post;
    post->bytes = (post->own.unfinished > 0 ? post->bytes : 0) + (double)bytes;
    post->own.moves++;
    return post->own.trouble[0] ? NULL : (MPI_Request *)malloc(sizeof(MPI_Request));
}

TK__PRIVATE void *tk__book_mpi_transfer(const tk__mpi_group *group, MPI_Request *request,
                                        int code) {
    if (tk__check_mpi(group->post, code)) {
        group->post->own.unfinished++;
        return request;
    }
    free(request);
    return NULL;
}

TK__PRIVATE tk__mpi_counts *tk__mpi_counts_with(const tk__mpi_group *group, int member) {
    return &group->post->peers[group->members[member]].counts;
}

TK__PRIVATE void *tk__book_mpi_collective(const tk__mpi_group *group, MPI_Request *request,
                                          int code) {
    for (int member = 0; member < group->size; member++)
        tk__mpi_counts_with(group, member)->collectives++;
    return tk__book_mpi_transfer(group, request, code);
}

TK__PRIVATE void *tk__mpi_sum(void *handle, float *values, size_t count) {
    const tk__mpi_group *group = (const tk__mpi_group *)handle;
    MPI_Request *request = tk__new_mpi_request(group, count * sizeof *values);
    if (!request)
        return NULL;
    int code = MPI_Iallreduce(MPI_IN_PLACE, values, (int)count, MPI_FLOAT, MPI_SUM,
                              group->communicator, request);
    return tk__book_mpi_collective(group, request, code);
}

TK__PRIVATE void *tk__mpi_all_gather(void *handle, void *slots, size_t size) {
    const tk__mpi_group *group = (const tk__mpi_group *)handle;
    MPI_Request *request = tk__new_mpi_request(group, size * (size_t)group->size);
    if (!request)
        return NULL;
    int code = MPI_Iallgather(MPI_IN_PLACE, 0, MPI_BYTE, slots, (int)size, MPI_BYTE,
                              group->communicator, request);
    return tk__book_mpi_collective(group, request, code);
}

TK__PRIVATE void *tk__mpi_broadcast(void *handle, void *data, size_t size, int root) {
    const tk__mpi_group *group = (const tk__mpi_group *)handle;
    MPI_Request *request = tk__new_mpi_request(group, size);
    if (!request)
        return NULL;
    int code = MPI_Ibcast(data, (int)size, MPI_BYTE, root, group->communicator, request);
    return tk__book_mpi_collective(group, request, code);
}

TK__PRIVATE void *tk__mpi_send(void *handle, const void *data, size_t size, int to) {
    const tk__mpi_group *group = (const tk__mpi_group *)handle;
    MPI_Request *request = tk__new_mpi_request(group, size);
    if (!request)
        return NULL;
    tk__mpi_counts_with(group, to)->sends++;
    int code = MPI_Isend(data, (int)size, MPI_BYTE, to, 0, group->communicator, request);
    return tk__book_mpi_transfer(group, request, code);
}

TK__PRIVATE void *tk__mpi_receive(void *handle, void *data, size_t size, int from) {
    const tk__mpi_group *group = (const tk__mpi_group *)handle;
    MPI_Request *request = tk__new_mpi_request(group, size);
    if (!request)
        return NULL;
    tk__mpi_counts_with(group, from)->receives++;
    int code = MPI_Irecv(data, (int)size, MPI_BYTE, from, 0, group->communicator, request);
    return tk__book_mpi_transfer(group, request, code);
}

// After trouble nothing counts as done, since a request that has failed would seem so next time.
TK__PRIVATE bool tk__mpi_is_done(void *handle, void *transfer) {
    tk__mpi_world *world = (tk__mpi_world *)handle;
    int is_done = 0;
    if (world->post.own.trouble[0] ||
        !tk__check_mpi(&world->post,
                       MPI_Test((MPI_Request *)transfer, &is_done, MPI_STATUS_IGNORE)) ||
        !is_done)
        return false;
    world->post.own.unfinished--;
    world->post.own.moves++;
    free(transfer);
    return true;
}

TK__PRIVATE void *tk__mpi_split(void *handle, int color) {
    tk__mpi_world *world = (tk__mpi_world *)handle;
    tk__mpi_post *post = &world->post;
    tk__mpi_group *group =
        (tk__mpi_group *)malloc(sizeof *group + (size_t)post->size * sizeof *group->members);
    if (!group || !tk__check_mpi(post, MPI_Comm_split(world->group.communicator, color, post->rank,
                                                      &group->communicator))) {
        free(group);
        return NULL;
    }
    MPI_Comm_size(group->communicator, &group->size);
    group->members = (int *)(group + 1);
    group->post = post;
    group->next = world->group.next;
    world->group.next = group;
    int code =
        MPI_Allgather(&post->rank, 1, MPI_INT, group->members, 1, MPI_INT, group->communicator);
    return tk__check_mpi(post, code) ? group : NULL;
}

TK__PRIVATE void tk__mpi_give_up(void *handle, const char *why) {
    tk__mpi_post *post = &((tk__mpi_world *)handle)->post;
    tk__report_mpi_trouble(post, post->rank, "failed: ", why);
}

TK__PRIVATE const char *tk__mpi_trouble(void *handle) {
    tk__mpi_world *world = (tk__mpi_world *)handle;
    if (!world)
        return "MPI is not running, or could not duplicate the communicator";
    return world->has_left ? world->post.own.trouble : tk__find_mpi_trouble(&world->post);
}

TK__PRIVATE void tk__free_mpi_groups(tk__mpi_world *world) {
    while (world->group.next) {
        tk__mpi_group *group = world->group.next;
        world->group.next = group->next;
        MPI_Comm_free(&group->communicator);
        free(group);
    }
}

// The world's last use of MPI. Unfinished transfers keep their communicators.
TK__PRIVATE void tk__leave_mpi_world(tk__mpi_world *world) {
    if (world->has_left)
        return;
    world->has_left = true;
    world->has_left_tidily = tk__say_farewell(&world->post, true);
    if (!world->post.own.trouble[0])
        strcpy(world->post.own.trouble, "MPI has been finalised");
    if (!world->has_left_tidily)
        return;
    tk__free_mpi_groups(world);
    MPI_Comm_free(&world->group.communicator);
    MPI_Comm_free(&world->post.communicator);
    // Over TCP, MPICH 4.0 can hang if one rank starts to finalise while another still polls.
    if (world->spans_hosts)
        tk__sleep(0.1);
}

// MPI_Finalize first deletes the attributes of MPI_COMM_SELF, which brings us here.
TK__PRIVATE int tk__leave_with_attribute(MPI_Comm self, int key, void *world, void *unused) {
    (void)self;
    (void)key;
    (void)unused;
    tk__leave_mpi_world((tk__mpi_world *)world);
    return MPI_SUCCESS;
}

TK__PRIVATE bool tk__mpi_close(void *handle) {
    tk__mpi_world *world = (tk__mpi_world *)handle;
    if (!world->has_left) {
        MPI_Comm_delete_attr(MPI_COMM_SELF, world->key);
        MPI_Comm_free_keyval(&world->key);
    }
    bool is_quiet = world->post.own.unfinished == 0;
    free(world);
    return is_quiet;
}

// Cores are shared with the ranks that may run on any of them, and a quota with all on the host.
TK__PRIVATE int tk__share_of_cores(tk__mpi_world *world) {
    MPI_Comm host;
    if (MPI_Comm_split_type(world->group.communicator, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL,
                            &host) != MPI_SUCCESS)
        return 1;
    int ranks = 1;
    int sharers = 0;
    MPI_Comm_size(host, &ranks);
    world->spans_hosts = ranks < world->group.size;
    tk__text ours = tk__allowed_cpus();
    for (int rank = 0; rank < ranks; rank++) {
        tk__text theirs = ours;
        MPI_Bcast(theirs.text, (int)sizeof theirs.text, MPI_CHAR, rank, host);
        sharers += tk__cpu_lists_overlap(ours.text, theirs.text);
    }
    MPI_Comm_free(&host);
    int64_t cores = tk__allowed_cores() / tk__max(sharers, 1);
    return (int)tk__max(tk__min(cores, tk__cgroup_cores() / ranks), 1);
}

TK__PRIVATE tk__mpi_world *tk__open_mpi_world(MPI_Comm communicator) {
    int size = 0;
    int is_between_groups = 0;
    if (communicator == MPI_COMM_NULL || MPI_Comm_size(communicator, &size) != MPI_SUCCESS ||
        MPI_Comm_test_inter(communicator, &is_between_groups) != MPI_SUCCESS || is_between_groups)
        return NULL;
    tk__mpi_world *world = (tk__mpi_world *)calloc(
        1, sizeof *world + (size_t)size * (sizeof(tk__mpi_peer) + sizeof(int)));
    if (!world || MPI_Comm_dup(communicator, &world->group.communicator) != MPI_SUCCESS ||
        MPI_Comm_set_errhandler(world->group.communicator, MPI_ERRORS_RETURN) != MPI_SUCCESS ||
        MPI_Comm_dup(world->group.communicator, &world->post.communicator) != MPI_SUCCESS ||
        MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, tk__leave_with_attribute, &world->key,
                               NULL) != MPI_SUCCESS ||
        MPI_Comm_set_attr(MPI_COMM_SELF, world->key, world) != MPI_SUCCESS) {
        free(world);
        return NULL;
    }
    MPI_Comm_rank(communicator, &world->post.rank);
    world->post.size = size;
    world->post.peers = (tk__mpi_peer *)(world + 1);
    world->group.size = size;
    world->group.members = (int *)(world->post.peers + size);
    world->group.post = &world->post;
    for (int rank = 0; rank < size; rank++)
        world->group.members[rank] = rank;
    return world;
}

TK__PRIVATE bool tk__is_mpi_running(void) {
    int has_started = 0;
    int has_ended = 0;
    MPI_Initialized(&has_started);
    MPI_Finalized(&has_ended);
    return has_started && !has_ended;
}

TK_API tk_collectives tk_mpi_collectives(MPI_Comm communicator) {
    tk_collectives table = TK__ZERO;
    tk__mpi_world *world = tk__is_mpi_running() ? tk__open_mpi_world(communicator) : NULL;
    table.trouble = tk__mpi_trouble;
    if (!world)
        return table;
    table.rank = world->post.rank;
    table.world_size = world->post.size;
    table.cores = tk__share_of_cores(world);
    table.world = world;
    table.sum = tk__mpi_sum;
    table.all_gather = tk__mpi_all_gather;
    table.broadcast = tk__mpi_broadcast;
    table.send = tk__mpi_send;
    table.receive = tk__mpi_receive;
    table.is_done = tk__mpi_is_done;
    table.split = tk__mpi_split;
    table.give_up = tk__mpi_give_up;
    table.close = tk__mpi_close;
    return table;
}

#endif
