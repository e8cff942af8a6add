// Calls each function of MPI's table of collectives, on three ranks.
#include "trainkit.h"

#include "expect.h"

#include <string.h>

enum {
    RANKS = 3,
    MANY = 300000 // more than MPI sends before the receiver asks
};

static void finish(const tk_collectives *table, void *transfer) {
    EXPECT(transfer != NULL);
    while (!table->is_done(table->world, transfer))
        EXPECT(!table->trouble(table->world));
}

// All three are under way at once, and are finished in another order.
static void check_collectives(const tk_collectives *table) {
    static float values[MANY];
    for (int i = 0; i < MANY; i++)
        values[i] = (float)(i * (table->rank + 1));
    int slots[RANKS] = {0};
    slots[table->rank] = 10 + table->rank;
    char word[] = {'r', (char)('0' + table->rank), 0};
    void *sum = table->sum(table->world, values, MANY);
    void *gather = table->all_gather(table->world, slots, sizeof *slots);
    finish(table, table->broadcast(table->world, word, sizeof word, 2));
    finish(table, gather);
    finish(table, sum);
    for (int i = 0; i < MANY; i++)
        EXPECT(values[i] == (float)(6 * i));
    EXPECT(slots[0] == 10 && slots[1] == 11 && slots[2] == 12);
    EXPECT(strcmp(word, "r2") == 0);
}

// These sums depend on the order of their terms.
static void check_same_bits(const tk_collectives *table, int count) {
    static float sums[RANKS * MANY];
    float *own = sums + table->rank * count;
    for (int i = 0; i < count; i++)
        own[i] = 1.0f / (float)(3 + i + 7 * table->rank);
    finish(table, table->sum(table->world, own, (size_t)count));
    finish(table, table->all_gather(table->world, sums, (size_t)count * sizeof *own));
    for (int i = 0; i < RANKS * count; i++)
        EXPECT(sums[i] == own[i % count]);
}

// Ranks 0 and 2 are 0 and 1 of their group.
static void check_messages(const tk_collectives *table) {
    void *group = table->split(table->world, table->rank % 2);
    EXPECT(group != NULL);
    int sent[] = {1, 2};
    int received[] = {0, 0};
    for (int i = 0; i < 2 && table->rank == 0; i++)
        finish(table, table->send(group, &sent[i], sizeof(int), 1));
    for (int i = 0; i < 2 && table->rank == 2; i++)
        finish(table, table->receive(group, &received[i], sizeof(int), 0));
    EXPECT(table->rank != 2 || (received[0] == 1 && received[1] == 2));
    float one = 1;
    finish(table, table->sum(group, &one, 1));
    EXPECT(one == (table->rank == 1 ? 1 : 2));
}

// Rank 1 leaves first. That is no trouble to the two others, who go on without it.
static void check_leaving(const tk_collectives *table) {
    void *group = table->split(table->world, table->rank % 2);
    for (double start = tk_seconds(); table->rank != 1 && tk_seconds() < start + 0.1;)
        EXPECT(!table->trouble(table->world));
    float one = 1;
    finish(table, table->sum(group, &one, 1));
    EXPECT(table->close(table->world));
}

static void check_trouble(const char *why, const char *expected) {
    tk_collectives table = tk_mpi_collectives(MPI_COMM_WORLD);
    static float nothing;
    if (table.rank == 1 && why)
        table.give_up(table.world, why);
    if (table.rank != 1 && !why) // MPI_Finalize will find it unfinished
        table.sum(table.world, &nothing, 1);
    while (table.rank != 1 && !table.trouble(table.world))
        continue;
    EXPECT(table.rank == 1 || strstr(table.trouble(table.world), expected));
    EXPECT(table.close(table.world) == (why || table.rank == 1));
}

static void check_refusal(MPI_Comm communicator) {
    tk_collectives table = tk_mpi_collectives(communicator);
    tk_context *tk = tk_create(&(tk_context_desc){.collectives = &table});
    EXPECT(strstr(tk_error(tk), "MPI is not running, or could not duplicate") != NULL);
    tk_destroy(tk);
}

int main(int argc, char **argv) {
    check_refusal(MPI_COMM_WORLD);
    MPI_Init(&argc, &argv);
    check_refusal(MPI_COMM_NULL);
    tk_collectives table = tk_mpi_collectives(MPI_COMM_WORLD);
    EXPECT(table.world_size == RANKS && table.cores >= 1);
    check_collectives(&table);
    check_same_bits(&table, 50);
    check_same_bits(&table, MANY);
    check_messages(&table);
    check_leaving(&table);
    check_trouble("no %s luck", "rank 1 failed: no %s luck");
    check_trouble(NULL, "rank 1 has ended");
    MPI_Finalize();
    printf("rank %d is content\n", table.rank);
    return 0;
}
