// A C++ exception from each kind of callback reaches the program's catch, and MPI goes on.
//
//   exceptions [in-collective]      # with the argument, an operation throws where the job cannot go on
#include "check.h"

#define THROWS(call) do { \
        try { call, CHECK(!"it threw"); } catch (int thrown) { CHECK(thrown == 7); } \
        CHECK(MPI_Barrier(WORLD) == MPI_SUCCESS); \
    } while (0)

static void handle(MPI_Comm *, int *, ...) { throw 7; }
static int copy(MPI_Comm, int, void *, void *, void *, int *) { throw 7; }
static int erase(MPI_Comm, int, void *, void *) { throw 7; }
static int query(void *, MPI_Status *) { throw 7; }
static void reduce(void *, void *, int *, MPI_Datatype *) { throw 7; }

int main(int argc, char **argv) {
    MPI_Errhandler handler;
    MPI_Request request;
    MPI_Comm comm, other;
    MPI_Op op;
    int key, pair[2] = {0, 0};
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &me), MPI_Comm_size(WORLD, &ranks);
    MPI_Comm_create_errhandler(handle, &handler), MPI_Comm_set_errhandler(WORLD, handler);
    THROWS(MPI_Send(pair, 1, MPI_INT, 77, 0, WORLD));
    THROWS(MPI_Comm_call_errhandler(WORLD, MPI_ERR_OTHER));
    THROWS(MPI_Win_free(NULL));
    MPI_Comm_dup(WORLD, &comm), MPI_Comm_create_keyval(copy, erase, &key, NULL), MPI_Comm_set_attr(comm, key, NULL);
    THROWS(MPI_Comm_dup(comm, &other));
    THROWS(MPI_Comm_delete_attr(comm, key));
    MPI_Grequest_start(query, NULL, NULL, NULL, &request), MPI_Grequest_complete(request);
    THROWS(MPI_Wait(&request, MPI_STATUS_IGNORE));
    MPI_Op_create(reduce, 1, &op);
    THROWS(MPI_Reduce_local(pair, pair + 1, 1, MPI_INT, op));
    if (argc > 1) THROWS(MPI_Allreduce(pair, pair + 1, 1, MPI_INT, op, WORLD));
    return MPI_Finalize();
}
