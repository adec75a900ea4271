/* What cannot be compared with another library: errors, endings, threads, nodes and counts past an int.
 *
 *   behaviour CASE      # on 2 ranks or more; a failed check aborts with 99
 */
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

static void bad_arguments(void) {
    int value = 1, pair[2] = {0}, many[64], flag;
    MPI_Comm comm, stale_comm;
    MPI_Datatype type, stale_type;
    MPI_Request request, stale_request;
    MPI_Status status;
    MPI_Group group;
    MPI_Win window;
    FAILS(MPI_ERR_RANK, "no rank 77", MPI_Send(&value, 1, MPI_INT, 77, 0, WORLD));
    FAILS(MPI_ERR_RANK, "MPI_Send on rank", MPI_Send(&value, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD));
    FAILS(MPI_ERR_TAG, "-5", MPI_Recv(&value, 1, MPI_INT, 0, -5, WORLD, &status));
    FAILS(MPI_ERR_COUNT, "-1", MPI_Isend(&value, -1, MPI_INT, 0, 0, WORLD, &request));
    FAILS(MPI_ERR_COUNT, "memory", MPI_Send_c(&value, 1L << 62, MPI_INT, 0, 0, WORLD));
    FAILS(MPI_ERR_BUFFER, "null", MPI_Send(NULL, 1, MPI_INT, 0, 0, WORLD));
    FAILS(MPI_ERR_BUFFER, "MPI_Buffer_attach", MPI_Bsend(&value, 1, MPI_INT, 0, 0, WORLD));
    FAILS(MPI_ERR_ARG, "null", MPI_Irecv(&value, 1, MPI_INT, 0, 0, WORLD, NULL));
    FAILS(MPI_ERR_TYPE, "null handle", MPI_Send(&value, 1, MPI_DATATYPE_NULL, 0, 0, WORLD));
    FAILS(MPI_ERR_COMM, "null handle", MPI_Barrier(MPI_COMM_NULL));
    FAILS(MPI_ERR_COMM, "no live", MPI_Barrier((MPI_Comm)&value));
    FAILS(MPI_ERR_COMM, "constant", MPI_Barrier(NULL));
    FAILS(MPI_ERR_ROOT, "77", MPI_Bcast(&value, 1, MPI_INT, 77, WORLD));
    FAILS(MPI_ERR_OP, "MPI_FLOAT", MPI_Allreduce(&value, pair, 1, MPI_FLOAT, MPI_BXOR, WORLD));
    FAILS(MPI_ERR_OP, "null handle", MPI_Allreduce(&value, pair, 1, MPI_INT, MPI_OP_NULL, WORLD));
    FAILS(MPI_ERR_BUFFER, "MPI_IN_PLACE", MPI_Allreduce(pair, pair, 1, MPI_INT, MPI_SUM, WORLD));
    FAILS(MPI_ERR_BUFFER, "MPI_IN_PLACE", MPI_Allreduce(pair, MPI_IN_PLACE, 1, MPI_INT, MPI_SUM, WORLD));
    FAILS(MPI_ERR_TRUNCATE, "agree", MPI_Allgather(pair, 2, MPI_INT, many, 1, MPI_INT, WORLD));
    FAILS(MPI_ERR_ARG, "null", MPI_Alltoallv(pair, NULL, NULL, MPI_INT, many, NULL, NULL, MPI_INT, WORLD));
    FAILS(MPI_ERR_TOPOLOGY, "grid", MPI_Cartdim_get(WORLD, &flag));
    FAILS(MPI_ERR_DIMS, "7 ranks", MPI_Dims_create(7, 2, (int[]){2, 0}));
    FAILS(MPI_ERR_KEYVAL, "key", MPI_Comm_set_attr(WORLD, MPI_TAG_UB, NULL));
    FAILS(MPI_ERR_BASE, "MPI_Alloc_mem", MPI_Free_mem(&value));
    FAILS(MPI_ERR_NO_MEM, "cannot", MPI_Alloc_mem(1L << 60, MPI_INFO_NULL, &window));
    FAILS(MPI_ERR_TRUNCATE, "past", MPI_Pack(pair, 2, MPI_INT, many, 7, &(int){0}, WORLD));
    FAILS(MPI_ERR_UNSUPPORTED_OPERATION, "MPI_Win_create ", MPI_Win_create(pair, 8, 1, MPI_INFO_NULL, WORLD, &window));
    FAILS(MPI_ERR_UNSUPPORTED_OPERATION, "MPI_T_init_thread", MPI_T_init_thread(0, &flag));

    /* A freed handle stays bad when its slot has been used again, and one of another kind never was good. */
    MPI_Comm_dup(WORLD, &comm), stale_comm = comm, MPI_Comm_free(&comm), MPI_Comm_dup(WORLD, &comm);
    FAILS(MPI_ERR_COMM, "freed", MPI_Comm_size(stale_comm, &flag));
    MPI_Comm_group(WORLD, &group);
    FAILS(MPI_ERR_COMM, "no live", MPI_Comm_size((MPI_Comm)group, &flag));
    MPI_Type_contiguous(2, MPI_INT, &type), stale_type = type, MPI_Type_free(&type), MPI_Type_contiguous(2, MPI_INT, &type);
    FAILS(MPI_ERR_TYPE, "freed", MPI_Type_size(stale_type, &flag));
    FAILS(MPI_ERR_TYPE, "MPI_Type_commit", MPI_Send(pair, 1, type, 0, 0, WORLD));
    FAILS(MPI_ERR_COUNT, "overflow", MPI_Type_contiguous_c(1L << 62, type, &stale_type));
    MPI_Irecv(&value, 1, MPI_INT, me, 0, WORLD, &request), stale_request = request;
    FAILS(MPI_ERR_REQUEST, "persistent", MPI_Start(&request));
    MPI_Send(pair, 2, MPI_INT, me, 0, WORLD);
    CHECK(MPI_Waitall(1, &request, &status) == MPI_ERR_IN_STATUS && request == MPI_REQUEST_NULL);
    FAILS(MPI_ERR_TRUNCATE, "sent 8 bytes", status.MPI_ERROR);
    FAILS(MPI_ERR_REQUEST, "freed", MPI_Wait(&stale_request, &status));

    /* None of that has harmed the job. */
    value = 1;
    CHECK(MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, WORLD) == MPI_SUCCESS && value == ranks);
}

static int handled;
static MPI_Comm handled_on;

static void remember(MPI_Comm *comm, int *code, ...) { handled_on = *comm, handled = *code; }

static void own_handler(void) {
    MPI_Errhandler handler;
    MPI_Comm comm;
    int class, code;
    MPI_Comm_create_errhandler(remember, &handler);
    MPI_Comm_dup(WORLD, &comm), MPI_Comm_set_errhandler(comm, handler), MPI_Errhandler_free(&handler);
    code = MPI_Send(NULL, 0, MPI_INT, 77, 0, comm);
    CHECK(code != MPI_SUCCESS && code == handled && handled_on == comm);
    MPI_Add_error_class(&class), MPI_Add_error_code(class, &code), MPI_Add_error_string(code, "out of tea");
    MPI_Comm_call_errhandler(comm, code);
    FAILS(class, "out of tea", handled);
}

/* Only waiting for a rank that has finished is an error. */
static void finished_peer(void) {
    MPI_Request requests[2];
    MPI_Status status;
    int values[2], flag;
    if (me != 0) return;
    for (int i = 0; i < 2; i++) MPI_Irecv(&values[i], 1, MPI_INT, 1, i, WORLD, &requests[i]);
    MPI_Test(&requests[0], &flag, &status);
    FAILS(MPI_ERR_OTHER, "rank 1 has finished", MPI_Wait(&requests[1], &status));
    CHECK(MPI_Iprobe(1, 0, WORLD, &flag, &status) == MPI_SUCCESS && !flag);
    CHECK(MPI_Test(&requests[0], &flag, &status) == MPI_SUCCESS && !flag);
    CHECK(MPI_Testall(2, requests, &flag, MPI_STATUSES_IGNORE) == MPI_SUCCESS && !flag);
    CHECK(MPI_Cancel(&requests[0]) == MPI_SUCCESS && MPI_Wait(&requests[0], &status) == MPI_SUCCESS);
    MPI_Test_cancelled(&status, &flag);
    CHECK(flag);
}

static void freed_receive(void) {
    MPI_Datatype type;
    MPI_Request request;
    int into[3] = {0};
    MPI_Type_vector(2, 1, 2, MPI_INT, &type), MPI_Type_commit(&type);
    MPI_Irecv(into, 1, type, me, 1, WORLD, &request), MPI_Request_free(&request);
    MPI_Ssend((int[]){4, 5}, 2, MPI_INT, me, 1, WORLD);
    CHECK(into[0] == 4 && into[1] == 0 && into[2] == 5);
}

/* The data of a freed receive is in place by the time that a later message is, whichever thread took it in. */
static void freed_long_receive(void) {
    static int data[1 << 20];
    int len = sizeof data / sizeof *data, flag = 0;
    MPI_Datatype type;
    MPI_Request request;
    MPI_Type_vector(len / 2, 1, 2, MPI_INT, &type), MPI_Type_commit(&type);
    for (int round = 1; round <= 3; round++) {
        int last = ranks - 1;
        if (me == last) {
            for (int i = 0; i < len / 2; i++) data[i] = i + round;
            MPI_Ssend(data, len / 2, MPI_INT, 0, 1, WORLD), MPI_Send(NULL, 0, MPI_INT, 0, 2, WORLD);
        } else if (me == 0) {
            MPI_Irecv(data, 1, type, last, 1, WORLD, &request), MPI_Request_free(&request);
            do usleep(2000), MPI_Iprobe(last, 2, WORLD, &flag, MPI_STATUS_IGNORE);
            while (!flag);
            for (int i = len - 1; i >= 0; i--) CHECK(data[i] == (i % 2 ? 0 : i / 2 + round));
            MPI_Recv(NULL, 0, MPI_INT, last, 2, WORLD, MPI_STATUS_IGNORE);
        }
    }
    /* One that nothing matches does not hold up MPI_Finalize. */
    MPI_Irecv(data, 1, type, MPI_ANY_SOURCE, 77, WORLD, &request), MPI_Request_free(&request);
    MPI_Barrier(WORLD);
}

static void freed_sendrecv(void) {
    static int sent[40000], came[80000];
    MPI_Datatype type;
    MPI_Request request;
    MPI_Type_vector(40000, 1, 2, MPI_INT, &type), MPI_Type_commit(&type);
    MPI_Isendrecv(sent, 40000, MPI_INT, me, 3, came, 1, type, me, 4, WORLD, &request), MPI_Request_free(&request);
    MPI_Ssend((int[]){6, 7}, 2, MPI_INT, me, 4, WORLD);
    CHECK(came[0] == 6 && came[1] == 0 && came[2] == 7 && came[4] == 0);
    CHECK(MPI_Recv(came, 40000, MPI_INT, me, 3, WORLD, MPI_STATUS_IGNORE) == MPI_SUCCESS && came[0] == 0);
}

/* A send that is received is not cancelled; one whose peer finishes without it is. */
static void cancelled_sends(void) {
    MPI_Request request;
    MPI_Status status;
    int value = me, flag, last = ranks - 1;
    if (me == last) CHECK(MPI_Recv(&value, 1, MPI_INT, 0, 0, WORLD, &status) == MPI_SUCCESS && value == 0);
    for (int tag = 0; me == 0 && tag < 2; tag++) {
        MPI_Issend(&value, 1, MPI_INT, last, tag, WORLD, &request);
        CHECK(MPI_Cancel(&request) == MPI_SUCCESS && MPI_Wait(&request, &status) == MPI_SUCCESS);
        MPI_Test_cancelled(&status, &flag);
        CHECK(flag == tag);
    }
}

/* Rank 0 tests for ever a receive that rank 1, whether computing or finished, never matches. */
static void test_for_ever(int peer_computes) {
    MPI_Request request;
    int value, flag = 0;
    if (me == 1 && peer_computes) sleep(60);
    if (me != 0) return;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
    MPI_Irecv(&value, 1, MPI_INT, 1, 5, WORLD, &request);
    for (double end = MPI_Wtime() + (peer_computes ? 9 : 13); MPI_Wtime() < end; usleep(100)) CHECK(!MPI_Test(&request, &flag, MPI_STATUS_IGNORE) && !flag);
    MPI_Abort(WORLD, 43);
}

static void *send_late(void *comm) {
    sleep(4);
    MPI_Send(&me, 1, MPI_INT, 0, 1, comm);
    return NULL;
}

/* A wait for any rank fails once the communicator's others have finished, unless this rank may yet send the message.
 * Rank 1 is outside the communicator, and runs on. */
static void any_source(int threaded) {
    const char *words = "every other rank of the communicator has finished";
    MPI_Request request;
    MPI_Status status;
    MPI_Comm comm;
    pthread_t sender;
    int value = -1, flag = 0;
    MPI_Comm_split(WORLD, me == 1, 0, &comm);
    if (me == 1) MPI_Recv(NULL, 0, MPI_INT, 0, 0, WORLD, &status);
    if (me != 0) return;
    if (threaded) {
        pthread_create(&sender, NULL, send_late, comm);
        CHECK(MPI_Recv(&value, 1, MPI_INT, MPI_ANY_SOURCE, 1, comm, &status) == MPI_SUCCESS && value == 0);
        pthread_join(sender, NULL);
    } else {
        MPI_Irecv(&value, 1, MPI_INT, MPI_ANY_SOURCE, 1, comm, &request);
        for (int i = 0; i < 400 && !flag; i++) usleep(10000), MPI_Test(&request, &flag, &status);
        MPI_Send(&me, 1, MPI_INT, 0, 1, comm);
        CHECK(!flag && MPI_Wait(&request, &status) == MPI_SUCCESS && value == 0);
        FAILS(MPI_ERR_OTHER, words, MPI_Probe(MPI_ANY_SOURCE, 1, comm, &status));
        MPI_Request pair[2];
        MPI_Irecv(&value, 1, MPI_INT, MPI_ANY_SOURCE, 1, comm, &pair[0]);
        MPI_Irecv(&value, 1, MPI_INT, 1, 1, comm, &pair[1]);
        for (int i = 0; i < 2; i++) FAILS(MPI_ERR_OTHER, "has finished", MPI_Waitany(2, pair, &flag, &status));
    }
    FAILS(MPI_ERR_OTHER, words, MPI_Recv(&value, 1, MPI_INT, MPI_ANY_SOURCE, 1, comm, &status));
    CHECK(MPI_Send(NULL, 0, MPI_INT, 1, 0, WORLD) == MPI_SUCCESS);
}

static pthread_t main_thread;
static MPI_Datatype summed_type;
static int outside_mpi;

/* Sums the ints of a type with or without gaps, which it asks about. */
static void checked_sum(void *left, void *right, int *count, MPI_Datatype *type) {
    MPI_Aint lower, extent;
    int size;
    CHECK(pthread_equal(pthread_self(), main_thread) && !outside_mpi);
    CHECK(*type == summed_type && MPI_Type_size(*type, &size) == MPI_SUCCESS && size == sizeof(int));
    CHECK(MPI_Type_get_extent(*type, &lower, &extent) == MPI_SUCCESS);
    for (int i = 0, step = extent / size; i < *count; i++) ((int *)right)[i * step] += ((int *)left)[i * step];
}

/* Below MPI_THREAD_MULTIPLE an operation runs only inside the program's calls. Its type outlives MPI_Type_free. */
static void own_operation(int step) {
    int data[8], size;
    MPI_Datatype type;
    MPI_Request request;
    MPI_Op op;
    for (int i = 0; i < 8; i++) data[i] = i + me;
    main_thread = pthread_self();
    MPI_Op_create(checked_sum, 1, &op);
    MPI_Type_create_resized(MPI_INT, 0, step * sizeof(int), &type), MPI_Type_commit(&type), summed_type = type;
    if (me != 0) usleep(100000);
    MPI_Iallreduce(MPI_IN_PLACE, data, 8 / step, type, op, WORLD, &request);
    MPI_Type_free(&type), MPI_Op_free(&op), MPI_Type_contiguous(3, MPI_INT, &type);
    outside_mpi = 1, usleep(400000), outside_mpi = 0;
    CHECK(MPI_Wait(&request, MPI_STATUS_IGNORE) == MPI_SUCCESS);
    for (int i = 0; i < 8; i++) CHECK(data[i] == (i % step ? i + me : i * ranks + ranks * (ranks - 1) / 2));
    FAILS(MPI_ERR_TYPE, "freed", MPI_Type_size(summed_type, &size));
}

static void (*way_out)(int);

static void abort_world(int code) { MPI_Abort(WORLD, code); }

static void leaving_operation(void *left, void *right, int *count, MPI_Datatype *type) {
    (void)left, (void)right, (void)count, (void)type;
    if (me == 1) way_out(44);
}

/* Rank 1 ends inside its operation, which every rank runs in a scan but rank 0. */
static void end_in_reduction(void (*how)(int)) {
    MPI_Op op;
    int value = 0;
    way_out = how;
    MPI_Op_create(leaving_operation, 1, &op);
    MPI_Scan(MPI_IN_PLACE, &value, 1, MPI_INT, op, WORLD);
    CHECK(me != 1);
    FAILS(MPI_ERR_PROC_ABORTED, "rank 1", MPI_Barrier(WORLD));
    sleep(60);
}

static void on_alarm(int signal) { (void)signal, way_out(44); }

/* Rank 1 ends in a signal's handler, most likely while it has the library's lock. */
static void end_in_handler(void (*how)(int)) {
    way_out = how;
    signal(SIGALRM, on_alarm);
    if (me == 1) ualarm(2000, 0);
    for (int flag; me == 1;) MPI_Iprobe(0, 0, WORLD, &flag, MPI_STATUS_IGNORE);
    sleep(60);
}

static void long_replace(int stride) {
    static int data[100000];
    int len = sizeof data / sizeof *data, from = (me + ranks - 1) % ranks;
    MPI_Datatype type;
    MPI_Request request;
    MPI_Status status;
    for (int i = 0; i < len; i++) data[i] = i * ranks + me;
    MPI_Type_vector(len / stride, 1, stride, MPI_INT, &type), MPI_Type_commit(&type);
    MPI_Isendrecv_replace(data, 1, type, (me + 1) % ranks, 2, MPI_ANY_SOURCE, 2, WORLD, &request);
    CHECK(MPI_Wait(&request, &status) == MPI_SUCCESS && status.MPI_SOURCE == from);
    for (int i = 0; i < len; i++) CHECK(data[i] == i * ranks + (i % stride ? me : from));
}

static void *converse(void *comm) {
    for (int round = 0; round < 200; round++) {
        MPI_Request requests[2];
        int sent = round + me, came, sum, from = (me + ranks - 1) % ranks;
        MPI_Irecv(&came, 1, MPI_INT, from, 0, comm, &requests[0]);
        MPI_Issend(&sent, 1, MPI_INT, (me + 1) % ranks, 0, comm, &requests[1]);
        MPI_Allreduce(&round, &sum, 1, MPI_INT, MPI_SUM, comm);
        CHECK(MPI_Waitall(2, requests, MPI_STATUSES_IGNORE) == MPI_SUCCESS && came == round + from && sum == round * ranks);
    }
    return NULL;
}

static void threads(void) {
    pthread_t all[4];
    for (int i = 0; i < 4; i++) {
        MPI_Comm comm;
        MPI_Comm_dup(WORLD, &comm);
        CHECK(pthread_create(&all[i], NULL, converse, comm) == 0);
    }
    for (int i = 0; i < 4; i++) pthread_join(all[i], NULL);
}

static void shared_memory(void) {
    int *send, *recv, block = 100000;
    CHECK(MPI_Alloc_mem(sizeof(int) * block * ranks, MPI_INFO_NULL, &send) == MPI_SUCCESS);
    CHECK(MPI_Alloc_mem(sizeof(int) * block * ranks, MPI_INFO_NULL, &recv) == MPI_SUCCESS);
    for (int i = 0; i < block * ranks; i++) send[i] = i * ranks + me;
    MPI_Alltoall(send, block, MPI_INT, recv, block, MPI_INT, WORLD);
    for (int i = 0; i < block * ranks; i++) CHECK(recv[i] == (me * block + i % block) * ranks + i / block);
    CHECK(MPI_Free_mem(send) == MPI_SUCCESS && MPI_Free_mem(recv) == MPI_SUCCESS);
}

/* Processor names and MPI_COMM_TYPE_SHARED tell the same nodes apart. */
static void nodes(void) {
    char names[16][MPI_MAX_PROCESSOR_NAME];
    int len, alike = 0, size;
    MPI_Comm node;
    MPI_Get_processor_name(names[me], &len);
    MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, names, sizeof *names, MPI_CHAR, WORLD);
    for (int rank = 0; rank < ranks; rank++) alike += strcmp(names[rank], names[me]) == 0;
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_size(node, &size);
    CHECK(size == alike && size == ranks / (getenv("SELVEDGE_NODES") ? atoi(getenv("SELVEDGE_NODES")) : 1));
}

static void large_count(void) {
    MPI_Count len = (1L << 31) + 5, count;
    MPI_Status status;
    int plain;
    char *bytes = calloc(len, 1);
    if (me == 0) bytes[len - 1] = 7, MPI_Send_c(bytes, len, MPI_BYTE, 1, 0, WORLD);
    if (me != 1) return;
    MPI_Recv_c(bytes, len, MPI_BYTE, 0, 0, WORLD, &status);
    MPI_Get_count_c(&status, MPI_BYTE, &count), MPI_Get_count(&status, MPI_BYTE, &plain);
    CHECK(count == len && plain == MPI_UNDEFINED && bytes[len - 1] == 7);
}

/* The sender has gone before its messages are asked for, and a forked child's exit harms nothing. */
static void no_finalize(void) {
    pid_t child = fork();
    if (child == 0) exit(0);
    waitpid(child, NULL, 0);
    MPI_Barrier(WORLD);
    if (me == 1) usleep(300000);
    for (int i = 0, came; i < 100; i++) {
        if (me == 0) MPI_Send(&i, 1, MPI_INT, 1, 0, WORLD);
        if (me == 1) CHECK(MPI_Recv(&came, 1, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE) == MPI_SUCCESS && came == i);
    }
    exit(0);
}

static int is(const char *name, char **argv) { return argv[1] && strcmp(argv[1], name) == 0; }

static void finalize(void) { CHECK(MPI_Finalize() == MPI_SUCCESS); }

int main(int argc, char **argv) {
    int level, wanted = is("funneled", argv) || is("any-source", argv) ? MPI_THREAD_FUNNELED : MPI_THREAD_MULTIPLE;
    if (is("too-early", argv)) MPI_Barrier(WORLD);
    if (is("finalize-at-exit", argv)) atexit(finalize);
    MPI_Init_thread(&argc, &argv, wanted, &level);
    MPI_Comm_rank(WORLD, &me);
    MPI_Comm_size(WORLD, &ranks);
    CHECK(level == wanted);
    if (is("finalize-at-exit", argv)) return 0;
    if (is("exit", argv) && me == 1) exit(atoi(argv[2]));
    if (is("app", argv)) {
        int *number, found;
        MPI_Comm_get_attr(WORLD, MPI_APPNUM, &number, &found);
        CHECK(found && *number == atoi(argv[2]));
    }
    if (is("abort", argv) && me == 1) MPI_Abort(WORLD, 42);
    if (is("fatal", argv) && me == 1) MPI_Send(NULL, 0, MPI_INT, 77, 0, WORLD);
    MPI_Barrier(WORLD);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    if (is("no-finalize", argv)) no_finalize();
    if (is("large-count", argv)) large_count();
    if (is("funneled", argv)) own_operation(1), own_operation(2);
    if (is("any-source", argv) || is("any-source-threaded", argv)) any_source(level == MPI_THREAD_MULTIPLE);
    if (is("cancelled-sends", argv)) cancelled_sends();
    if (is("test-computing", argv) || is("test-finished", argv)) test_for_ever(is("test-computing", argv));
    if (is("abort-in-reduction", argv)) end_in_reduction(abort_world);
    if (is("exit-in-reduction", argv)) end_in_reduction(exit);
    if (is("abort-in-handler", argv)) end_in_handler(abort_world);
    if (is("exit-in-handler", argv)) end_in_handler(exit);
    if (is("calls", argv)) {
        bad_arguments(), own_handler(), freed_receive(), freed_long_receive(), freed_sendrecv();
        long_replace(1), long_replace(2), threads(), shared_memory(), nodes(), finished_peer();
    }
    finalize();
    return 0;
}
