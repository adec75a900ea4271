/* Every call that `selvedge accelerate` takes, and some that it declines, each checked against its definition.
 *
 *   exchanges [CASE]      # on 2 to 8 ranks of any MPI; a failed check aborts with 99
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

#include "../../mpi/tests/check.h"

enum { MOST = 8 };

static int item(int from, int to, int at) { return 100003 * (from * MOST + to) + at; }

/* The ints of a block, as a datatype and a count: bare, in one contiguous type, with gaps, or with each pair backwards. */
typedef struct {
    MPI_Datatype type;
    int ints, step, backwards;
} Items;

static Items items_of(int layout) {
    Items items = {MPI_INT, 1, 1, 0};
    if (layout == 1) MPI_Type_contiguous(items.ints = 2, MPI_INT, &items.type);
    if (layout == 2) MPI_Type_create_resized(MPI_INT, 0, (items.step = 2) * sizeof(int), &items.type);
    if (layout == 3) MPI_Type_create_indexed_block(items.ints = 2, items.backwards = 1, (int[]){1, 0}, MPI_INT, &items.type);
    if (layout) MPI_Type_commit(&items.type);
    return items;
}

/* Form 0 is alltoall, 1 alltoallv and 2 alltoallw. Each rank lays out its data in its own way. */
static void exchange(MPI_Comm comm, int form, int n, int layout, int in_place) {
    int rank, size, counts[MOST], starts[MOST], bytes[MOST], first[MOST], total = 0;
    MPI_Datatype types[MOST];
    MPI_Comm_rank(comm, &rank), MPI_Comm_size(comm, &size);
    Items of = items_of(layout ? (layout + rank) % 4 : 0);
    for (int peer = 0; peer < size; peer++) {
        int len = form ? n * ((rank + peer) % 3) : n;
        first[peer] = total, total += len + (form ? 2 : 0), types[peer] = of.type;
        counts[peer] = len / of.ints, starts[peer] = first[peer] / of.ints, bytes[peer] = first[peer] * of.step * sizeof(int);
    }
    int *recv = calloc(total * of.step, sizeof(int)), *send = in_place ? recv : calloc(total * of.step, sizeof(int));
    for (int peer = 0; peer < size; peer++)
        for (int i = 0; i < counts[peer] * of.ints; i++) send[(first[peer] + (i ^ of.backwards)) * of.step] = item(rank, peer, i);
    void *from = in_place ? MPI_IN_PLACE : send;
    if (form == 0) MPI_Alltoall(from, *counts, of.type, recv, *counts, of.type, comm);
    if (form == 1) MPI_Alltoallv(from, counts, starts, of.type, recv, counts, starts, of.type, comm);
    if (form == 2) MPI_Alltoallw(from, counts, bytes, types, recv, counts, bytes, types, comm);
    for (int peer = 0; peer < size; peer++)
        for (int i = 0; i < counts[peer] * of.ints; i++) {
            int *came = recv + (first[peer] + (i ^ of.backwards)) * of.step;
            CHECK(*came == item(peer, rank, i)), *came = 0;
        }
    for (int i = 0; i < total * of.step; i++) CHECK(recv[i] == 0);
    if (of.type != MPI_INT) MPI_Type_free(&of.type);
    if (!in_place) free(send);
    free(recv);
}

/* Form 0 is allreduce, 1 reduce_scatter_block and 2 reduce_scatter. */
#define REDUCTION(name, type, datatype, op, combine) \
    static void name(MPI_Comm comm, int form, int n, int in_place) { \
        int rank, size, counts[MOST], first = 0, total = 0; \
        MPI_Comm_rank(comm, &rank), MPI_Comm_size(comm, &size); \
        for (int peer = 0; peer < size; peer++) first = peer == rank ? total : first, total += counts[peer] = form == 2 ? n * peer : n; \
        if (form == 0) first = 0, total = n; \
        type *recv = calloc(total + 1, sizeof(type)), *send = in_place ? recv : calloc(total + 1, sizeof(type)); \
        for (int i = 0; i < total; i++) send[i] = (i * 7 + rank * 13) % 101; \
        void *from = in_place ? MPI_IN_PLACE : send; \
        if (form == 0) MPI_Allreduce(from, recv, n, datatype, op, comm); \
        if (form == 1) MPI_Reduce_scatter_block(from, recv, n, datatype, op, comm); \
        if (form == 2) MPI_Reduce_scatter(from, recv, counts, datatype, op, comm); \
        for (int i = 0; i < counts[rank]; i++) { \
            type a = (first + i) * 7 % 101, b; \
            for (int peer = 1; peer < size; peer++) b = ((first + i) * 7 + peer * 13) % 101, a = combine; \
            CHECK(recv[i] == a); \
        } \
        if (!in_place) free(send); \
        free(recv); \
    }

static MPI_Op own_sum;

static void add(void *left, void *right, int *count, MPI_Datatype *type) {
    for (int i = 0; *type == MPI_INT && i < *count; i++) ((int *)right)[i] += ((int *)left)[i];
}

REDUCTION(sum_doubles, double, MPI_DOUBLE, MPI_SUM, a + b)
REDUCTION(largest_longs, long, MPI_LONG, MPI_MAX, a > b ? a : b)
REDUCTION(xor_shorts, unsigned short, MPI_UNSIGNED_SHORT, MPI_BXOR, a ^ b)
REDUCTION(sum_by_own_operation, int, MPI_INT, own_sum, a + b)

/* 84 calls, of which 6 have the program's own operation. */
static void every_call(MPI_Comm comm) {
    for (int form = 0; form < 3; form++)
        for (int in_place = 0; in_place < 2; in_place++) {
            for (int layout = 0; layout < 5; layout++) exchange(comm, form, 2, layout, in_place);
            exchange(comm, form, 30000, 0, in_place), exchange(comm, form, 30000, 2, in_place);
            for (int n = 1; n <= 20000; n *= 20000)
                sum_doubles(comm, form, n, in_place), largest_longs(comm, form, n, in_place), xor_shorts(comm, form, n, in_place);
            sum_by_own_operation(comm, form, 3, in_place);
        }
}

/* The host gives a freed communicator's handle to the next, which has its ranks in another order. */
static void communicators(void) {
    MPI_Comm comm, both;
    int sum;
    for (int round = 0; round < 4; round++) {
        MPI_Comm_split(WORLD, 0, round % 2 ? -me : me, &comm);
        exchange(comm, 0, 2, 0, 0), MPI_Comm_free(&comm);
    }
    MPI_Comm_split(WORLD, me == 0, 0, &comm), MPI_Intercomm_create(comm, 0, WORLD, me == 0, 0, &both);
    exchange(comm, 1, 2, 0, 0);
    MPI_Allreduce((int[]){1}, &sum, 1, MPI_INT, MPI_SUM, both), CHECK(sum == (me == 0 ? ranks - 1 : 1));
}

/* Rank 1 cannot come to the exchange until rank 0's host has moved a message. */
static void pending_message(int sender) {
    static char message[8 << 20];
    MPI_Request request = MPI_REQUEST_NULL;
    message[sizeof message - 1] = me == sender;
    if (me == 0 && sender == 0) MPI_Isend(message, sizeof message, MPI_BYTE, 1, 0, WORLD, &request);
    if (me == 0 && sender == 1) MPI_Irecv(message, sizeof message, MPI_BYTE, 1, 0, WORLD, &request);
    if (me == 1) usleep(100000);
    if (me == 1 && sender == 0) MPI_Recv(message, sizeof message, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
    if (me == 1 && sender == 1) MPI_Send(message, sizeof message, MPI_BYTE, 0, 0, WORLD);
    exchange(WORLD, 0, 2, 0, 0), MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(me > 1 || message[sizeof message - 1] == 1);
}

static MPI_Comm duplicates[2];

/* The ranks first use the two communicators in opposite orders. */
static void *on_duplicate(void *which) {
    int own = (MPI_Comm *)which - duplicates, sent[MOST], came[MOST];
    for (int i = 0; i < ranks; i++) sent[i] = own;
    if (own != me % 2) usleep(300000);
    MPI_Alltoall(sent, 1, MPI_INT, came, 1, MPI_INT, duplicates[own]);
    for (int i = 0; i < ranks; i++) CHECK(came[i] == own);
    return NULL;
}

static void threads(void) {
    pthread_t both[2];
    for (int i = 0; i < 2; i++) MPI_Comm_dup(WORLD, duplicates + i);
    for (int i = 0; i < 2; i++) pthread_create(both + i, NULL, on_duplicate, duplicates + i);
    for (int i = 0; i < 2; i++) pthread_join(both[i], NULL);
}

/* Rank 0 alone uses the form with large counts, which it looks for as mpi4py does. Some hosts have none. */
static void large_counts(void) {
    int (*large)(void *, MPI_Count *, MPI_Aint *, MPI_Datatype, void *, MPI_Count *, MPI_Aint *, MPI_Datatype, MPI_Comm);
    int sent[MOST], came[MOST], ones[MOST], starts[MOST];
    MPI_Count wide_ones[MOST];
    MPI_Aint wide_starts[MOST];
    large = dlsym(RTLD_DEFAULT, "MPI_Alltoallv_c");
    for (int i = 0; i < ranks; i++) sent[i] = item(me, i, 0), wide_ones[i] = ones[i] = 1, wide_starts[i] = starts[i] = i;
    if (me == 0 && large) large(sent, wide_ones, wide_starts, MPI_INT, came, wide_ones, wide_starts, MPI_INT, WORLD);
    else MPI_Alltoallv(sent, ones, starts, MPI_INT, came, ones, starts, MPI_INT, WORLD);
    for (int i = 0; i < ranks; i++) CHECK(came[i] == item(i, me, 0));
}

/* Absolute addresses, and a predefined type that one rank has renamed. */
static void oddities(void) {
    int data[2][MOST], ones[MOST], zeros[MOST] = {0}, sum;
    MPI_Datatype types[2][MOST];
    for (int i = 0; i < ranks; i++) {
        data[0][i] = item(me, i, 0), ones[i] = 1;
        for (int side = 0; side < 2; side++)
            MPI_Type_create_hindexed(1, ones, (MPI_Aint[]){(MPI_Aint)&data[side][i]}, MPI_INT, &types[side][i]), MPI_Type_commit(&types[side][i]);
    }
    MPI_Alltoallw(MPI_BOTTOM, ones, zeros, types[0], MPI_BOTTOM, ones, zeros, types[1], WORLD);
    for (int i = 0; i < ranks; i++) CHECK(((volatile int *)data[1])[i] == item(i, me, 0));
    if (me == 1) MPI_Type_set_name(MPI_INT32_T, "teapot");
    MPI_Allreduce(ones, &sum, 1, MPI_INT32_T, MPI_SUM, WORLD), CHECK(sum == ranks);
}

int main(int argc, char **argv) {
    const char *name = argc > 1 ? argv[1] : "";
    int level;
    MPI_Init_thread(&argc, &argv, strcmp(name, "threads") ? MPI_THREAD_SINGLE : MPI_THREAD_MULTIPLE, &level);
    MPI_Comm_rank(WORLD, &me), MPI_Comm_size(WORLD, &ranks), MPI_Op_create(add, 1, &own_sum);
    if (!strcmp(name, "threads")) threads();
    else if (!strcmp(name, "large-counts")) large_counts();
    else if (!strcmp(name, "mismatch")) me ? exchange(WORLD, 0, 2, 0, 0) : largest_longs(WORLD, 0, 2, 0);
    else if (!strcmp(name, "trials"))
        for (int i = 0; i < 20; i++) exchange(WORLD, 0, 2, 0, 0), exchange(WORLD, 1, i % 2 ? 2 : 2000, 0, 1), sum_doubles(WORLD, 0, 9, 0);
    else every_call(WORLD), communicators(), pending_message(0), pending_message(1), large_counts(), oddities();
    return MPI_Finalize();
}
