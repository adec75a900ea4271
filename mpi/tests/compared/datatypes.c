/* Random derived datatypes: their bounds, their recipes, and packing them. */
#include "compared.h"

static MPI_Datatype wrap(MPI_Datatype inner) {
    MPI_Datatype made;
    MPI_Aint lower, extent;
    MPI_Type_get_extent(inner, &lower, &extent);
    int count = 1 + shared_below(3), len = 1 + shared_below(2), stride = len + shared_below(3);
    int lens[] = {len, 0, 1}, starts[] = {stride, 1, -1};
    MPI_Aint offsets[] = {2 * extent, extent, -extent};
    int sizes[] = {3, 4}, inside[] = {count, len}, corner[] = {3 - count, 1};
    switch (shared_below(12)) {
    case 0: MPI_Type_contiguous(count, inner, &made); break;
    case 1: MPI_Type_vector(count, len, stride, inner, &made); break;
    case 2: MPI_Type_vector_c(count, len, -stride, inner, &made); break;
    case 3: MPI_Type_create_hvector(count, len, stride * extent + 4, inner, &made); break;
    case 4: MPI_Type_indexed(3, lens, starts, inner, &made); break;
    case 5: MPI_Type_create_hindexed(3, lens, offsets, inner, &made); break;
    case 6: MPI_Type_create_indexed_block(2, len, (int[]){3, 0}, inner, &made); break;
    case 7: MPI_Type_create_hindexed_block(3, 1, offsets, inner, &made); break;
    case 8: MPI_Type_create_struct(3, lens, offsets, (MPI_Datatype[]){inner, MPI_INT, inner}, &made); break;
    case 9: MPI_Type_create_subarray(2, sizes, inside, corner, len == 1 ? MPI_ORDER_C : MPI_ORDER_FORTRAN, inner, &made); break;
    case 10: MPI_Type_create_resized(inner, lower - 4, extent + 4 * count, &made); break;
    default: MPI_Type_dup(inner, &made);
    }
    return made;
}

MPI_Datatype random_type(int depth) {
    MPI_Datatype type;
    MPI_Type_dup(MPI_INT, &type);
    while (depth--) {
        MPI_Datatype inner = type;
        type = wrap(inner);
        MPI_Type_free(&inner);
    }
    MPI_Type_commit(&type);
    return type;
}

int ints_in(MPI_Datatype type) {
    int size;
    MPI_Type_size(type, &size);
    return size / sizeof(int);
}

static void note_bounds(MPI_Datatype type) {
    MPI_Count size, bounds[4];
    MPI_Type_size_c(type, &size);
    MPI_Type_get_extent_c(type, &bounds[0], &bounds[1]);
    MPI_Type_get_true_extent_c(type, &bounds[2], &bounds[3]);
    note(size), note_bytes(bounds, sizeof bounds);
}

static void note_recipe(MPI_Datatype type) {
    MPI_Count lens[4], counts[16];
    MPI_Aint addresses[16];
    MPI_Datatype types[4];
    int combiner, integers[16];
    MPI_Type_get_envelope_c(type, &lens[0], &lens[1], &lens[2], &lens[3], &combiner);
    note(combiner), note_bytes(lens, sizeof lens);
    if (combiner == MPI_COMBINER_NAMED) return;
    MPI_Type_get_contents_c(type, lens[0], lens[1], lens[2], lens[3], integers, addresses, counts, types);
    note_bytes(integers, lens[0] * sizeof *integers);
    note_bytes(addresses, lens[1] * sizeof *addresses);
    note_bytes(counts, lens[2] * sizeof *counts);
    for (int i = 0; i < lens[3]; i++) {
        note_recipe(types[i]);
        if (types[i] != MPI_INT) MPI_Type_free(&types[i]);
    }
}

static void named_types(void) {
    MPI_Datatype named[] = {
        MPI_CHAR, MPI_BYTE, MPI_WCHAR, MPI_SHORT, MPI_INT, MPI_LONG, MPI_LONG_LONG, MPI_UNSIGNED, MPI_UINT16_T,
        MPI_FLOAT, MPI_DOUBLE, MPI_LONG_DOUBLE, MPI_C_BOOL, MPI_AINT, MPI_COUNT, MPI_OFFSET, MPI_PACKED, MPI_2INT,
        MPI_C_DOUBLE_COMPLEX, MPI_C_LONG_DOUBLE_COMPLEX, MPI_SHORT_INT, MPI_LONG_INT, MPI_FLOAT_INT, MPI_DOUBLE_INT,
        MPI_LONG_DOUBLE_INT,
    };
    for (int i = 0; i < LENGTH(named); i++) {
        char name[MPI_MAX_OBJECT_NAME];
        int len;
        MPI_Datatype padded;
        MPI_Type_get_name(named[i], name, &len);
        note_bytes(name, len + 1);
        note_bounds(named[i]);
        MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, 32}, (MPI_Datatype[]){named[i], MPI_CHAR}, &padded);
        note_bounds(padded);
        MPI_Type_free(&padded);
        end_line(name);
    }
}

static void absolute_addresses(void) {
    double far = 2.5 * me, far_copy = 0;
    short near[2] = {me, 9}, near_copy[2] = {0};
    void *fields[2][2] = {{&far, near}, {&far_copy, near_copy}};
    MPI_Datatype types[2];
    for (int i = 0; i < 2; i++) {
        MPI_Aint addresses[2];
        MPI_Get_address(fields[i][0], &addresses[0]);
        MPI_Get_address(fields[i][1], &addresses[1]);
        MPI_Type_create_struct(2, (int[]){1, 2}, addresses, (MPI_Datatype[]){MPI_DOUBLE, MPI_SHORT}, &types[i]);
        MPI_Type_commit(&types[i]);
    }
    MPI_Sendrecv(MPI_BOTTOM, 1, types[0], (me + 1) % ranks, 0, MPI_BOTTOM, 1, types[1], (me + ranks - 1) % ranks, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    note_bytes(&far_copy, sizeof far_copy), note_bytes(near_copy, sizeof near_copy);
    MPI_Type_free(&types[0]), MPI_Type_free(&types[1]);
    end_line("MPI_BOTTOM");
}

void datatypes(void) {
    named_types();
    absolute_addresses();
    for (int round = 0; round < 100; round++) {
        MPI_Datatype type = random_type(1 + round % 4);
        int count = shared_below(4), position = 4, size = 4 + 4 * count * ints_in(type);
        buffer from = make_buffer(count, type), into = make_buffer(count, type), packed = make_buffer(size, MPI_BYTE);
        note_bounds(type);
        note_recipe(type);
        MPI_Pack(from.start, count, type, packed.start, size, &position, MPI_COMM_WORLD);
        note(position);
        position = 4;
        MPI_Unpack(packed.start, size, &position, into.start, count, type, MPI_COMM_WORLD);
        note_and_free(from), note_and_free(into), note_and_free(packed);
        MPI_Type_free(&type);
        end_line("derived type");
    }
}
