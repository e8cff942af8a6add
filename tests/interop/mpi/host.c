// A program that has started MPI itself, and has messages of its own. Of its four ranks, the even
// and the odd ones each train a model.
#include "trainkit.h"

#include "expect.h"

#include <string.h>

// Returns the sum of what the trained model makes of one input.
static double train(tk_context *tk, int seed) {
    tk_module *model = tk_mlp(tk, &(tk_mlp_desc){.inputs = 10, .hidden = {8}, .outputs = 10});
    tk_dataset *data = tk_argmax_dataset(tk, &(tk_argmax_desc){.size = 64, .seed = (uint64_t)seed});
    tk_trainer_desc desc = {
        .model = model,
        .train = {.dataset = data, .batch_size = 8 / tk_world_size(tk)},
        .duration = seed == 0 ? "5ba" : "12ba",
    };
    tk_fit(tk_trainer_create(tk, &desc));
    double sum = tk_item(tk, tk_sum(tk, tk_forward(model, tk_full(tk, TK_SHAPE(1, 10), 1)), NULL));
    EXPECT(tk_exit_status(tk) == 0);
    return sum;
}

static void train_apart(MPI_Comm half, int rank) {
    int theirs = -1;
    MPI_Request request; // it would catch any message of ours that strayed
    MPI_Irecv(&theirs, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, half, &request);
    tk_collectives table = tk_mpi_collectives(half);
    tk_context *tk = tk_create(&(tk_context_desc){.collectives = &table});
    EXPECT(tk_rank(tk) == rank / 2 && tk_world_size(tk) == 2);
    double together = train(tk, rank % 2);
    tk_destroy(tk);
    MPI_Send(&rank, 1, MPI_INT, 1 - rank / 2, 0, half);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    EXPECT(theirs == (rank + 2) % 4);

    table = tk_mpi_collectives(MPI_COMM_SELF);
    tk = tk_create(&(tk_context_desc){.threads = 1, .collectives = &table});
    printf("%d %.9g %.9g\n", rank, together, train(tk, rank % 2));
    fflush(stdout);
    tk_destroy(tk);
}

// One context at a time has all ranks.
static tk_context *join_world(void) {
    tk_context *tk = tk_create(NULL);
    tk_context *second = tk_create(&(tk_context_desc){.threads = 1});
    double one = 1;
    tk_sum_over_ranks(tk, &one, 1);
    EXPECT(one == 4 && tk_world_size(second) == 1 && !tk_failed(second));
    tk_destroy(second);
    return tk;
}

int main(int argc, char **argv) {
    int rank;
    MPI_Comm half;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &half);
    EXPECT(tk_parse_flags(argc, argv, NULL, NULL)); // which must leave stdout alone
    train_apart(half, rank);
    MPI_Comm_free(&half);
    tk_destroy(join_world());

    tk_context *late = join_world();
    MPI_Finalize();
    double one = 1;
    tk_sum_over_ranks(late, &one, 1);
    EXPECT(strstr(tk_error(late), "MPI has been finalised") != NULL);
    tk_destroy(late);
    return 0;
}
