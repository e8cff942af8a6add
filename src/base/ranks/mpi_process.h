// Starting and ending MPI, and the collectives of MPI_COMM_WORLD, which one context at a time has.
// They last as long as MPI, so that a rank that exits between contexts is missed too.
#pragma once

#include "base/ranks/mpi.h"
#include "base/thread.h"

#ifdef TRAINKIT_MPI

#include <signal.h>

// MPI belongs to the process, and so does this.
static struct {
    tk_collectives table;
    int claims;      // of contexts; only the first gets the table
    pid_t starter;   // zero if the program started MPI
    tk__text excuse; // an error in the flags, which the others hear of if this rank exits with it
} tk__mpi_process;

// MPI_Finalize waits for all ranks and transfers. Without it, the launcher ends the other ranks.
TK__PRIVATE void tk__end_mpi(void) {
    tk__mpi_world *world = (tk__mpi_world *)tk__mpi_process.table.world;
    if (getpid() != tk__mpi_process.starter || !tk__is_mpi_running() || !world)
        return;
    if (tk__mpi_process.excuse.text[0])
        tk__mpi_give_up(world, tk__mpi_process.excuse.text);
    tk__leave_mpi_world(world);
    if (!world->has_left_tidily) {
        if (world->post.was_content) // the job gets the status of the first rank to exit
            tk__sleep(1);
        return;
    }
    if (world->post.deadline != 0) { // another rank's grace may just have run out
        signal(SIGALRM, SIG_DFL);
        alarm(2 * TK__MPI_GRACE);
    }
    MPI_Finalize();
    if (world->post.deadline != 0)
        alarm(0);
}

TK__PRIVATE bool tk__release_mpi_world(void *handle) {
    tk__mpi_world *world = (tk__mpi_world *)handle;
    if (!world->has_left && tk__say_farewell(&world->post, false))
        tk__free_mpi_groups(world);
    bool is_quiet = world->post.own.unfinished == 0;
    tk__atomic_add(&tk__mpi_process.claims, -1);
    return is_quiet;
}

TK__PRIVATE void tk__open_mpi_process(void) {
    tk__mpi_process.table = tk_mpi_collectives(MPI_COMM_WORLD);
    if (tk__mpi_process.table.world)
        tk__mpi_process.table.close = tk__release_mpi_world;
}

// Does nothing if the program has started MPI.
TK__PRIVATE void tk__start_mpi(void) {
    int has_started = tk__mpi_process.table.world != NULL;
    int provided;
    if (!has_started)
        MPI_Initialized(&has_started);
    if (has_started || MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &provided) != MPI_SUCCESS)
        return;
    tk__mpi_process.starter = getpid();
    tk__open_mpi_process();
    atexit(tk__end_mpi);
}

// NULL if the new context is to be alone.
TK__PRIVATE const tk_collectives *tk__claim_mpi_world(void) {
    const tk_collectives *table = &tk__mpi_process.table;
    if (tk__atomic_add(&tk__mpi_process.claims, 1) == 1) {
        tk__mpi_process.excuse.text[0] = 0;
        tk__start_mpi();
        if (!table->world && tk__is_mpi_running())
            tk__open_mpi_process();
        if (table->world_size > 1 && !((const tk__mpi_world *)table->world)->has_left)
            return table;
    }
    tk__atomic_add(&tk__mpi_process.claims, -1);
    return table->trouble && !table->world ? table : NULL; // that one makes tk_create fail
}

// Whether this is a rank other than 0 of a job whose MPI we started.
TK__PRIVATE bool tk__is_later_rank(void) {
    tk__start_mpi();
    return tk__mpi_process.starter != 0 && tk__mpi_process.table.rank > 0;
}

#define tk__note_excuse(why) (tk__mpi_process.excuse = tk__format("%s", why))

#else

#define tk__claim_mpi_world() NULL
#define tk__is_later_rank() false
#define tk__note_excuse(why) ((void)0)

#endif
