/* The collectives that only move data, between two random datatypes of the same ints. */
#include "compared.h"

enum { ALLTOALL, ALLTOALLV, ALLTOALLW, ALLGATHER, ALLGATHERV, BCAST, GATHER, GATHERV, SCATTER, SCATTERV, BARRIER };
static const char *names[] = {"alltoall", "alltoallv", "alltoallw", "allgather", "allgatherv", "bcast",
                              "gather",   "gatherv",   "scatter",   "scatterv",  "barrier"};

/* MPI_INT, or the derived type that it puts in `made`, which is to be freed either way. */
static MPI_Datatype any_type(MPI_Datatype *made) {
    int depth = shared_below(3);
    *made = random_type(depth);
    return depth ? *made : MPI_INT;
}

static void one_call(MPI_Comm comm, int kind, int style, int large) {
    view it = look_at(comm);
    int in_place = shared_below(3) == 0 && !it.inter, salt = shared_below(3);
    MPI_Datatype made[2], send_type = any_type(&made[0]), recv_type = any_type(&made[1]);
    /* A unit is as many ints on both sides. One call in five has blocks too long to be sent eagerly. */
    int scale = shared_below(5) ? 1 : 1 + 5000 / (ints_in(send_type) * ints_in(recv_type));
    int send_unit = scale * ints_in(recv_type), recv_unit = scale * ints_in(send_type);
    buffer send = make_buffer(3L * it.peers * send_unit, send_type), recv = make_buffer(3L * it.peers * recv_unit, recv_type);

    MPI_Aint lower, send_extent = 1, recv_extent = 1;
    if (kind == ALLTOALLW) MPI_Type_get_extent(send_type, &lower, &send_extent);
    if (kind == ALLTOALLW) MPI_Type_get_extent(recv_type, &lower, &recv_extent);
    MPI_Datatype send_types[MAX_RANKS], recv_types[MAX_RANKS];
    lists sends = {0}, receives = {0};
    /* Varying blocks have 0 to 2 units, and lie with gaps, the last peer's first. */
    int pairwise = kind == ALLTOALLV || kind == ALLTOALLW, own = (it.rank + salt) % 3;
    for (int peer = 0; peer < it.peers; peer++) {
        int units = (peer + salt + (pairwise ? it.rank : 0)) % 3, place = 3 * (it.peers - 1 - peer);
        set_block(&sends, peer, units * send_unit, place * send_unit * send_extent);
        set_block(&receives, peer, units * recv_unit, place * recv_unit * recv_extent);
        send_types[peer] = send_type, recv_types[peer] = recv_type;
    }

    void *from = in_place ? MPI_IN_PLACE : send.start;
    void *gathered = it.is_root ? from : send.start, *scattered = it.is_root && in_place ? MPI_IN_PLACE : recv.start;
    switch (kind) {
    case ALLTOALL: CALL(Alltoall, Ialltoall, send, from, send_unit, send_type, recv.start, recv_unit, recv_type, comm); break;
    case ALLTOALLV:
        CALL(Alltoallv, Ialltoallv, send, from, out.counts, out.starts, send_type, recv.start, in.counts, in.starts,
             recv_type, comm);
        break;
    case ALLTOALLW:
        CALL(Alltoallw, Ialltoallw, send, from, out.counts, out.starts, send_types, recv.start, in.counts, in.starts,
             recv_types, comm);
        break;
    case ALLGATHER: CALL(Allgather, Iallgather, send, from, send_unit, send_type, recv.start, recv_unit, recv_type, comm); break;
    case ALLGATHERV:
        CALL(Allgatherv, Iallgatherv, send, from, own * send_unit, send_type, recv.start, in.counts, in.starts, recv_type,
             comm);
        break;
    case BCAST: CALL(Bcast, Ibcast, recv, recv.start, recv_unit, recv_type, it.root, comm); break;
    case GATHER:
        CALL(Gather, Igather, send, gathered, send_unit, send_type, recv.start, recv_unit, recv_type, it.root, comm);
        break;
    case GATHERV:
        CALL(Gatherv, Igatherv, send, gathered, own * send_unit, send_type, recv.start, in.counts, in.starts, recv_type,
             it.root, comm);
        break;
    case SCATTER:
        CALL(Scatter, Iscatter, send, send.start, send_unit, send_type, scattered, recv_unit, recv_type, it.root, comm);
        break;
    case SCATTERV:
        CALL(Scatterv, Iscatterv, send, send.start, out.counts, out.starts, send_type, scattered, own * recv_unit,
             recv_type, it.root, comm);
        break;
    default: IN_STYLE(Barrier, Ibarrier, , send, comm);
    }
    note_and_free(send), note_and_free(recv);
    MPI_Type_free(&made[0]), MPI_Type_free(&made[1]);
    end_line(names[kind]);
}

/* Six rounds go through every style in both forms. */
void collectives(MPI_Comm comm, int rounds) {
    for (int first = shared_below(6), round = first; round < first + rounds; round++)
        for (int kind = 0; kind < LENGTH(names); kind++) one_call(comm, kind, round % 3, round % 2);
}
