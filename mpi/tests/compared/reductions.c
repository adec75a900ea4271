/* The collectives that reduce, with predefined operations and with one whose order matters. */
#include <complex.h>
#include <stdbool.h>

#include "compared.h"

enum { ALLREDUCE, REDUCE, REDUCE_SCATTER, REDUCE_SCATTER_BLOCK, REDUCE_LOCAL, SCAN, EXSCAN };
static const char *names[] = {"allreduce", "reduce", "reduce_scatter", "reduce_scatter_block", "reduce_local", "scan", "exscan"};

/* An item is the map x -> ax + b, with a first and b last in its extent. Maps are composed. */
static void compose(void *left, void *right, int *count, MPI_Datatype *type) {
    MPI_Aint lower, extent;
    MPI_Type_get_extent(*type, &lower, &extent);
    for (int i = 0, last = extent / sizeof(unsigned) - 1; i < *count; i++) {
        unsigned *l = (unsigned *)((char *)left + lower + i * extent), *r = (unsigned *)((char *)right + lower + i * extent);
        r[last] = l[0] * r[last] + l[last];
        r[0] *= l[0];
    }
}

static void one_call(MPI_Comm comm, int kind, int style, int large) {
    view it = look_at(comm);
    int in_place = shared_below(3) == 0 && !it.inter && style != 2, own = shared_below(2), gap = shared_below(3);
    int unit = shared_below(5) ? 1 + shared_below(4) : 3000;
    if (it.inter && kind >= SCAN) return;
    MPI_Datatype type = MPI_UNSIGNED;
    MPI_Op op = MPI_SUM;
    if (own) {
        MPI_Type_create_indexed_block(2, 1, (int[]){0, 1 + gap}, MPI_UNSIGNED, &type);
        MPI_Type_commit(&type);
        MPI_Op_create(compose, 0, &op);
    }
    /* Both groups of an inter-communicator must have vectors of one length. */
    int share = unit * (it.inter ? it.peers : 1), total = share * it.size;
    lists sends = {0}, receives = {0};
    for (int rank = 0; rank < it.size; rank++)
        set_block(&receives, rank, share + (rank == 0) - (rank == it.size - 1), 0);
    buffer send = make_buffer(total, type), recv = make_buffer(total, type);
    void *from = in_place ? MPI_IN_PLACE : send.start;
    /* How many items of a result in place are defined. */
    int kept = total;
    switch (kind) {
    case ALLREDUCE: CALL(Allreduce, Iallreduce, send, from, recv.start, total, type, op, comm); break;
    case REDUCE: CALL(Reduce, Ireduce, send, it.is_root ? from : send.start, recv.start, total, type, op, it.root, comm); break;
    case REDUCE_SCATTER:
        CALL(Reduce_scatter, Ireduce_scatter, send, from, recv.start, in.counts, type, op, comm);
        kept = receives.plain.counts[it.rank];
        break;
    case REDUCE_SCATTER_BLOCK:
        CALL(Reduce_scatter_block, Ireduce_scatter_block, send, from, recv.start, share, type, op, comm);
        kept = share;
        break;
    case REDUCE_LOCAL: MPI_Reduce_local(send.start, recv.start, total, type, op); break;
    case SCAN: CALL(Scan, Iscan, send, from, recv.start, total, type, op, comm); break;
    default: CALL(Exscan, Iexscan, send, from, recv.start, total, type, op, comm);
    }
    if (in_place || (kind == EXSCAN && it.rank == 0)) {
        MPI_Aint lower, extent;
        MPI_Type_get_extent(type, &lower, &extent);
        kept = in_place ? kept : 0;
        memset(recv.start + kept * extent, 0, (total - kept) * extent);
    }
    note_and_free(send), note_and_free(recv);
    if (own) MPI_Type_free(&type), MPI_Op_free(&op);
    end_line(names[kind]);
}

void reductions(MPI_Comm comm, int rounds) {
    for (int first = shared_below(6), round = first; round < first + rounds; round++)
        for (int kind = 0; kind < LENGTH(names); kind++) one_call(comm, kind, round % 3, round % 2);
}

/* Values from -1 to 2 keep every result exact. */
static int small(int index) { return (me * 7 + index * (me + 1) + shared_below(4)) % 4 - 1; }

/* Reduces by each operation from `first` to `last`. Item i of `in` is made by `make`, and of `out` noted by `check`. */
#define REDUCE_ALL(c_type, type, first, last, make, check) \
    for (int op = first; op <= last; op++) { \
        c_type in[5], out[5]; \
        for (int i = 0; i < 5; i++) make; \
        MPI_Allreduce(in, out, 5, type, ops[op], MPI_COMM_WORLD); \
        for (int i = 0; i < 5; i++) check; \
        end_line(#type); \
    }
#define NUMBER(c_type, type, first, last) REDUCE_ALL(c_type, type, first, last, in[i] = small(i), note(out[i]))
#define COMPLEX(c_type, type) \
    REDUCE_ALL(c_type, type, 2, 3, in[i] = small(i) + I, (note(creall(out[i])), note(cimagl(out[i]))))
#define PAIR(c_type, type) \
    REDUCE_ALL(struct { c_type value; int at; }, type, 10, 11, (in[i].value = small(i), in[i].at = 9 - me), \
               (note(out[i].value), note(out[i].at)))

void predefined_operations(void) {
    MPI_Op ops[] = {MPI_MIN, MPI_MAX, MPI_SUM,  MPI_PROD, MPI_BAND,   MPI_BOR,
                    MPI_BXOR, MPI_LAND, MPI_LOR, MPI_LXOR, MPI_MINLOC, MPI_MAXLOC};
    NUMBER(int, MPI_INT, 0, 9)
    NUMBER(char, MPI_CHAR, 0, 2)
    NUMBER(unsigned char, MPI_UNSIGNED_CHAR, 0, 2)
    NUMBER(short, MPI_SHORT, 0, 2)
    NUMBER(uint16_t, MPI_UINT16_T, 1, 2)
    NUMBER(long, MPI_LONG, 0, 3)
    NUMBER(unsigned long long, MPI_UNSIGNED_LONG_LONG, 1, 2)
    NUMBER(unsigned char, MPI_BYTE, 4, 6)
    NUMBER(bool, MPI_C_BOOL, 7, 9)
    NUMBER(float, MPI_FLOAT, 0, 3)
    NUMBER(double, MPI_DOUBLE, 0, 3)
    NUMBER(long double, MPI_LONG_DOUBLE, 0, 3)
    COMPLEX(float complex, MPI_C_FLOAT_COMPLEX)
    COMPLEX(double complex, MPI_C_DOUBLE_COMPLEX)
    COMPLEX(long double complex, MPI_C_LONG_DOUBLE_COMPLEX)
    PAIR(short, MPI_SHORT_INT)
    PAIR(int, MPI_2INT)
    PAIR(long, MPI_LONG_INT)
    PAIR(float, MPI_FLOAT_INT)
    PAIR(double, MPI_DOUBLE_INT)
    PAIR(long double, MPI_LONG_DOUBLE_INT)
}
