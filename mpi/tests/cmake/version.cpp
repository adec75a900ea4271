// Prints which MPI library it runs on.
#include <mpi.h>

#include <cstdio>

int main() {
    char text[MPI_MAX_LIBRARY_VERSION_STRING];
    int len;
    MPI_Get_library_version(text, &len);
    std::puts(text);
}
