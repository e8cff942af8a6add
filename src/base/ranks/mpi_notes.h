// How MPI's ranks learn that one has failed or left, or that all wait. MPI would wait for ever.
//
// Each rank counts the transfers that it starts with each other one, and its farewell carries those
// counts. Whoever has started more than that is waiting in vain.
#pragma once

#include "api/distributed.h"
#include "base/clock.h"
#include "base/text.h"

#ifdef TRAINKIT_MPI

// Seconds that the others get after a failure. The launcher kills them once one rank has gone.
#define TK__MPI_GRACE 3
#define TK__LAST_FAREWELL INT_MAX

// A rank is stuck after so many seconds, and one more for each megabyte that it has under way.
#ifndef TK__MPI_PATIENCE
#define TK__MPI_PATIENCE 10
#endif

typedef struct tk__mpi_counts {
    uint64_t collectives;
    uint64_t sends;
    uint64_t receives;
} tk__mpi_counts;

typedef struct tk__mpi_note {
    tk__mpi_counts counts; // of the writer with the reader
    int farewells;         // one for each context that has closed
    int unfinished;        // transfers
    uint64_t moves;        // starts and ends of transfers
    uint64_t roll_call;    // the last that rank 0 has made, or that another has answered
    char trouble[672];
} tk__mpi_note;

typedef struct tk__mpi_letter {
    tk__mpi_note note;
    MPI_Request request;
    struct tk__mpi_letter *next;
} tk__mpi_letter;

typedef struct tk__mpi_peer {
    tk__mpi_counts counts; // of this rank with it
    tk__mpi_note heard;    // its latest
} tk__mpi_peer;

typedef struct tk__mpi_post {
    MPI_Comm communicator; // for notes alone
    int rank;
    int size;
    tk__mpi_peer *peers;
    tk__mpi_letter *letters; // on their way
    tk__mpi_note own;
    bool was_content; // the trouble came after its farewell, so its program does not know of it
    double deadline;  // for all waiting after a failure; zero until that starts

    double bytes;           // of the transfers that it has started since none was unfinished
    uint64_t watched_moves; // its own, which have not changed since `still_since`
    double still_since;
    uint64_t moves_of_all; // at the last roll call
} tk__mpi_post;

// Never waits. A rank that cannot be told is left to the launcher.
TK__PRIVATE void tk__tell_mpi_ranks(tk__mpi_post *post) {
    for (int rank = 0; rank < post->size; rank++) {
        tk__mpi_letter *letter =
            rank == post->rank ? NULL : (tk__mpi_letter *)malloc(sizeof *letter);
        if (!letter)
            continue;
        letter->note = post->own;
        letter->note.counts = post->peers[rank].counts;
        letter->next = post->letters;
        post->letters = letter;
        if (MPI_Isend(&letter->note, (int)sizeof letter->note, MPI_BYTE, rank, 0,
                      post->communicator, &letter->request) != MPI_SUCCESS)
            letter->request = MPI_REQUEST_NULL;
    }
}

// Only the first trouble counts.
TK__PRIVATE void tk__report_mpi_trouble(tk__mpi_post *post, int rank, const char *what,
                                        const char *why) {
    if (post->own.trouble[0])
        return;
    tk__snprintf(post->own.trouble, sizeof post->own.trouble, "rank %d %s%.640s", rank, what, why);
    tk__tell_mpi_ranks(post);
}

TK__PRIVATE bool tk__check_mpi(tk__mpi_post *post, int code) {
    if (code == MPI_SUCCESS)
        return true;
    char why[MPI_MAX_ERROR_STRING] = "";
    int length;
    MPI_Error_string(code, why, &length);
    tk__report_mpi_trouble(post, post->rank, "failed in MPI: ", why);
    return false;
}

TK__PRIVATE void tk__forget_sent_letters(tk__mpi_post *post) {
    for (tk__mpi_letter **link = &post->letters; *link;) {
        tk__mpi_letter *letter = *link;
        int is_sent = 0;
        MPI_Test(&letter->request, &is_sent, MPI_STATUS_IGNORE);
        if (is_sent) {
            *link = letter->next;
            free(letter);
        } else {
            link = &letter->next;
        }
    }
}

TK__PRIVATE void tk__read_mpi_notes(tk__mpi_post *post) {
    MPI_Status status;
    int has_come = 0;
    while (tk__check_mpi(post,
                         MPI_Iprobe(MPI_ANY_SOURCE, 0, post->communicator, &has_come, &status)) &&
           has_come) {
        tk__mpi_note *note = &post->peers[status.MPI_SOURCE].heard;
        if (!tk__check_mpi(post, MPI_Recv(note, (int)sizeof *note, MPI_BYTE, status.MPI_SOURCE, 0,
                                          post->communicator, MPI_STATUS_IGNORE)))
            return;
        if (!post->own.trouble[0])
            memcpy(post->own.trouble, note->trouble, sizeof note->trouble);
    }
}

TK__PRIVATE bool tk__is_stuck(tk__mpi_post *post) {
    if (post->watched_moves != post->own.moves)
        post->still_since = tk_seconds();
    post->watched_moves = post->own.moves;
    return post->own.unfinished > 0 &&
           tk_seconds() - post->still_since > TK__MPI_PATIENCE + post->bytes / 1e6;
}

// Ranks that make different calls may wait for each other. So a stuck rank 0 calls the roll, and
// only stuck ranks answer: a busy one may take any time. If all answer twice, with no move between,
// none is left that could free another.
TK__PRIVATE void tk__take_part_in_roll_call(tk__mpi_post *post) {
    uint64_t latest = post->rank == 0 ? post->own.roll_call + 1 : post->peers[0].heard.roll_call;
    uint64_t moves = post->own.moves;
    for (int rank = 1; post->rank == 0 && rank < post->size; rank++) {
        if (post->peers[rank].heard.roll_call != post->own.roll_call)
            return;
        moves += post->peers[rank].heard.moves;
    }
    if (post->rank == 0 && moves == post->moves_of_all)
        tk__report_mpi_trouble(post, 0, "and all others wait for each other; ",
                               "all must make the same calls");
    if (latest == post->own.roll_call || post->own.trouble[0])
        return;
    post->moves_of_all = moves;
    post->own.roll_call = latest;
    tk__forget_sent_letters(post);
    tk__tell_mpi_ranks(post);
}

TK__PRIVATE const char *tk__find_mpi_trouble(tk__mpi_post *post) {
    tk__read_mpi_notes(post);
    for (int rank = 0; rank < post->size; rank++) {
        const tk__mpi_counts *ours = &post->peers[rank].counts;
        const tk__mpi_note *theirs = &post->peers[rank].heard;
        if (theirs->farewells > post->own.farewells &&
            (ours->collectives > theirs->counts.collectives ||
             ours->sends > theirs->counts.receives || ours->receives > theirs->counts.sends))
            tk__report_mpi_trouble(post, rank, "has ended, ",
                                   "but others still wait for it; all must make the same calls");
    }
    if (tk__is_stuck(post))
        tk__take_part_in_roll_call(post);
    return post->own.trouble[0] ? post->own.trouble : NULL;
}

TK__PRIVATE bool tk__have_all_said_farewell(const tk__mpi_post *post) {
    for (int rank = 0; rank < post->size; rank++) {
        if (rank != post->rank && post->peers[rank].heard.farewells < post->own.farewells)
            return false;
    }
    return !post->letters;
}

TK__PRIVATE bool tk__is_grace_over(tk__mpi_post *post) {
    if (post->own.trouble[0] && post->deadline == 0)
        post->deadline = tk_seconds() + TK__MPI_GRACE;
    return post->deadline != 0 && tk_seconds() > post->deadline;
}

// Waits for the others' farewells. Returns whether all came, with no transfer left unfinished.
TK__PRIVATE bool tk__say_farewell(tk__mpi_post *post, bool is_last) {
    fflush(stdout); // in case the launcher ends this rank
    post->own.farewells = is_last ? TK__LAST_FAREWELL : post->own.farewells + 1;
    tk__tell_mpi_ranks(post);
    bool is_content = !post->own.trouble[0];
    for (;;) {
        tk__read_mpi_notes(post);
        post->was_content = post->was_content || (is_content && post->own.trouble[0]);
        tk__forget_sent_letters(post);
        if (tk__have_all_said_farewell(post))
            break;
        if (tk__is_grace_over(post))
            return false;
        tk__sleep(0.002);
    }
    int unfinished = post->own.unfinished;
    for (int rank = 0; rank < post->size; rank++)
        unfinished += post->peers[rank].heard.unfinished;
    return unfinished == 0;
}

#endif
