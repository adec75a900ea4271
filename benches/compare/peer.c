/* The cases of `selvedge bench` in plain MPI, timed by the same method (docs/performance.md).
 *
 *   peer CASE SIZE[,SIZE...]
 *
 * It prints lines of "case,ranks,size,usec". BUDGET_MS is the time for each size. VARY, PENDING and READ, set to 1,
 * are the flags of those names. It exits with 1 on wrong data, and with 3 if the library lacks the case. */
#define _POSIX_C_SOURCE 200809L
#include <fcntl.h>
#include <mpi.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#if MPI_VERSION >= 4 || (defined(OMPI_MAJOR_VERSION) && OMPI_MAJOR_VERSION >= 5)
#define ALLTOALL_INIT MPI_Alltoall_init
#elif defined(OPEN_MPI)
#include <mpi-ext.h>
#ifdef OMPI_HAVE_MPI_EXT_PCOLLREQ
#define ALLTOALL_INIT MPIX_Alltoall_init
#endif
#endif

#define WORLD MPI_COMM_WORLD
enum { WINDOW = 64, MAX_BATCHES = 101, EXIT_UNSUPPORTED = 3 };
enum { PINGPONG, STREAM, ALLTOALL, PERSISTENT, ALLTOALLV, INPLACE, REDUCE_SCATTER,
       ALLREDUCE, BARRIER, REQS, SPARSE, HALO, NCASES };
static const char *const NAMES[NCASES] = {
    "pingpong", "stream", "alltoall", "alltoall_persistent", "alltoallv",
    "alltoallv_inplace", "reduce_scatter", "allreduce", "barrier", "reqs", "sparse", "halo"};

static int rank, ranks, mate, which, size, vary, reading;
static void *volatile sink;
static unsigned char *sbuf, *rbuf;
static size_t slen, rlen;
static int *scount, *sdispl, *rcount, *rdispl, *order;
static MPI_Request *req, persistent;

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec * 1e6 + t.tv_nsec * 1e-3;
}

static int is_set(const char *name) { return getenv(name) && !strcmp(getenv(name), "1"); }

static void die(const char *why) {
    fprintf(stderr, "peer: rank %d: %s\n", rank, why);
    MPI_Abort(WORLD, 1);
    exit(1);
}

static void *alloc(size_t n) {
    void *p;
    if (posix_memalign(&p, 4096, n ? n : 1)) die("out of memory");
    return memset(p, 0, n);
}

static int is_reduction(void) { return which == REDUCE_SCATTER || which == ALLREDUCE; }
static int is_paired(void) { return which == PINGPONG || which == STREAM || which == REQS; }
static unsigned char byte_at(int from, size_t i) { return (i * 2654435761u >> 13) + i + 37 * from + 1; }
static float float_at(int from, size_t i) { return (float)(i % 1021 + from + 1); }

/* Bytes that `from` sends to `to`. Skewed cases use 1/2, 1 or 3/2 of size. */
static int count(int from, int to) {
    if (which == ALLTOALLV) return (int)((int64_t)size * (1 + (2 * from + to + 1) % 3) / 2);
    if (which == INPLACE) return (int)((int64_t)size * (1 + (from + to) % 3) / 2);
    return size;
}

/* sparse: `size` bytes for the ranks 1 and 3 above, which the receivers do not know of, by the NBX protocol. */
static const int DISTANCES[2] = {1, 3};
static int sources[2];

static void sparse_step(void) {
    static unsigned turn;
    int tag = turn++ & 1, arrived = 0, found, len, sent = 0, done = 0;
    MPI_Status status;
    for (int i = 0; i < 2; i++)
        MPI_Issend(sbuf + (size_t)i * size, size, MPI_BYTE, (rank + DISTANCES[i]) % ranks, tag, WORLD, &req[i]);
    while (!done) {
        MPI_Iprobe(MPI_ANY_SOURCE, tag, WORLD, &found, &status);
        if (found) {
            MPI_Get_count(&status, MPI_BYTE, &len);
            if (arrived == 2 || len != size) die("wrong data received");
            MPI_Recv(rbuf + (size_t)arrived * size, len, MPI_BYTE, status.MPI_SOURCE, tag, WORLD, MPI_STATUS_IGNORE);
            sources[arrived++] = status.MPI_SOURCE;
        }
        if (sent) MPI_Test(&req[2], &done, MPI_STATUS_IGNORE);
        else if (MPI_Testall(2, req, &sent, MPI_STATUSES_IGNORE), sent) MPI_Ibarrier(WORLD, &req[2]);
    }
}

static int sparse_is_wrong(void) {
    int bad = 0;
    for (int m = 0; m < 2; m++) {
        /* On one or two ranks, both messages have one source, and come in order. */
        size_t block = ranks <= 2 ? m : (sources[m] + DISTANCES[0]) % ranks != rank, len = size;
        bad |= (sources[m] + DISTANCES[block]) % ranks != rank;
        for (size_t i = 0; i < len; i++) bad |= rbuf[m * len + i] != byte_at(sources[m], block * len + i);
    }
    return bad;
}

/* halo: a square of doubles in a periodic plane, by persistent sends and receives of subarrays. */
static int side, tiles[2], tile[2];
static double *cells;

static double cell_at(int y, int x) {
    long owned = side - 2, height = tiles[0] * owned, width = tiles[1] * owned;
    return (double)((tile[0] * owned + height + y - 1) % height * width + (tile[1] * owned + width + x - 1) % width);
}

static int tile_at(int dy, int dx) {
    return (tile[0] + dy + tiles[0]) % tiles[0] * tiles[1] + (tile[1] + dx + tiles[1]) % tiles[1];
}

static MPI_Datatype box(int dy, int dx, int depth) {
    int whole[2] = {side, side}, lens[2] = {dy ? 1 : side - 2, dx ? 1 : side - 2};
    int first[2] = {dy < 0 ? depth : dy ? side - 1 - depth : 1, dx < 0 ? depth : dx ? side - 1 - depth : 1};
    MPI_Datatype type;
    MPI_Type_create_subarray(2, whole, lens, first, MPI_ORDER_C, MPI_DOUBLE, &type);
    MPI_Type_commit(&type);
    return type;
}

static void halo_setup(void) {
    side = (size + 7) / 8 + 2;
    MPI_Dims_create(ranks, 2, tiles);
    tile[0] = rank / tiles[1], tile[1] = rank % tiles[1];
    cells = alloc(sizeof *cells * side * side);
    for (int y = 1; y < side - 1; y++)
        for (int x = 1; x < side - 1; x++) cells[(size_t)y * side + x] = cell_at(y, x);
    for (int step = 0, n = 0; step < 9; step++) {
        int dy = step / 3 - 1, dx = step % 3 - 1;
        if (!dy && !dx) continue;
        MPI_Datatype ghosts = box(-dy, -dx, 0), rim = box(dy, dx, 1);
        MPI_Recv_init(cells, 1, ghosts, tile_at(-dy, -dx), step, WORLD, &req[n]);
        MPI_Send_init(cells, 1, rim, tile_at(dy, dx), step, WORLD, &req[8 + n++]);
        MPI_Type_free(&ghosts), MPI_Type_free(&rim);
    }
}

static void halo_rewrite(void) {
    size_t n = side;
    double value = cells[n + 1] + 1;
    for (size_t i = 1; i < n - 1; i++)
        cells[n + i] = cells[(n - 2) * n + i] = cells[i * n + 1] = cells[i * n + n - 2] = value;
}

static void setup(void) {
    size_t sent = 0, received = 0;
    if ((int64_t)size * ranks * 3 / 2 > INT32_MAX) die("size too large");
    if (is_reduction() && size % 4) die("size must be a multiple of 4");
    for (int p = 0; p < ranks; p++) {
        sdispl[p] = (int)sent, sent += scount[p] = count(rank, p);
        rdispl[p] = (int)received, received += rcount[p] = count(p, rank);
    }
    slen = sent, rlen = received;
    if (which == PINGPONG || which == ALLREDUCE || which == REQS) slen = rlen = size;
    if (which == STREAM) slen = rlen = (size_t)size * WINDOW;
    if (which == SPARSE) slen = rlen = 2 * (size_t)size;
    if (which == BARRIER || which == HALO) slen = rlen = 0;
    if (which == REDUCE_SCATTER) {
        rlen = size;
        for (int p = 0; p < ranks; p++) rcount[p] = size / 4;
    }
    sbuf = alloc(slen);
    rbuf = which == INPLACE ? sbuf : alloc(rlen);
    req = alloc(sizeof *req * (which == REQS ? 2 * (size_t)size : WINDOW));
    if (which == HALO) halo_setup();
    if (which == REQS) {
        uint64_t x = 12345 + rank;
        order = alloc(sizeof *order * size);
        for (int i = 0; i < size; i++) {
            x = x * 6364136223846793005u + 1442695040888963407u;
            int j = (int)((x >> 33) % (i + 1));
            order[i] = order[j], order[j] = i;
        }
    }
#ifdef ALLTOALL_INIT
    if (which == PERSISTENT)
        ALLTOALL_INIT(sbuf, size, MPI_BYTE, rbuf, size, MPI_BYTE, WORLD, MPI_INFO_NULL, &persistent);
#endif
}

static void teardown(void) {
    if (which == PERSISTENT) MPI_Request_free(&persistent);
    if (which == REQS) free(order);
    for (int i = 0; which == HALO && i < 16; i++) MPI_Request_free(&req[i]);
    if (which == HALO) free(cells);
    if (rbuf != sbuf) free(rbuf);
    free(sbuf);
    free(req);
}

static void poll_requests(void) {
    for (int i = 0; i < size; i++) MPI_Irecv(rbuf + i, 1, MPI_BYTE, mate, i, WORLD, &req[i]);
    for (int i = 0; i < size; i++)
        MPI_Isend(sbuf + order[i], 1, MPI_BYTE, mate, order[i], WORLD, &req[size + i]);
    for (int left = 2 * size; left;)
        for (int i = 0, done; i < 2 * size; i++)
            if (req[i] != MPI_REQUEST_NULL) {
                MPI_Test(&req[i], &done, MPI_STATUS_IGNORE);
                left -= done;
            }
}

static void step(void) {
    int first = rank < mate;
    switch (which) {
    case PINGPONG:
        if (first) MPI_Send(sbuf, size, MPI_BYTE, mate, 0, WORLD);
        MPI_Recv(rbuf, size, MPI_BYTE, mate, 0, WORLD, MPI_STATUS_IGNORE);
        if (!first) MPI_Send(sbuf, size, MPI_BYTE, mate, 0, WORLD);
        break;
    case STREAM:
        for (size_t i = 0; i < WINDOW; i++)
            if (first) MPI_Isend(sbuf + i * size, size, MPI_BYTE, mate, 0, WORLD, &req[i]);
            else MPI_Irecv(rbuf + i * size, size, MPI_BYTE, mate, 0, WORLD, &req[i]);
        MPI_Waitall(WINDOW, req, MPI_STATUSES_IGNORE);
        if (first) MPI_Recv(rbuf, 0, MPI_BYTE, mate, 1, WORLD, MPI_STATUS_IGNORE);
        else MPI_Send(sbuf, 0, MPI_BYTE, mate, 1, WORLD);
        break;
    case ALLTOALL: MPI_Alltoall(sbuf, size, MPI_BYTE, rbuf, size, MPI_BYTE, WORLD); break;
    case PERSISTENT:
        MPI_Start(&persistent);
        MPI_Wait(&persistent, MPI_STATUS_IGNORE);
        break;
    case ALLTOALLV:
    case INPLACE:
        MPI_Alltoallv(which == INPLACE ? MPI_IN_PLACE : sbuf, scount, sdispl, MPI_BYTE,
                      rbuf, rcount, rdispl, MPI_BYTE, WORLD);
        break;
    case REDUCE_SCATTER: MPI_Reduce_scatter(sbuf, rbuf, rcount, MPI_FLOAT, MPI_SUM, WORLD); break;
    case ALLREDUCE: MPI_Allreduce(sbuf, rbuf, size / 4, MPI_FLOAT, MPI_SUM, WORLD); break;
    case BARRIER: MPI_Barrier(WORLD); break;
    case REQS: poll_requests(); break;
    case SPARSE: sparse_step(); break;
    case HALO:
        MPI_Startall(16, req);
        MPI_Waitall(16, req, MPI_STATUSES_IGNORE);
        break;
    }
}

static void fill(void) {
    memset(rbuf, 0, rlen);
    if (is_reduction())
        for (size_t i = 0; i < slen / 4; i++) ((float *)sbuf)[i] = float_at(rank, i);
    else
        for (size_t i = 0; i < slen; i++) sbuf[i] = byte_at(rank, i);
}

static void check(void) {
    int bad = 0;
    if (is_reduction()) {
        size_t base = which == REDUCE_SCATTER ? (size_t)rank * (size / 4) : 0;
        for (size_t i = 0; i < rlen / 4; i++) {
            float sum = 0;
            for (int p = 0; p < ranks; p++) sum += float_at(p, base + i);
            bad |= ((float *)rbuf)[i] != sum;
        }
    } else if (which == SPARSE) {
        bad = sparse_is_wrong();
    } else if (which == HALO) {
        for (int y = 0; y < side; y++)
            for (int x = 0; x < side; x++) bad |= cells[(size_t)y * side + x] != cell_at(y, x);
    } else if (is_paired()) {
        if (which != STREAM || rank > mate)
            for (size_t i = 0; i < rlen; i++) bad |= rbuf[i] != byte_at(mate, i);
    } else if (which != BARRIER) {
        for (int p = 0; p < ranks; p++) {
            size_t base = 0;
            for (int q = 0; q < rank; q++) base += count(p, q);
            for (int i = 0; i < rcount[p]; i++) bad |= rbuf[rdispl[p] + i] != byte_at(p, base + i);
        }
    }
    if (bad) die("wrong data received");
}

static double slowest(double mine) {
    double max;
    MPI_Allreduce(&mine, &max, 1, MPI_DOUBLE, MPI_MAX, WORLD);
    return max;
}

/* Takes up to 63 bytes off each block, alike at both ends. */
static void shorten(unsigned seed) {
    for (int p = 0; p < ranks; p++) {
        unsigned less = (seed + 7 * (rank + p)) % 64;
        scount[p] = count(rank, p) - less % (count(rank, p) + 1);
        rcount[p] = count(p, rank) - less % (count(p, rank) + 1);
    }
}

/* The slowest rank's mean over n steps, the rewrite of the send buffer included. */
static double batch(long n) {
    static unsigned turn, calls;
    MPI_Barrier(WORLD);
    double start = now();
    for (long i = 0; i < n; i++) {
        /* Bytes 0x30..0x3f repeat into ordinary, finite floats. */
        if (which == HALO) halo_rewrite();
        if (which != STREAM || rank < mate) memset(sbuf, 0x30 + (turn++ & 15), slen);
        if (vary && (which == ALLTOALLV || which == INPLACE)) shorten(++calls * 2654435761u >> 8);
        step();
        if (reading) sink = memchr(rbuf, 0xff, rlen);
    }
    return slowest((now() - start) / n);
}

static int by_value(const void *a, const void *b) {
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

/* Every decision uses reduced times, so all ranks take the same one. */
static double measure(double budget) {
    double times[MAX_BATCHES], spent = 0;
    fill();
    MPI_Barrier(WORLD);
    double start = now();
    step();
    double once = slowest(now() - start);
    check();
    if (once > 2e6) return once; /* too slow to repeat */
    long n = 1;
    batch(1);
    while (batch(n) * n < budget / 50) n *= 2;
    int k = 0;
    while (k < MAX_BATCHES && (k < 3 || spent < budget)) spent += n * (times[k++] = batch(n));
    qsort(times, k, sizeof *times, by_value);
    return times[k / 2];
}

/* PROBE=1, two ranks on one host: the one-way cache-line time in ns, which shows
 * whether the two cores share a last-level cache just now. */
static double probe(void) {
    static atomic_long *ball;
    static long hits;
    if (!ball) {
        char name[64];
        int id = getpid();
        MPI_Bcast(&id, 1, MPI_INT, 0, WORLD);
        snprintf(name, sizeof name, "/peer.%d", id);
        int fd = shm_open(name, O_RDWR | O_CREAT, 0600);
        if (fd < 0 || ftruncate(fd, 4096)) die("cannot create the probe's page");
        ball = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
        if (ball == MAP_FAILED) die("cannot map the probe's page");
        MPI_Barrier(WORLD);
        shm_unlink(name), close(fd);
    }
    double ns[9];
    for (int k = 0; k < 9; k++) {
        double start = now();
        for (int i = 0; i < 200; i++, hits += 2) {
            while (atomic_load_explicit(ball, memory_order_acquire) != hits + rank) {}
            atomic_store_explicit(ball, hits + rank + 1, memory_order_release);
        }
        ns[k] = (now() - start) * 1e3 / 400;
    }
    qsort(ns, 9, sizeof *ns, by_value);
    return ns[4];
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    if (argc != 3) die("usage: peer CASE SIZE[,SIZE...]");
    if (!strcmp(argv[1], "startup")) { /* timed from outside */
        MPI_Barrier(WORLD);
        return MPI_Finalize();
    }
    while (which < NCASES && strcmp(argv[1], NAMES[which])) which++;
    if (which == NCASES) die("unknown case");
    if (is_paired() && ranks % 2) die("this case needs an even number of ranks");
#ifndef ALLTOALL_INIT
    if (which == PERSISTENT) return MPI_Finalize(), EXIT_UNSUPPORTED;
#endif
    const char *ms = getenv("BUDGET_MS");
    int probing = is_set("PROBE") && ranks == 2;
    vary = is_set("VARY"), reading = is_set("READ");
    static char unrelated;
    MPI_Request pending = MPI_REQUEST_NULL;
    if (is_set("PENDING")) MPI_Irecv(&unrelated, 1, MPI_BYTE, (rank + 1) % ranks, 32000, WORLD, &pending);
    mate = rank ^ 1;
    scount = alloc(4 * sizeof(int) * ranks);
    sdispl = scount + ranks, rcount = sdispl + ranks, rdispl = rcount + ranks;

    for (char *item = strtok(argv[2], ","), *end; item; item = strtok(NULL, ",")) {
        long parsed = strtol(item, &end, 10);
        if (*end || parsed < (which == REQS || which == HALO) || parsed > INT32_MAX) die("bad size");
        size = (int)parsed;
        setup();
        double before = probing ? probe() : 0;
        double usec = measure(1e3 * (ms ? atof(ms) : 150));
        double after = probing ? probe() : 0;
        usec /= which == PINGPONG ? 2 : which == STREAM ? WINDOW : which == REQS ? 2.0 * size : 1;
        if (rank == 0) {
            printf("%s,%d,%d,%.3f", NAMES[which], ranks, size, usec);
            if (probing) printf(",%.0f,%.0f", before, after);
            puts(""), fflush(stdout);
        }
        teardown();
    }
    free(scount);
    if (pending != MPI_REQUEST_NULL) MPI_Send(&rank, 0, MPI_BYTE, (rank + ranks - 1) % ranks, 32000, WORLD);
    MPI_Wait(&pending, MPI_STATUS_IGNORE);
    return MPI_Finalize();
}
