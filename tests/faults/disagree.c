/* Makes ranks disagree through the C interface, in the way that its argument names. Rank 1 is the odd one. */
#include <mpi.h>
#include <stdio.h>
#include <string.h>

int main(int argc, char **argv) {
    static int send[1 << 18], recv[1 << 18];
    char text[MPI_MAX_ERROR_STRING];
    int rank, code, length;
    if (argc != 2) return 2;
    MPI_Init(&argc, &argv);
    MPI_Comm world = MPI_COMM_WORLD;
    MPI_Comm_set_errhandler(world, MPI_ERRORS_RETURN);
    MPI_Comm_rank(world, &rank);
    const char *kind = argv[1];
    const int odd = rank == 1;
    const double began = MPI_Wtime();

    if (!strcmp(kind, "collective"))
        code = odd ? MPI_Barrier(world) : MPI_Alltoall(send, 1, MPI_INT, recv, 1, MPI_INT, world);
    else if (!strcmp(kind, "bytes"))
        code = MPI_Allreduce(send, recv, odd ? 1 << 18 : 2, MPI_INT, MPI_SUM, world);
    else if (!strcmp(kind, "zero"))
        code = MPI_Alltoall(send, odd ? 0 : 2, MPI_INT, recv, odd ? 0 : 2, MPI_INT, world);
    else if (!strcmp(kind, "root"))
        code = MPI_Bcast(send, 1, MPI_INT, rank, world);
    else if (!strcmp(kind, "type"))
        code = MPI_Allreduce(send, recv, 1, odd ? MPI_FLOAT : MPI_INT, MPI_SUM, world);
    else if (!strcmp(kind, "operation"))
        code = MPI_Allreduce(send, recv, 1, MPI_INT, odd ? MPI_MAX : MPI_SUM, world);
    else if (!strcmp(kind, "count"))
        code = MPI_Alltoallv(send, (int[]){odd ? 5 : 3, 3}, (int[]){0, 8}, MPI_INT, recv, (int[]){3, 3}, (int[]){0, 8},
                             MPI_INT, world);
    else if (!strcmp(kind, "refused")) {
        code = MPI_Allreduce(send, recv, odd ? -1 : 1, MPI_INT, MPI_SUM, world);
        if (odd) code = MPI_Barrier(world);
    } else
        return 2;

    /* A rank whose call has returned goes on to wait in a way that shows nothing new. */
    if (code == MPI_SUCCESS) code = MPI_Recv(recv, 1, MPI_INT, MPI_ANY_SOURCE, 0, world, MPI_STATUS_IGNORE);
    MPI_Error_string(code, text, &length);
    printf("%s: %s\n", MPI_Wtime() - began < 5 ? "in time" : "late", text);
    MPI_Finalize();
    return 0;
}
