// Looking for a fork takes a system call, which must stay off the hot paths.

#include "faults.h"

TEST(getpid_is_not_called_by_the_allocator_of_one_thread) {
    static char buffer[1 << 18];
    (void)tk;
    for (int is_fixed = 0; is_fixed < 2; is_fixed++) {
        tk_context *own = tk_create(&(tk_context_desc){.threads = 1,
                                                       .buffer = is_fixed ? buffer : NULL,
                                                       .buffer_size = is_fixed * sizeof buffer});
        getpid_calls = 0;
        for (int i = 0; i < 50; i++)
            tk_full(own, TK_SHAPE(8), 1);
        CHECK(!tk_failed(own) && tk_memory(own).allocator_calls > 50 && getpid_calls == 0);
        tk_destroy(own);
    }
}

TEST(getpid_is_called_once_for_a_batch_from_a_ring) {
    tk_ring *ring = tk_ring_create(tk, &(tk_ring_desc){.capacity = 4, .fields = {{"input"}}});
    CHECK(tk_ring_add(ring, (const void *[]){(float[]){1, 2, 3}}, 3));
    tk_loader *loader = tk_loader_create(
        tk, &(tk_loader_desc){.dataset = tk_ring_dataset(ring, 64, 0), .batch_size = 32});
    for (int i = 0; i < 2; i++) {
        getpid_calls = 0;
        CHECK(tk_next_batch(loader, &(tk_batch){0}));
        CHECK_THAT(getpid_calls == 1, "%d calls", (int)getpid_calls);
    }
}
