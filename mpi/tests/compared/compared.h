/* What the parts of the compared program share: seeded numbers, buffers, and the digest of all that a rank sees. */
#include <mpi.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define MAX_RANKS 16
#define LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))

/* This process in MPI_COMM_WORLD. */
extern int me, ranks;
/* Blocking collectives stand in for the other styles, whose results they must share. */
extern int only_blocking;

/* A number below `bound` that is the same on every rank, as long as all ask in the same order. */
int shared_below(int bound);

void note_bytes(const void *bytes, size_t len);
void note(long long value);
void note_status(const MPI_Status *status, MPI_Datatype type);
void note_group(MPI_Group group);
/* Prints the digest of what was noted since the last line. */
void end_line(const char *name);

/* Room for some items and a margin, filled with this rank's own numbers. Calls take `start`. */
typedef struct {
    char *memory, *start;
    size_t len;
} buffer;

buffer make_buffer(long items, MPI_Datatype type);
void refill(buffer data);
/* Notes all of it, gaps and margins too, and frees it. */
void note_and_free(buffer data);

/* A committed type of ints whose items do not overlap. Free it. */
MPI_Datatype random_type(int depth);
int ints_in(MPI_Datatype type);

void collectives(MPI_Comm comm, int rounds);
void reductions(MPI_Comm comm, int rounds);
void predefined_operations(void);
void datatypes(void);
void messages(void);
void communicators(void);

/* Makes a collective call blocking, nonblocking or persistent. A second start must see fresh data in `sent`. */
#define IN_STYLE(name, iname, c, sent, ...) \
    do { \
        MPI_Request request = MPI_REQUEST_NULL; \
        if (only_blocking) { \
            MPI_##name##c(__VA_ARGS__); \
            if (style == 2) refill(sent), MPI_##name##c(__VA_ARGS__); \
            break; \
        } \
        if (style == 0) MPI_##name##c(__VA_ARGS__); \
        if (style == 1) MPI_##iname##c(__VA_ARGS__, &request); \
        if (style == 2) { \
            MPI_##name##_init##c(__VA_ARGS__, MPI_INFO_NULL, &request); \
            MPI_Start(&request); \
            MPI_Wait(&request, MPI_STATUS_IGNORE); \
            refill(sent); \
            MPI_Start(&request); \
        } \
        MPI_Wait(&request, MPI_STATUS_IGNORE); \
        if (style == 2) MPI_Request_free(&request); \
    } while (0)

/* Counts and displacements, in the types of both forms of a call. */
typedef struct {
    struct { int counts[MAX_RANKS], starts[MAX_RANKS]; } plain;
    struct { MPI_Count counts[MAX_RANKS]; MPI_Aint starts[MAX_RANKS]; } large;
} lists;

void set_block(lists *blocks, int rank, int count, long start);

/* Also picks the plain or the large form, in which `out` and `in` are that half of `sends` and `receives`. */
#define CALL(name, iname, sent, ...) \
    do { \
        if (large) { \
            __typeof__(sends.large) out = sends.large, in = receives.large; \
            (void)out, (void)in; \
            IN_STYLE(name, iname, _c, sent, __VA_ARGS__); \
        } else { \
            __typeof__(sends.plain) out = sends.plain, in = receives.plain; \
            (void)out, (void)in; \
            IN_STYLE(name, iname, , sent, __VA_ARGS__); \
        } \
    } while (0)

/* A communicator as a collective sees it, with a root: `root` is the argument, and `is_leaf` means having one block. */
typedef struct {
    int rank, size, peers, inter, root, is_root, is_leaf;
} view;

view look_at(MPI_Comm comm);
