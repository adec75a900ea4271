/* The standard's finer points, each against its definition.
 *
 *   standard [CASE]      # on 2 to 8 ranks; a failed check aborts with 99
 */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdint.h>
#include <unistd.h>

#include "check.h"

static MPI_Datatype committed(MPI_Datatype type) { return MPI_Type_commit(&type), type; }

static int item(int rank, int at) { return 1000003 * rank + at % 999983; }

enum { ALLGATHER, ALLGATHERV, ALLTOALL, ALLTOALLV, ALLTOALLW, GATHER, SCATTER, SCATTERV, ALLREDUCE, REDUCE, SHARES, SCAN,
       SENDRECV, CALLS };

/* The send buffer starts `shift` ints after the receive buffer. */
static void overlap(int call, int n, int shift, int style) {
    int room = 3 * ranks * n + 2, *all = malloc(sizeof(int) * room), *recv = all + ranks * n + 1, *send = recv + shift;
    int counts[8], starts[8], bytes[8], filled = ranks * n, root = ranks - 1;
    MPI_Datatype types[8];
    for (int i = 0; i < ranks; i++) counts[i] = n, starts[i] = i * n, bytes[i] = 4 * i * n, types[i] = MPI_INT;
    for (int i = 0; i < ranks * n; i++) send[i] = item(me, i);
    switch (call) {
    case ALLGATHER: STYLED(style, Allgather, Iallgather, send, n, MPI_INT, recv, n, MPI_INT, WORLD); break;
    case ALLGATHERV: STYLED(style, Allgatherv, Iallgatherv, send, n, MPI_INT, recv, counts, starts, MPI_INT, WORLD); break;
    case ALLTOALL: STYLED(style, Alltoall, Ialltoall, send, n, MPI_INT, recv, n, MPI_INT, WORLD); break;
    case ALLTOALLV: STYLED(style, Alltoallv, Ialltoallv, send, counts, starts, MPI_INT, recv, counts, starts, MPI_INT, WORLD); break;
    case ALLTOALLW: STYLED(style, Alltoallw, Ialltoallw, send, counts, bytes, types, recv, counts, bytes, types, WORLD); break;
    case GATHER: STYLED(style, Gather, Igather, send, n, MPI_INT, recv, n, MPI_INT, root, WORLD); break;
    case SCATTER: STYLED(style, Scatter, Iscatter, send, n, MPI_INT, recv, n, MPI_INT, root, WORLD); break;
    case SCATTERV: STYLED(style, Scatterv, Iscatterv, send, counts, starts, MPI_INT, recv, n, MPI_INT, root, WORLD); break;
    case ALLREDUCE: STYLED(style, Allreduce, Iallreduce, send, recv, ranks * n, MPI_INT, MPI_SUM, WORLD); break;
    case REDUCE: STYLED(style, Reduce, Ireduce, send, recv, ranks * n, MPI_INT, MPI_SUM, root, WORLD); break;
    case SHARES: STYLED(style, Reduce_scatter, Ireduce_scatter, send, recv, counts, MPI_INT, MPI_SUM, WORLD); break;
    case SCAN: STYLED(style, Scan, Iscan, send, recv, ranks * n, MPI_INT, MPI_SUM, WORLD); break;
    default: MPI_Sendrecv(send, filled, MPI_INT, root - me, 0, recv, filled, MPI_INT, root - me, 0, WORLD, MPI_STATUS_IGNORE);
    }
    if (call == SCATTER || call == SCATTERV || call == SHARES) filled = n;
    if ((call == GATHER || call == REDUCE) && me != root) filled = 0;
    for (int i = 0; i < filled; i++) {
        int right = 0;
        if (call <= ALLGATHERV || call == GATHER) right = item(i / n, i % n);
        else if (call <= ALLTOALLW) right = item(i / n, me * n + i % n);
        else if (call <= SCATTERV) right = item(root, me * n + i);
        else if (call == SENDRECV) right = item(root - me, i);
        else for (int rank = 0; rank < (call == SCAN ? me + 1 : ranks); rank++) right += item(rank, call == SHARES ? me * n + i : i);
        CHECK(recv[i] == right);
    }
    free(all);
}

static void overlapping_buffers(void) {
    for (int n = 2; n <= 20000; n *= 10000)
        for (int call = 0; call < CALLS; call++) {
            overlap(call, n, 1, call % 3), overlap(call, n, -n, (call + 1) % 3);
            if (call != ALLTOALL && (call < ALLREDUCE || call == SENDRECV)) overlap(call, n, 0, (call + 2) % 3);
        }
    int both[16], ones[8], even[8], odd[8];
    for (int i = 0; i < ranks; i++) ones[i] = 1, both[even[i] = 2 * i] = item(me, i), both[odd[i] = 2 * i + 1] = -1;
    MPI_Alltoallv(both, ones, even, MPI_INT, both, ones, odd, MPI_INT, WORLD);
    for (int i = 0; i < ranks; i++) CHECK(both[2 * i] == item(me, i) && both[2 * i + 1] == item(i, me));
}

static void tail_in_place(int n, int style) {
    int counts[8], total = 0, first = 0, *vector = malloc(sizeof(int) * 36 * n);
    for (int i = 0; i < ranks; i++) first = i == me ? total : first, total += counts[i] = (i + 1) * n;
    for (int i = 0; i < total; i++) vector[i] = i + me;
    STYLED(style, Reduce_scatter, Ireduce_scatter, MPI_IN_PLACE, vector, counts, MPI_INT, MPI_SUM, WORLD);
    for (int i = 0; i < total; i++) CHECK(vector[i] == (i < counts[me] ? (first + i) * ranks + ranks * (ranks - 1) / 2 : i + me));
    free(vector);
}

#if __LDBL_MANT_DIG__ == 113
typedef long double quad;
#else
typedef __float128 quad;
#endif

/* An allreduce of this rank's two values gives two others. */
#define REDUCES(type, datatype, op, first, second, right_first, right_second) do { \
        type values[2] = {first, second}; \
        MPI_Allreduce(MPI_IN_PLACE, values, sizeof values / size_of(datatype), datatype, op, two); \
        CHECK(values[0] == (type)(right_first) && values[1] == (type)(right_second)); \
    } while (0)

static int size_of(MPI_Datatype type) {
    int size;
    return MPI_Type_size(type, &size), size;
}

static void fortran_operations(void) {
    const __int128 big = (__int128)1 << 100;
    const quad tiny = 1 / (quad)big;
    MPI_Comm two;
    MPI_Comm_split(WORLD, me < 2 ? 0 : MPI_UNDEFINED, 0, &two);
    if (me >= 2) return;
    REDUCES(double, MPI_2DOUBLE_PRECISION, MPI_MAXLOC, 10 * me, me, 10, 1);
    REDUCES(double, MPI_2DOUBLE_PRECISION, MPI_MINLOC, 5, 7 - me, 5, 6);
    REDUCES(float, MPI_2REAL, MPI_MINLOC, -me, me + 3, -1, 4);
    REDUCES(__int128, MPI_INTEGER16, MPI_SUM, big + me, -me, 2 * big + 1, -1);
    REDUCES(__int128, MPI_INTEGER16, MPI_PROD, me ? big : 3, -2, 3 * big, 4);
    REDUCES(__int128, MPI_INTEGER16, MPI_MIN, me ? -big : 1, me, -big, 0);
    REDUCES(__int128, MPI_INTEGER16, MPI_BXOR, big + me, 6 - me, 1, 3);
    REDUCES(__int128, MPI_LOGICAL16, MPI_LAND, big, me, 1, 0);
    REDUCES(quad, MPI_REAL16, MPI_SUM, me ? tiny : 1, me, 1 + tiny, 1);
    REDUCES(quad, MPI_REAL16, MPI_MAX, 1 + me * tiny, -me, 1 + tiny, 0);
    REDUCES(quad, MPI_COMPLEX32, MPI_PROD, 1 + 2 * me, 2 + 2 * me, -5, 10);
    /* Half precision, by its bits: (1 + 2i)(3 + 4i) = -5 + 10i, and their sum is 4 + 6i. */
    REDUCES(uint16_t, MPI_COMPLEX4, MPI_PROD, me ? 0x4200 : 0x3c00, me ? 0x4400 : 0x4000, 0xc500, 0x4900);
    REDUCES(uint16_t, MPI_COMPLEX4, MPI_SUM, me ? 0x4200 : 0x3c00, me ? 0x4400 : 0x4000, 0x4400, 0x4600);
}

static struct { double a, skipped, b; } fields;

static void add_fields(void *left, void *right, int *count, MPI_Datatype *type) {
    (void)count, (void)type;
    *(double *)((uintptr_t)right + (uintptr_t)&fields.a) += *(double *)((uintptr_t)left + (uintptr_t)&fields.a);
    *(double *)((uintptr_t)right + (uintptr_t)&fields.b) += *(double *)((uintptr_t)left + (uintptr_t)&fields.b);
}

static void operation_at_bottom(void) {
    MPI_Datatype types[2];
    MPI_Op op;
    MPI_Op_create(add_fields, 1, &op);
    MPI_Type_create_hindexed_block(2, 1, (MPI_Aint[]){(MPI_Aint)&fields.a, (MPI_Aint)&fields.b}, MPI_DOUBLE, types);
    MPI_Type_create_resized(types[0], 0, sizeof fields, types + 1);
    for (int i = 0; i < 2; i++) {
        fields.a = 1, fields.skipped = me, fields.b = 2;
        MPI_Allreduce(MPI_IN_PLACE, MPI_BOTTOM, 1, committed(types[i]), op, WORLD);
        CHECK(fields.a == ranks && fields.skipped == me && fields.b == 2 * ranks);
    }
}

static int is_empty(MPI_Status *status) {
    int count, empty = status->MPI_ERROR == MPI_SUCCESS && status->MPI_SOURCE == MPI_ANY_SOURCE && status->MPI_TAG == MPI_ANY_TAG;
    MPI_Get_count(status, MPI_INT, &count), memset(status, 7, sizeof *status);
    return empty && count == 0;
}

static void statuses(void) {
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Status status = {.MPI_ERROR = 77};
    int data[4] = {0}, flag;
    for (int inactive = 0; inactive < 2; inactive++) {
        MPI_Wait(&request, &status), CHECK(is_empty(&status));
        MPI_Test(&request, &flag, &status), CHECK(flag && is_empty(&status));
        MPI_Waitany(1, &request, &flag, &status), CHECK(flag == MPI_UNDEFINED && is_empty(&status));
        MPI_Send_init(data, 4, MPI_INT, me, 12, WORLD, &request);
    }
    MPI_Start(&request), status.MPI_ERROR = 77;
    FAILS(MPI_ERR_TRUNCATE, "sent 16", MPI_Recv(&flag, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status));
    CHECK(status.MPI_SOURCE == me && status.MPI_TAG == 12);
    MPI_Wait(&request, &status), CHECK(status.MPI_ERROR == 77);
}

static int refuse_copy(MPI_Comm comm, int key, void *code, void *from, void *into, int *copied) {
    return (void)comm, (void)key, (void)from, (void)into, *copied = 0, *(int *)code;
}

static int refuse_delete(MPI_Comm comm, int key, void *value, void *code) { return (void)comm, (void)key, (void)value, *(int *)code; }

static void own_error_codes(void) {
    int class, code, key, *last, found;
    MPI_Comm comm, copy;
    MPI_Add_error_class(&class), MPI_Add_error_code(class, &code), MPI_Add_error_string(code, "out of tea");
    int returned = code;
    MPI_Comm_create_keyval(refuse_copy, refuse_delete, &key, &returned);
    MPI_Comm_dup(WORLD, &comm), MPI_Comm_set_attr(comm, key, NULL);
    CHECK(MPI_Comm_dup(comm, &copy) == code && copy == MPI_COMM_NULL && MPI_Comm_delete_attr(comm, key) == code);
    returned = MPI_SUCCESS;
    CHECK(MPI_Comm_disconnect(&comm) == MPI_SUCCESS && comm == MPI_COMM_NULL);
    FAILS(MPI_ERR_ARG, "still has codes", MPI_Remove_error_class(class));
    FAILS(MPI_ERR_ARG, "still has its string", MPI_Remove_error_code(code));
    FAILS(MPI_ERR_ARG, "has added", MPI_Remove_error_class(MPI_ERR_TAG));
    CHECK(!MPI_Remove_error_string(code) && !MPI_Remove_error_code(code) && !MPI_Remove_error_class(class));
    FAILS(MPI_ERR_ARG, "no error code", MPI_Error_class(code, &class));
    MPI_Comm_get_attr(WORLD, MPI_LASTUSEDCODE, &last, &found), CHECK(*last == MPI_ERR_LASTCODE);
}

static char calls[16];

static int on_query(void *code, MPI_Status *status) {
    strcat(calls, "q"), status->MPI_TAG = 9, MPI_Status_set_elements(status, MPI_INT, 3);
    return *(int *)code;
}

static int on_free(void *code) { return (void)code, strcat(calls, "f"), MPI_SUCCESS; }

static int on_cancel(void *code, int complete) { return (void)code, strcat(calls, complete ? "C" : "c"), MPI_SUCCESS; }

static void *complete_later(void *request) { return usleep(100000), MPI_Grequest_complete(request), NULL; }

static void generalized_requests(void) {
    MPI_Request request, copy;
    MPI_Status status;
    pthread_t thread;
    int code = MPI_SUCCESS, flag;
    MPI_Grequest_start(on_query, on_free, on_cancel, &code, &request);
    MPI_Test(&request, &flag, &status), MPI_Cancel(&request), CHECK(!flag);
    MPI_Grequest_complete(request), MPI_Cancel(&request), MPI_Request_get_status(request, &flag, &status), CHECK(flag);
    FAILS(MPI_ERR_REQUEST, "complete", MPI_Grequest_complete(request));
    MPI_Wait(&request, &status), MPI_Get_count(&status, MPI_INT, &flag);
    CHECK(!strcmp(calls, "cCqqf") && status.MPI_TAG == 9 && flag == 3 && request == MPI_REQUEST_NULL);

    *calls = 0, MPI_Grequest_start(on_query, on_free, on_cancel, &code, &request), copy = request;
    MPI_Request_free(&request), CHECK(!*calls);
    MPI_Grequest_complete(copy), CHECK(!strcmp(calls, "f"));

    code = MPI_ERR_IO, MPI_Grequest_start(on_query, on_free, on_cancel, &code, &request);
    pthread_create(&thread, NULL, complete_later, request);
    CHECK(MPI_Waitany(1, &request, &flag, &status) == MPI_ERR_IO && flag == 0 && !strcmp(calls, "fqf"));
    pthread_join(thread, NULL);
}

/* Every rank's part of a 7 by 10 array on a 2 by 3 grid, against the owner of each element. */
static void distributed_array(int order, int how, int block) {
    int lens[2] = {7, 10}, grid[2] = {2, 3}, all[70], packed[70];
    int dealt = block != MPI_DISTRIBUTE_DFLT_DARG ? block : how == MPI_DISTRIBUTE_BLOCK ? 4 : 1;
    for (int i = 0; i < 70; i++) all[i] = i;
    for (int rank = 0; rank < 6; rank++) {
        MPI_Datatype type;
        MPI_Aint lower, extent;
        int position = 0, held = 0;
        CHECK(!MPI_Type_create_darray(6, rank, 2, lens, (int[]){MPI_DISTRIBUTE_CYCLIC, how}, (int[]){2, block}, grid, order, MPI_INT, &type));
        MPI_Pack(all, 1, committed(type), packed, sizeof packed, &position, WORLD), MPI_Type_get_extent(type, &lower, &extent);
        for (int i = 0; i < 70; i++) {
            int row = order == MPI_ORDER_C ? i / 10 : i % 7, column = order == MPI_ORDER_C ? i % 10 : i / 7;
            if (row / 2 % 2 * 3 + column / dealt % 3 == rank) CHECK(packed[held++] == i);
        }
        CHECK(position == 4 * held && lower == 0 && extent == sizeof all);
    }
}

static void from_groups(void) {
    MPI_Group all, sides[2];
    MPI_Comm both;
    int side = me % 2, sum, right = 0;
    MPI_Comm_group(WORLD, &all);
    for (int i = 0; i < 2; i++) MPI_Group_range_incl(all, 1, (int[][3]){{i, ranks - 1, 2}}, sides + i);
    CHECK(!MPI_Intercomm_create_from_groups(sides[side], 0, sides[!side], 0, "halves", MPI_INFO_NULL, MPI_ERRORS_RETURN, &both));
    MPI_Allreduce(&me, &sum, 1, MPI_INT, MPI_SUM, both);
    for (int rank = !side; rank < ranks; rank += 2) right += rank;
    CHECK(sum == right);
    FAILS(MPI_ERR_RANK, "77", MPI_Send(NULL, 0, MPI_INT, 77, 0, both));
    CHECK(!MPI_Comm_disconnect(&both));
}

/* How many ranks share the resource, or 0 for the null communicator. */
static int sharing(int kind, const char *key, const char *value) {
    MPI_Comm comm;
    MPI_Info info;
    int size = 0;
    MPI_Info_create(&info), MPI_Info_set(info, key, value);
    CHECK(!MPI_Comm_split_type(WORLD, kind, 0, info, &comm));
    if (comm != MPI_COMM_NULL) MPI_Comm_size(comm, &size);
    return size;
}

static void guided_splits(void) {
    const char *key = "mpi_hw_resource_type";
    int on_node = sharing(MPI_COMM_TYPE_SHARED, "any", "thing"), cpu = sched_getcpu(), cpus[8], alike = 0;
    cpu_set_t before, only = {0};
    MPI_Comm node;
    CHECK(sharing(MPI_COMM_TYPE_HW_GUIDED, key, "mpi_shared_memory") == on_node);
    CHECK(sharing(MPI_COMM_TYPE_RESOURCE_GUIDED, key, "hwloc://Machine") == on_node);
    CHECK(sharing(MPI_COMM_TYPE_RESOURCE_GUIDED, "mpi_pset_name", "mpi://SELF") == 1);
    CHECK(sharing(MPI_COMM_TYPE_HW_GUIDED, key, "teapot") == 0 && sharing(MPI_COMM_TYPE_HW_GUIDED, "other", "core") == 0);
    sched_getaffinity(0, sizeof before, &before), CPU_SET(cpu, &only), sched_setaffinity(0, sizeof only, &only);
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node), MPI_Allgather(&cpu, 1, MPI_INT, cpus, 1, MPI_INT, node);
    for (int i = 0; i < on_node; i++) alike += cpus[i] == cpu;
    CHECK(sharing(MPI_COMM_TYPE_HW_GUIDED, key, "hwloc://PU") == alike && sharing(MPI_COMM_TYPE_HW_GUIDED, key, "NUMANode") >= alike);
    int unguided = sharing(MPI_COMM_TYPE_HW_UNGUIDED, "any", "thing");
    CHECK(alike == ranks ? unguided == 0 : unguided >= alike && unguided < ranks);
    sched_setaffinity(0, sizeof before, &before);
}

static void small_blocks(void) {
    static char *blocks[70000];
    MPI_Info info;
    for (int i = 0; i < 70000; i++) CHECK(!MPI_Alloc_mem(100, MPI_INFO_NULL, blocks + i)), memset(blocks[i], i, 100);
    for (int i = 0; i < 70000; i++) CHECK(blocks[i][99] == (char)i && !MPI_Free_mem(blocks[i]));
    FAILS(MPI_ERR_BASE, "freed before", MPI_Free_mem(blocks[0]));
    MPI_Info_create(&info), MPI_Info_set(info, "mpi_minimum_memory_alignment", "65536");
    CHECK(!MPI_Alloc_mem(100, info, blocks) && (uintptr_t)blocks[0] % 65536 == 0 && !MPI_Free_mem(blocks[0]));
}

/* Rank 1 is inside MPI_Finalize before the messages for its freed receives are sent. The third never is. */
static void freed_receives(void) {
    static int data[2][1 << 18];
    MPI_Request request;
    for (int tag = 0; me == 1 && tag < 3; tag++)
        MPI_Irecv(data[tag % 2], 1 << 18, MPI_INT, tag == 1 ? MPI_ANY_SOURCE : 0, tag, WORLD, &request), MPI_Request_free(&request);
    if (me == 0) usleep(500000), MPI_Irecv(NULL, 0, MPI_INT, 1, 0, WORLD, &request), MPI_Request_free(&request);
    for (int tag = 0; me == 0 && tag < 2; tag++) data[0][77] = 5 + tag, CHECK(!MPI_Ssend(data, 1 << 18, MPI_INT, 1, tag, WORLD));
    MPI_Finalize();
    exit(me == 1 && (data[0][77] != 5 || data[1][77] != 6));
}

int main(int argc, char **argv) {
    int level;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
    MPI_Comm_rank(WORLD, &me), MPI_Comm_size(WORLD, &ranks);
    if (argc > 1 && !strcmp(argv[1], "freed-receives")) freed_receives();
    overlapping_buffers(), fortran_operations(), operation_at_bottom();
    for (int style = 0; style < 3; style++) tail_in_place(1, style), tail_in_place(9000, style);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    statuses(), own_error_codes(), generalized_requests(), from_groups(), guided_splits(), small_blocks();
    for (int i = 0; i < 8; i++)
        distributed_array(i & 1 ? MPI_ORDER_C : MPI_ORDER_FORTRAN, i & 2 ? MPI_DISTRIBUTE_BLOCK : MPI_DISTRIBUTE_CYCLIC,
                          i & 4 ? MPI_DISTRIBUTE_DFLT_DARG : i & 2 ? 6 : 3);
    return MPI_Finalize();
}
