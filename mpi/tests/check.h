/* What the test programs share. A failed check aborts the job with 99. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD
#define CHECK(condition) check(condition, __LINE__, #condition)
/* The call fails with this class, and its text has these words. */
#define FAILS(class, words, call) fails(class, words, call, __LINE__)

static int me, ranks;

static inline void check(int holds, int line, const char *text) {
    if (holds) return;
    fprintf(stderr, "line %d on rank %d: %s\n", line, me, text);
    MPI_Abort(WORLD, 99);
}

static inline void fails(int expected, const char *words, int code, int line) {
    char text[MPI_MAX_ERROR_STRING];
    int kind, len;
    MPI_Error_class(code, &kind);
    MPI_Error_string(code, text, &len);
    check(kind == expected && strstr(text, words), line, text);
}

/* A collective in style 0 (blocking), 1 (nonblocking) or 2 (persistent). */
#define STYLED(style, Name, Iname, ...) do { \
        MPI_Request styled = MPI_REQUEST_NULL; \
        if ((style) == 0) CHECK(!MPI_##Name(__VA_ARGS__)); \
        if ((style) == 1) CHECK(!MPI_##Iname(__VA_ARGS__, &styled)); \
        if ((style) == 2) CHECK(!MPI_##Name##_init(__VA_ARGS__, MPI_INFO_NULL, &styled) && !MPI_Start(&styled)); \
        CHECK(!MPI_Wait(&styled, MPI_STATUS_IGNORE)); \
        if ((style) == 2) MPI_Request_free(&styled); \
    } while (0)
