/* Grids, graphs and their collectives, against the definition of who sends which block to whom.
 *
 *   neighbors      # on 4 ranks; a failed check aborts with 99
 */
#include "check.h"

enum { MOST = 8, UNTOUCHED = -1 };

static int item(int rank, int block, int at) { return (rank * MOST + block) * 100003 + at; }

/* Block `i` comes from `sources[i]`, which sent it as its block `theirs[i]`. With a `step` of 2, ints have gaps. */
static void exchange(MPI_Comm comm, int in, const int *sources, const int *theirs, int n, int step) {
    int rank, counts[MOST], starts[MOST], len = MOST * n * step, *send = malloc(4 * len), *recv = malloc(4 * len);
    MPI_Aint bytes[MOST];
    MPI_Datatype type, types[MOST];
    MPI_Comm_rank(comm, &rank), MPI_Type_create_resized(MPI_INT, 0, 4 * step, &type), MPI_Type_commit(&type);
    if (step == 1) type = MPI_INT;
    for (int i = 0; i < MOST; i++) counts[i] = n, starts[i] = i * n, bytes[i] = 4 * i * n * step, types[i] = type;
    for (int i = 0; i < len; i++) send[i] = item(rank, i / step / n, i / step % n);
    for (int call = 0; call < 5; call++) {
        int style = (call + n + step) % 3;
        for (int i = 0; i < len; i++) recv[i] = UNTOUCHED;
        if (call == 0) STYLED(style, Neighbor_allgather, Ineighbor_allgather, send, n, type, recv, n, type, comm);
        if (call == 1) STYLED(style, Neighbor_allgatherv, Ineighbor_allgatherv, send, n, type, recv, counts, starts, type, comm);
        if (call == 2) STYLED(style, Neighbor_alltoall, Ineighbor_alltoall, send, n, type, recv, n, type, comm);
        if (call == 3) STYLED(style, Neighbor_alltoallv, Ineighbor_alltoallv, send, counts, starts, type, recv, counts, starts, type, comm);
        if (call == 4) STYLED(style, Neighbor_alltoallw, Ineighbor_alltoallw, send, counts, bytes, types, recv, counts, bytes, types, comm);
        for (int i = 0; i < len; i++) {
            int block = i / step / n, filled = i % step == 0 && block < in && sources[block] != MPI_PROC_NULL;
            CHECK(recv[i] == (filled ? item(sources[block], call < 2 ? 0 : theirs[block], i / step % n) : UNTOUCHED));
        }
    }
    free(send), free(recv);
}

static void exchanges(MPI_Comm comm, int kind, int in, const int *sources, const int *theirs) {
    int found;
    MPI_Comm copy;
    MPI_Comm_dup(comm, &copy), MPI_Topo_test(copy, &found), CHECK(found == kind);
    for (int step = 1; step <= 2; step++) exchange(copy, in, sources, theirs, 1, step), exchange(comm, in, sources, theirs, 9000, step);
}

/* Where a dimension of 1 or 2 wraps, both of its sides are one rank. */
static void grid(int rows, int periodic) {
    int sides[4], rank, mapped, lens[2] = {rows, 4 / rows}, periods[2] = {periodic, 1};
    MPI_Comm comm, row;
    MPI_Cart_create(WORLD, 2, lens, periods, 1, &comm), MPI_Comm_rank(comm, &rank);
    MPI_Cart_map(WORLD, 2, lens, periods, &mapped), CHECK(mapped == rank);
    MPI_Cart_shift(comm, 0, 1, sides, sides + 1), MPI_Cart_shift(comm, 1, 1, sides + 2, sides + 3);
    exchanges(comm, MPI_CART, 4, sides, (int[]){1, 0, 3, 2});
    MPI_Cart_sub(comm, (int[]){1, 0}, &row), MPI_Cart_shift(row, 0, 1, sides, sides + 1);
    exchange(row, 2, sides, (int[]){1, 0}, 1, 1);
}

/* A star of three round vertex 0, which leaves one rank out. */
static void graph(void) {
    int ends[3] = {2, 3, 4}, edges[4] = {2, 1, 0, 0}, got[7], rank, in;
    MPI_Comm comm;
    MPI_Graph_create(WORLD, 3, ends, edges, 1, &comm), MPI_Graph_map(WORLD, 3, ends, edges, &rank);
    CHECK((comm == MPI_COMM_NULL) == (me == 3) && (rank == MPI_UNDEFINED) == (me == 3));
    if (me == 3) return;
    MPI_Graphdims_get(comm, got, got + 1), CHECK(got[0] == 3 && got[1] == 4);
    MPI_Graph_get(comm, 3, 4, got, got + 3), CHECK(!memcmp(got, ends, sizeof ends) && !memcmp(got + 3, edges, sizeof edges));
    MPI_Graph_neighbors_count(comm, rank, &in), MPI_Graph_neighbors(comm, rank, 7, got);
    CHECK(in == (rank ? 1 : 2) && got[0] == (rank ? 0 : 2));
    exchanges(comm, MPI_GRAPH, in, got, (int[]){rank == 1, 0});
}

/* Each vertex sends lightly to the next, and twice heavily to the one opposite, which is on another node in rank order. */
static void distributed_graph(int adjacent, int reorder) {
    int rank, in, out, weighted, from[3], to[3], in_weights[3], out_weights[3], theirs[3], heavy = 0, other = 3 - me;
    int weights[3] = {1, 50, 50};
    char names[2][MPI_MAX_PROCESSOR_NAME] = {{0}};
    MPI_Comm comm;
    if (adjacent)
        MPI_Dist_graph_create_adjacent(WORLD, 3, (int[]){(me + 3) % 4, me ^ 2, me ^ 2}, weights, 3,
                                       (int[]){(me + 1) % 4, me ^ 2, me ^ 2}, weights, MPI_INFO_NULL, reorder, &comm);
    else MPI_Dist_graph_create(WORLD, 1, &other, (int[]){3}, (int[]){(other + 1) % 4, other ^ 2, other ^ 2}, weights, MPI_INFO_NULL, reorder, &comm);
    MPI_Comm_rank(comm, &rank), MPI_Dist_graph_neighbors_count(comm, &in, &out, &weighted);
    CHECK(in == 3 && out == 3 && weighted && (reorder || rank == me));
    MPI_Dist_graph_neighbors(comm, 3, from, in_weights, 3, to, out_weights);
    for (int i = 0; i < 3; i++) {
        CHECK(from[i] == (in_weights[i] == 1 ? (rank + 3) % 4 : rank ^ 2) && to[i] == (i ? rank ^ 2 : (rank + 1) % 4) && out_weights[i] == weights[i]);
        theirs[i] = in_weights[i] == 1 ? 0 : ++heavy;
    }
    exchanges(comm, MPI_DIST_GRAPH, 3, from, theirs);
    MPI_Get_processor_name(names[0], &in);
    MPI_Sendrecv(names[0], sizeof *names, MPI_CHAR, rank ^ 2, 0, names[1], sizeof *names, MPI_CHAR, rank ^ 2, 0, comm, MPI_STATUS_IGNORE);
    CHECK(!strcmp(names[0], names[1]) == (reorder || !getenv("SELVEDGE_NODES")));
}

static void refusals(void) {
    MPI_Comm comm;
    int in, out, weighted, stray = me == 2 ? 77 : 0;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    FAILS(MPI_ERR_TOPOLOGY, "no neighbours", MPI_Neighbor_alltoall(&in, 1, MPI_INT, &out, 1, MPI_INT, WORLD));
    FAILS(MPI_ERR_RANK, "leads to 2", MPI_Graph_create(WORLD, 2, (int[]){1, 2}, (int[]){1, 2}, 0, &comm));
    FAILS(me == 2 ? MPI_ERR_RANK : MPI_ERR_OTHER, me == 2 ? "no rank 77" : "rank 2 gave",
          MPI_Dist_graph_create(WORLD, 1, &me, (int[]){1}, &stray, MPI_UNWEIGHTED, MPI_INFO_NULL, 0, &comm));
    CHECK(!MPI_Dist_graph_create_adjacent(WORLD, 0, NULL, MPI_UNWEIGHTED, 0, NULL, MPI_UNWEIGHTED, MPI_INFO_NULL, 0, &comm));
    MPI_Dist_graph_neighbors_count(comm, &in, &out, &weighted), CHECK(!in && !out && !weighted);
    exchange(comm, 0, NULL, NULL, 1, 1);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &me), MPI_Comm_size(WORLD, &ranks);
    grid(1, 1), grid(2, 0), grid(2, 1), grid(4, 0), graph();
    for (int i = 0; i < 4; i++) distributed_graph(i % 2, i / 2);
    refusals();
    return MPI_Finalize();
}
