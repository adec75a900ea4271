/* Messages round a ring, in every way of sending, receiving and completing. */
#include "compared.h"

#define WORLD MPI_COMM_WORLD

enum { SENDS = 8, RECEIVES = 5, COMPLETIONS = 9 };

/* Completes a receive and a send, and gives the status of the first. */
static void complete(int way, MPI_Request requests[2], MPI_Status *received) {
    MPI_Status statuses[2];
    int flag = 0, index, count = 0, indexes[2];
    switch (way) {
    case 0: MPI_Wait(&requests[0], received); break;
    case 1: while (!flag) MPI_Test(&requests[0], &flag, received); break;
    case 2: MPI_Waitall(2, requests, statuses), *received = statuses[0]; break;
    case 3:
        while (!flag) MPI_Testall(2, requests, &flag, statuses);
        *received = statuses[0];
        break;
    case 4:
    case 5:
        do {
            if (way == 4) flag = 1, MPI_Waitany(2, requests, &index, statuses);
            if (way == 5) MPI_Testany(2, requests, &index, &flag, statuses);
            if (flag && index == 0) *received = statuses[0];
        } while (!flag || index != MPI_UNDEFINED);
        break;
    case 6:
    case 7:
        while (count != MPI_UNDEFINED) {
            (way == 6 ? MPI_Waitsome : MPI_Testsome)(2, requests, &count, indexes, statuses);
            for (int i = 0; i < count; i++)
                if (indexes[i] == 0) *received = statuses[i];
        }
        break;
    default: while (!flag) MPI_Request_get_status(requests[0], &flag, received);
    }
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
}

static void pass_on(int round) {
    int to = (me + 1) % ranks, from = (me + ranks - 1) % ranks, flag = 0;
    int source = shared_below(2) ? from : MPI_ANY_SOURCE, count = shared_below(4) ? shared_below(5) : 3000;
    MPI_Datatype type = random_type(shared_below(3)), other = random_type(shared_below(3));
    /* The message may end in the middle of an item. */
    int room = count * ints_in(type) / ints_in(other) + 1, tag = round, wanted = source == from ? MPI_ANY_TAG : tag;
    buffer send = make_buffer(count, type), recv = make_buffer(room, other);
    MPI_Request requests[2] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
    MPI_Message message;
    MPI_Status status;
    switch (round % SENDS) {
    case 0: MPI_Isend(send.start, count, type, to, tag, WORLD, &requests[1]); break;
    case 1: MPI_Issend_c(send.start, count, type, to, tag, WORLD, &requests[1]); break;
    case 2: MPI_Ibsend(send.start, count, type, to, tag, WORLD, &requests[1]); break;
    case 3: MPI_Bsend(send.start, count, type, to, tag, WORLD), refill(send); break;
    case 4: MPI_Send_init(send.start, count, type, to, tag, WORLD, &requests[1]), refill(send), MPI_Start(&requests[1]); break;
    case 5: MPI_Ssend_init(send.start, count, type, to, tag, WORLD, &requests[1]), MPI_Startall(1, &requests[1]); break;
    case 6: MPI_Bsend_init_c(send.start, count, type, to, tag, WORLD, &requests[1]), MPI_Start(&requests[1]); break;
    default: MPI_Isend(send.start, count, type, to, tag, WORLD, &requests[1]), MPI_Request_free(&requests[1]);
    }
    MPI_Type_free(&type);
    int way = round / SENDS % RECEIVES;
    switch (way) {
    case 0: MPI_Irecv(recv.start, room, other, source, wanted, WORLD, &requests[0]); break;
    case 1: MPI_Recv_init(recv.start, room, other, source, wanted, WORLD, &requests[0]), MPI_Start(&requests[0]); break;
    case 2:
        while (!flag) MPI_Improbe(source, wanted, WORLD, &flag, &message, &status);
        MPI_Imrecv(recv.start, room, other, &message, &requests[0]);
        break;
    case 3:
        MPI_Mprobe(source, wanted, WORLD, &message, &status), note_status(&status, MPI_INT);
        MPI_Mrecv(recv.start, room, other, &message, &status);
        break;
    default:
        while (!flag) MPI_Iprobe(source, wanted, WORLD, &flag, &status);
        MPI_Probe(source, wanted, WORLD, &status), note_status(&status, MPI_INT);
        MPI_Recv_c(recv.start, room, other, source, wanted, WORLD, &status);
    }
    if (way < 3) complete(round % COMPLETIONS, requests, &status);
    MPI_Wait(&requests[1], MPI_STATUS_IGNORE);
    note_status(&status, other);
    for (int i = 0; i < 2; i++) {
        note(requests[i] == MPI_REQUEST_NULL);
        if (requests[i] != MPI_REQUEST_NULL) MPI_Request_free(&requests[i]);
    }
    /* Only this tells of the end of a send whose request was freed. */
    if (round % SENDS == SENDS - 1) MPI_Barrier(WORLD);
    note_and_free(send), note_and_free(recv);
    MPI_Type_free(&other);
    end_line("message");
}

/* Along a line, whose ends talk to MPI_PROC_NULL. */
static void shift(int way) {
    int to = me + 1 < ranks ? me + 1 : MPI_PROC_NULL, from = me ? me - 1 : MPI_PROC_NULL, count = way < 3 ? 2 : 5000;
    MPI_Datatype type = random_type(shared_below(3));
    buffer send = make_buffer(count, type), recv = make_buffer(count, type);
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Status status;
    switch (way % 3) {
    case 0: MPI_Sendrecv(send.start, count, type, to, 1, recv.start, count, type, from, 1, WORLD, &status); break;
    case 1: MPI_Sendrecv_replace(recv.start, count, type, to, 1, from, 1, WORLD, &status); break;
    default: MPI_Isendrecv(send.start, count, type, to, 1, recv.start, count, type, from, 1, WORLD, &request);
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (way % 3 < 2) note_status(&status, type);
    note_and_free(send), note_and_free(recv);
    MPI_Type_free(&type);
    end_line("shift");
}

static void cancelled_and_ready(void) {
    MPI_Request request;
    MPI_Status status;
    int value = -1, cancelled;
    MPI_Irecv(&value, 1, MPI_INT, MPI_ANY_SOURCE, 99, WORLD, &request);
    MPI_Cancel(&request);
    MPI_Wait(&request, &status);
    MPI_Test_cancelled(&status, &cancelled), note(cancelled);
    MPI_Irecv(&value, 1, MPI_INT, MPI_ANY_SOURCE, 99, WORLD, &request);
    MPI_Barrier(WORLD);
    MPI_Rsend(&me, 1, MPI_INT, (me + 1) % ranks, 99, WORLD);
    MPI_Wait(&request, &status);
    MPI_Test_cancelled(&status, &cancelled), note(cancelled), note(value);
    end_line("cancelled and ready");
}

void messages(void) {
    int size = 16 << 20;
    void *attached = malloc(size);
    MPI_Buffer_attach(attached, size);
    for (int round = 0; round < SENDS * RECEIVES; round++) pass_on(round);
    MPI_Buffer_detach(&attached, &size), note(size);
    free(attached);
    /* MPICH 5.0's results for MPI_Isendrecv_replace vary from run to run, so behaviour.c checks that. */
    for (int way = 0; way < 6; way++) shift(way);
    cancelled_and_ready();
}
