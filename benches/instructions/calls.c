/* The counted calls of the C ABI. calls.rs makes the same ones in Rust. */
#include <mpi.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>

void turns_begin(int rank, int size), turns_end(void), count_begin(int lateness), count_end(const char *name);

enum { ROUNDS = 24, MOST_RANKS = 8, BLOCK = 128, ON_TIME = 0, LATE = 1, VERY_LATE = 40 };
static int rank, size, round_number, counts[MOST_RANKS], starts[MOST_RANKS];
static int64_t sent[MOST_RANKS * BLOCK], got[MOST_RANKS * BLOCK];

/* What rank `from` has at a position of its send buffer. */
static int64_t value(int from, int at) { return 1 + at + 10000 * from + 1000000 * round_number; }

static int64_t sum(int at) {
    int64_t total = 0;
    for (int from = 0; from < size; from++) total += value(from, at);
    return total;
}

static int exchanged(int count) {
    for (int at = 0; at < size * count; at++)
        if (got[at] != value(at / count, rank * count + at % count)) return 0;
    return 1;
}

static void prepare(int count) {
    for (int at = 0; at < MOST_RANKS * BLOCK; at++) got[at] = sent[at] = value(rank, at);
    for (int peer = 0; peer < size; peer++) counts[peer] = count, starts[peer] = peer * count;
}

#define COUNT(name, lateness, count, call, right) \
    for (round_number = 0; round_number < ROUNDS; round_number++) { \
        prepare(count); \
        count_begin(lateness); \
        call; \
        count_end(name); \
        if (!(right)) fprintf(stderr, "%s: wrong data on rank %d\n", name, rank), MPI_Abort(world, 1); \
    }

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    const MPI_Comm world = MPI_COMM_WORLD;
    const MPI_Datatype type = MPI_INT64_T;
    MPI_Comm_rank(world, &rank), MPI_Comm_size(world, &size);
    if (size > MOST_RANKS) MPI_Abort(world, 2);
    int next = (rank + 1) % size, previous = (rank + size - 1) % size, done;
    MPI_Request plan, idle, requests[2];
    MPI_Alltoall_init(sent, 1, type, got, 1, type, world, MPI_INFO_NULL, &plan);
    turns_begin(rank, size);

#define ALLTOALL(count) MPI_Alltoall(sent, count, type, got, count, type, world)
#define IALLTOALL MPI_Ialltoall(sent, 1, type, got, 1, type, world, requests)
#define ALLTOALLV(from) MPI_Alltoallv(from, counts, starts, type, got, counts, starts, type, world)
#define WAIT(request) MPI_Wait(request, MPI_STATUS_IGNORE)
    COUNT("alltoall", ON_TIME, 1, ALLTOALL(1), exchanged(1));
    COUNT("alltoall_1k", ON_TIME, BLOCK, ALLTOALL(BLOCK), exchanged(BLOCK));
    COUNT("alltoall_plan", ON_TIME, 1, (MPI_Start(&plan), WAIT(&plan)), exchanged(1));
    COUNT("ialltoall", ON_TIME, 1, (IALLTOALL, WAIT(requests)), exchanged(1));
    /* Ranks with a core each would spin. */
    if (size > 2) {
        COUNT("alltoall_late", LATE, 1, ALLTOALL(1), exchanged(1));
        COUNT("alltoall_very_late", VERY_LATE, 1, ALLTOALL(1), exchanged(1));
    }
    COUNT("ialltoall_late", LATE, 1, (IALLTOALL, sched_yield(), WAIT(requests)), exchanged(1));
    COUNT("alltoallv", ON_TIME, 1, ALLTOALLV(sent), exchanged(1));
    COUNT("alltoallv_changing", ON_TIME, 2 + round_number, ALLTOALLV(sent), exchanged(2 + round_number));
    COUNT("alltoallv_in_place", ON_TIME, 1, ALLTOALLV(MPI_IN_PLACE), exchanged(1));
    COUNT("reduce_scatter", ON_TIME, 1, MPI_Reduce_scatter_block(sent, got, 1, type, MPI_SUM, world), *got == sum(rank));
    COUNT("allreduce", ON_TIME, 1, MPI_Allreduce(sent, got, 1, type, MPI_SUM, world), *got == sum(0));
    COUNT("broadcast", ON_TIME, 1, MPI_Bcast(got, 1, type, 1, world), *got == value(1, 0));
    COUNT("barrier", ON_TIME, 1, MPI_Barrier(world), 1);
    COUNT("send_recv", ON_TIME, 1,
          (MPI_Send(sent, 1, type, next, 0, world), MPI_Recv(got, 1, type, previous, 0, world, MPI_STATUS_IGNORE)),
          *got == value(previous, 0));
    COUNT("isend_irecv", ON_TIME, 1,
          (MPI_Irecv(got, 1, type, previous, 0, world, requests), MPI_Isend(sent, 1, type, next, 0, world, requests + 1),
           MPI_Waitall(2, requests, MPI_STATUSES_IGNORE)),
          *got == value(previous, 0));

    MPI_Irecv(NULL, 0, type, previous, 1, world, &idle);
    COUNT("idle_test", ON_TIME, 1, MPI_Test(&idle, &done, MPI_STATUS_IGNORE), !done);
    COUNT("alltoall_beside_irecv", ON_TIME, 1, ALLTOALL(1), exchanged(1));
    MPI_Send(NULL, 0, type, next, 1, world);
    WAIT(&idle);

    turns_end();
    MPI_Request_free(&plan);
    return MPI_Finalize();
}
