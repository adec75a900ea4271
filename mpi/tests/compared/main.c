/* Makes seeded MPI calls and prints digests of their results, which must be the same on any library.
 *
 *   compared SEED FOLDER      # each rank writes FOLDER/RANK
 */
#include <stdio.h>

#include "compared.h"

/* Bytes on each side of a buffer's items. */
#define MARGIN 64

int me, ranks, only_blocking;
static uint64_t shared_state, own_state, digest;
static FILE *output;

static uint32_t next(uint64_t *state) {
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return *state >> 33;
}

int shared_below(int bound) { return next(&shared_state) % bound; }

void note_bytes(const void *bytes, size_t len) {
    for (size_t i = 0; i < len; i++) digest = (digest ^ ((const unsigned char *)bytes)[i]) * 0x100000001b3 + 1;
}

void note(long long value) { note_bytes(&value, sizeof value); }

void note_status(const MPI_Status *status, MPI_Datatype type) {
    int count, elements;
    MPI_Get_count(status, type, &count);
    MPI_Get_elements(status, type, &elements);
    note(status->MPI_SOURCE), note(status->MPI_TAG), note(count), note(elements);
}

void note_group(MPI_Group group) {
    MPI_Group world;
    int size, rank;
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_size(group, &size);
    MPI_Group_rank(group, &rank);
    note(size), note(rank);
    for (int i = 0; i < size; i++) MPI_Group_translate_ranks(group, 1, &i, world, &rank), note(rank);
    MPI_Group_free(&world);
}

void end_line(const char *name) {
    fprintf(output, "rank %d: %s %016llx\n", me, name, (unsigned long long)digest);
    fflush(output);
    digest = 0;
}

buffer make_buffer(long items, MPI_Datatype type) {
    MPI_Aint lower, extent;
    MPI_Type_get_extent(type, &lower, &extent);
    buffer data = {.len = items * extent + 2 * MARGIN};
    data.memory = malloc(data.len);
    data.start = data.memory + MARGIN - lower;
    refill(data);
    return data;
}

void refill(buffer data) {
    for (size_t i = 0; i < data.len; i++) data.memory[i] = next(&own_state);
}

void note_and_free(buffer data) {
    note_bytes(data.memory, data.len);
    free(data.memory);
}

void set_block(lists *blocks, int rank, int count, long start) {
    blocks->large.counts[rank] = blocks->plain.counts[rank] = count;
    blocks->large.starts[rank] = blocks->plain.starts[rank] = start;
}

view look_at(MPI_Comm comm) {
    view it;
    int choice = shared_below(1000), root_side = shared_below(2);
    MPI_Comm_rank(comm, &it.rank);
    MPI_Comm_size(comm, &it.size);
    MPI_Comm_test_inter(comm, &it.inter);
    it.peers = it.size;
    if (it.inter) MPI_Comm_remote_size(comm, &it.peers);
    it.root = choice % it.peers;
    it.is_root = !it.inter && it.rank == it.root;
    /* The groups of the inter-communicator are the ranks that are multiples of 3, and the rest. */
    it.is_leaf = !it.inter || (me % 3 == 0) != root_side;
    if (!it.is_leaf) {
        it.is_root = it.rank == choice % it.size;
        it.root = it.is_root ? MPI_ROOT : MPI_PROC_NULL;
    }
    return it;
}

int main(int argc, char **argv) {
    char path[4096];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &me);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (argc != 3 || ranks > MAX_RANKS) MPI_Abort(MPI_COMM_WORLD, 2);
    snprintf(path, sizeof path, "%s/%d", argv[2], me);
    if (!(output = fopen(path, "w"))) MPI_Abort(MPI_COMM_WORLD, 2);
    shared_state = atoi(argv[1]);
    own_state = shared_state * MAX_RANKS + me;

    datatypes();
    messages();
    communicators();
    predefined_operations();
    collectives(MPI_COMM_WORLD, 6);
    reductions(MPI_COMM_WORLD, 6);

    MPI_Comm part, between;
    MPI_Comm_split(MPI_COMM_WORLD, me % 3 == 0, -me, &part);
    collectives(part, 1);
    reductions(part, 1);
    if (ranks > 1) {
        /* Each part is in reverse, so its leader is its highest rank. */
        int other_leader = ranks - 1;
        while ((other_leader % 3 == 0) == (me % 3 == 0)) other_leader--;
        MPI_Intercomm_create(part, 0, MPI_COMM_WORLD, other_leader, 7, &between);
        /* Between groups, MPICH 5.0's nonblocking collectives can hang or give wrong data. */
        char library[MPI_MAX_LIBRARY_VERSION_STRING];
        MPI_Get_library_version(library, &(int){0});
        only_blocking = strstr(library, "MPICH") != NULL;
        collectives(between, 3);
        reductions(between, 3);
        MPI_Comm_free(&between);
    }
    MPI_Comm_free(&part);
    MPI_Finalize();
    end_line("finished");
    return 0;
}
