/* Groups, communicators made from others, grids, attributes and info objects. */
#include "compared.h"

#define WORLD MPI_COMM_WORLD

/* Notes who is in it and that it carries data, and frees it. */
static void note_comm(MPI_Comm comm, const char *name) {
    if (comm != MPI_COMM_NULL) {
        MPI_Group group;
        int inter, sum, likeness;
        MPI_Comm_group(comm, &group), note_group(group), MPI_Group_free(&group);
        MPI_Comm_test_inter(comm, &inter);
        if (inter) MPI_Comm_remote_group(comm, &group), note_group(group), MPI_Group_free(&group);
        MPI_Comm_compare(comm, WORLD, &likeness), note(likeness);
        MPI_Allreduce(&me, &sum, 1, MPI_INT, MPI_SUM, MPI_Comm_fromint(MPI_Comm_toint(comm))), note(sum);
        MPI_Comm_free(&comm);
    }
    end_line(name);
}

static void groups(void) {
    MPI_Group world, made[7];
    MPI_Comm comm;
    int one = shared_below(ranks), likeness;
    MPI_Comm_group(WORLD, &world);
    MPI_Group_range_incl(world, 1, (int[][3]){{ranks - 1, 0, -2}}, &made[0]);
    MPI_Group_range_excl(world, 1, (int[][3]){{0, ranks - 1, 3}}, &made[1]);
    MPI_Group_incl(world, 1, &one, &made[2]);
    MPI_Group_excl(world, 1, &one, &made[3]);
    MPI_Group_union(made[0], made[3], &made[4]);
    MPI_Group_intersection(made[0], made[1], &made[5]);
    MPI_Group_difference(made[0], made[1], &made[6]);
    for (int i = 0; i < LENGTH(made); i++) {
        note_group(made[i]);
        MPI_Group_compare(made[i], world, &likeness), note(likeness);
        if (i % 2) MPI_Comm_create(WORLD, made[i], &comm);
        else MPI_Comm_create_group(WORLD, made[i], i, &comm);
        note_comm(comm, "group");
        MPI_Group_free(&made[i]);
    }
    MPI_Group_free(&world);
}

static void between_groups(void) {
    MPI_Comm half, between, made;
    MPI_Status status;
    int rank, remote;
    MPI_Comm_split(WORLD, me % 2, me, &half);
    MPI_Intercomm_create(half, 0, WORLD, 1 - me % 2, 3, &between);
    MPI_Comm_rank(between, &rank);
    MPI_Comm_remote_size(between, &remote);
    if (rank < remote) {
        MPI_Sendrecv_replace(&remote, 1, MPI_INT, rank, 5, MPI_ANY_SOURCE, 5, between, &status);
        note_status(&status, MPI_INT), note(remote);
    }
    MPI_Intercomm_merge(between, me % 2 == 0, &made), note_comm(made, "merge");
    MPI_Comm_split(between, rank % 2, -rank, &made), note_comm(made, "split between groups");
    MPI_Comm_dup(between, &made), note_comm(made, "duplicate between groups");
    note_comm(between, "between groups");
    MPI_Comm_free(&half);
}

static void grids(void) {
    int lens[3] = {0}, periodic[3] = {1, 0, 0}, at[3], pair[2], rank;
    MPI_Comm grid, part;
    for (int count = 1; count <= 64; count++) {
        int chosen[3] = {0, count % 2 ? 0 : 2, 0};
        MPI_Dims_create(count, 3, chosen), note_bytes(chosen, sizeof chosen);
    }
    end_line("dimensions");
    MPI_Dims_create(ranks > 4 ? ranks & ~1 : ranks, 3, lens);
    MPI_Cart_create(WORLD, 3, lens, periodic, 0, &grid);
    if (grid != MPI_COMM_NULL) {
        MPI_Cart_get(grid, 3, lens, periodic, at), note_bytes(at, sizeof at);
        at[0] -= 5;
        MPI_Cart_rank(grid, at, &rank), MPI_Cart_coords(grid, rank, 3, at), note(rank), note_bytes(at, sizeof at);
        for (int axis = 0; axis < 3; axis++) MPI_Cart_shift(grid, axis, 1, &pair[0], &pair[1]), note_bytes(pair, sizeof pair);
        MPI_Cart_sub(grid, (int[]){1, 0, 1}, &part);
        MPI_Cartdim_get(part, &rank), note(rank);
        MPI_Topo_test(part, &rank), note(rank);
        note_comm(part, "part of a grid");
        /* Not its group, in which MPICH 5.0 keeps the ranks that the grid leaves out. */
        MPI_Comm_size(grid, &rank), note(rank);
        MPI_Comm_free(&grid);
    }
    end_line("grid");
}

static int copy_plus_one(MPI_Comm comm, int key, void *extra, void *value, void *copy, int *copied) {
    (void)comm, (void)key, (void)extra;
    *(void **)copy = (char *)value + 1, *copied = 1;
    return MPI_SUCCESS;
}

static int note_deletion(MPI_Comm comm, int key, void *value, void *extra) {
    (void)comm, (void)key;
    note((intptr_t)value), note((intptr_t)extra);
    return MPI_SUCCESS;
}

static void attributes(void) {
    MPI_Comm_copy_attr_function *copies[] = {copy_plus_one, MPI_COMM_DUP_FN, MPI_COMM_NULL_COPY_FN};
    for (int i = 0; i < LENGTH(copies); i++) {
        MPI_Comm duplicate;
        MPI_Request request;
        void *value = NULL;
        int key, found;
        MPI_Comm_create_keyval(copies[i], note_deletion, &key, (void *)5);
        MPI_Comm_set_attr(WORLD, key, (void *)10);
        MPI_Comm_set_attr(WORLD, key, (void *)20);
        MPI_Comm_idup(WORLD, &duplicate, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        MPI_Comm_get_attr(duplicate, key, &value, &found), note(found), note((intptr_t)value);
        MPI_Comm_delete_attr(WORLD, key);
        MPI_Comm_free_keyval(&key), note(key);
        note_comm(duplicate, "attribute");
    }
}

static void names_and_info(void) {
    MPI_Info info, copy;
    char text[MPI_MAX_INFO_VAL];
    int len, found;
    MPI_Comm_get_name(WORLD, text, &len), note_bytes(text, len + 1);
    MPI_Comm_set_name(MPI_COMM_SELF, "alone");
    MPI_Comm_get_name(MPI_COMM_SELF, text, &len), note_bytes(text, len + 1);
    MPI_Info_create(&info);
    MPI_Info_set(info, "first", "1"), MPI_Info_set(info, "second", "2"), MPI_Info_set(info, "second", "longer");
    MPI_Info_dup(info, &copy), MPI_Info_free(&info);
    MPI_Info_delete(copy, "first");
    MPI_Info_get_nkeys(copy, &len), note(len);
    MPI_Info_get_nthkey(copy, 0, text), note_bytes(text, strlen(text));
    len = 4;
    MPI_Info_get_string(copy, "second", &len, text, &found), note(len), note(found), note_bytes(text, 4);
    MPI_Info_get_string(copy, "first", &len, text, &found), note(found);
    MPI_Info_free(&copy);
    end_line("names and info");
}

void communicators(void) {
    MPI_Comm comm;
    int salt = shared_below(3);
    MPI_Comm_split(WORLD, (me + salt) % 3 ? (me + salt) % 3 : MPI_UNDEFINED, -(me / 4), &comm), note_comm(comm, "split");
    MPI_Comm_split(WORLD, 0, -me, &comm), note_comm(comm, "reversed");
    groups();
    if (ranks > 1) between_groups();
    grids();
    attributes();
    names_and_info();
}
