/* Makes the ranks of a job take turns, so that a call does the same work however loaded the machine is.
 *
 * It is preloaded into every rank. One rank runs at a time, and hands over to the next where it would have yielded.
 * The ranks share the file that TURNS_FILE names, which starts as zeros. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <valgrind/callgrind.h>

static struct { _Atomic int turn, arrived, started, finished; } *shared;
static int rank, size, calls, counting;
/* Only the thread that makes the calls takes turns. */
static _Thread_local int taking_turns;

static void await_turn(void) {
    for (int turn; (turn = shared->turn) != rank;) syscall(SYS_futex, &shared->turn, FUTEX_WAIT, turn, NULL);
}

static void pass_turn(void) {
    shared->turn = (rank + 1) % size;
    syscall(SYS_futex, &shared->turn, FUTEX_WAKE, INT_MAX);
}

int sched_yield(void) {
    if (!taking_turns) return syscall(SYS_sched_yield);
    if (counting) CALLGRIND_TOGGLE_COLLECT;
    pass_turn();
    await_turn();
    if (counting) CALLGRIND_TOGGLE_COLLECT;
    return 0;
}

void turns_begin(int own_rank, int ranks) {
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, open(getenv("TURNS_FILE"), O_RDWR), 0);
    if (shared == MAP_FAILED) perror("TURNS_FILE"), exit(1);
    rank = own_rank, size = ranks, taking_turns = 1;
    await_turn();
}

void turns_end(void) {
    for (shared->finished++; shared->finished < size;) sched_yield();
    taking_turns = 0;
    pass_turn();
}

/* Starts to count a call. Rank 0 makes it last, or else first, and then yields `lateness` times before a peer does. */
void count_begin(int lateness) {
    int before = size * calls++;
    for (shared->arrived++; shared->arrived < before + size;) sched_yield();
    int ahead = lateness ? rank : (rank + size - 1) % size;
    while (shared->started < before + ahead) sched_yield();
    if (rank == 1)
        for (int missed = 1; missed < lateness; missed++) sched_yield();
    shared->started++;
    counting = 1;
    CALLGRIND_TOGGLE_COLLECT;
}

void count_end(const char *name) {
    CALLGRIND_TOGGLE_COLLECT;
    counting = 0;
    CALLGRIND_DUMP_STATS_AT(name);
}
