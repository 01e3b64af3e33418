/* Preloaded into each rank, it writes what the rank did to a file in $PARINV_TRACE: CPU time outside MPI, and each message.
 *
 * It takes the PMPI names too, since Fortran, and so MUMPS, calls those. replay.py reads the events.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { MARK, SEND, RECEIVE, ENTER, LEAVE, NOTHING };
typedef struct { double seconds; uint64_t key; int64_t bytes; int32_t kind, ranks; } Event;
typedef struct { uint64_t key; int size, rank; } Team;
typedef struct { MPI_Request request; Event start; Team team; int on_completion; } Pending;

#define SLOTS (1 << 18)
#define IDLE 5e-6 /* Less CPU time than this between two vain polls is waiting, not work. */
static Pending pending[SLOTS];
static FILE *trace;
static int depth, polled, keyval = MPI_KEYVAL_INVALID;
static double left, worked, gap;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

static uint64_t mix(uint64_t key, uint64_t more) {
    key = (key ^ (more + 1)) * 0x9E3779B97F4A7C15u;
    return key ^ key >> 29;
}

static void enter(void) { depth = 1; worked += gap = now() - left; }

static void leave(int in_vain) {
    if (in_vain && polled && gap < IDLE) worked -= gap;
    depth = 0; polled = in_vain; left = now();
}

static void emit(Event event) {
    event.seconds = worked;
    worked = 0;
    if (trace) fwrite(&event, sizeof event, 1, trace);
}

/* A communicator is known by its members, so that all of them give it the same key. */
static Team team(MPI_Comm comm) {
    Team *own;
    int found;
    if (keyval == MPI_KEYVAL_INVALID) MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, MPI_COMM_NULL_DELETE_FN, &keyval, 0);
    MPI_Comm_get_attr(comm, keyval, &own, &found);
    if (found) return *own;
    MPI_Group group, world;
    own = calloc(1, sizeof *own);
    MPI_Comm_size(comm, &own->size); MPI_Comm_rank(comm, &own->rank);
    MPI_Comm_group(comm, &group); MPI_Comm_group(MPI_COMM_WORLD, &world);
    for (int rank = 0, in_world; rank < own->size; rank++) {
        MPI_Group_translate_ranks(group, 1, &rank, world, &in_world);
        own->key = mix(own->key, in_world);
    }
    MPI_Group_free(&group); MPI_Group_free(&world);
    MPI_Comm_set_attr(comm, keyval, own);
    return *own;
}

static int64_t bytes(int64_t count, MPI_Datatype type) {
    int size = 0;
    if (type != MPI_DATATYPE_NULL) MPI_Type_size(type, &size);
    return count * size;
}

static int64_t sum(const int *counts, MPI_Comm comm) {
    int64_t total = 0;
    for (int rank = team(comm).size; rank--;) total += counts[rank];
    return total;
}

static Event message(int kind, Team own, int from, int to, int tag, int64_t size) {
    return (Event){0, mix(mix(mix(own.key, from), to), tag), size, from < 0 || to < 0 ? NOTHING : kind, 2};
}
static Event sent(MPI_Comm c, int to, int tag, int64_t size) { return message(SEND, team(c), team(c).rank, to, tag, size); }
static void received(Team own, MPI_Status *s) { emit(message(RECEIVE, own, s->MPI_SOURCE, own.rank, s->MPI_TAG, 0)); }
static Event joined(int kind, Team own, int64_t size) { return (Event){0, own.key, size, kind, own.size}; }

static Pending *slot(MPI_Request request) {
    uint64_t at = mix(0, (uintptr_t)request) % SLOTS;
    while (pending[at].request && pending[at].request != request) at = (at + 1) % SLOTS;
    return pending + at;
}

static void expect(MPI_Request request, MPI_Comm comm, int on_completion, Event start) {
    *slot(request) = (Pending){request, start, team(comm), on_completion};
}

static void completed(MPI_Request request, MPI_Status *status) {
    Pending *own = slot(request);
    int is_cancelled;
    MPI_Test_cancelled(status, &is_cancelled);
    if (own->on_completion == RECEIVE && !is_cancelled) received(own->team, status);
    if (own->on_completion == LEAVE) emit(joined(LEAVE, own->team, 0));
}

void begin(int number) {
    int rank;
    char path[4096];
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    snprintf(path, sizeof path, "%s/trace-%d-%d", getenv("PARINV_TRACE"), number, rank);
    trace = fopen(path, "wb");
    worked = 0; left = now();
}

void end(void) { enter(); emit((Event){.kind = NOTHING}); fclose(trace); trace = 0; leave(0); }

/* An event from Python: a change of phase, or a message to ranks that are only imagined. */
void note(int kind, uint64_t key, int64_t size, int ranks) {
    enter();
    emit((Event){0, key, size, kind, ranks});
    leave(0);
}

/* The stand-in for imagined ranks does its work between these. */
void suspend(void) { enter(); }
void resume(void) { leave(0); }

#define WRAP(name, parameters, arguments, before, after) \
    int PMPI_##name parameters { \
        static int (*real) parameters; \
        if (!real) real = dlsym(RTLD_NEXT, "PMPI_" #name); \
        if (depth) return real arguments; \
        int in_vain = 0; \
        enter(); \
        before; \
        int code = real arguments; \
        after; \
        leave(in_vain); \
        return code; \
    } \
    int MPI_##name parameters __attribute__((alias("PMPI_" #name)));

#define LIST(...) __VA_ARGS__
#define BLOCKING(name, parameters, arguments, size) \
    WRAP(name, parameters, arguments, Team own = team(c); emit(joined(ENTER, own, size)), emit(joined(LEAVE, own, 0)))
#define COLLECTIVE(name, later, parameters, arguments, size) \
    BLOCKING(name, (LIST parameters, MPI_Comm c), (LIST arguments, c), size) \
    WRAP(later, (LIST parameters, MPI_Comm c, MPI_Request *q), (LIST arguments, c, q), \
         emit(joined(ENTER, team(c), size)), expect(*q, c, LEAVE, (Event){.kind = NOTHING}))

#define IN const void *a, int n, MPI_Datatype t
#define OUT void *b, int m, MPI_Datatype u
#define INS const void *a, const int *ns, const int *at, MPI_Datatype t
#define OUTS void *b, const int *ms, const int *to, MPI_Datatype u
#define REDUCED const void *a, void *b, int n, MPI_Datatype t, MPI_Op op
#define AT_ROOT(size) (team(c).rank == root ? size : 0)

/* The size is what passes the busiest rank. A long reduction or broadcast is a scatter and then a gather. */
BLOCKING(Barrier, (MPI_Comm c), (c), 0)
WRAP(Ibarrier, (MPI_Comm c, MPI_Request *q), (c, q), emit(joined(ENTER, team(c), 0)),
     expect(*q, c, LEAVE, (Event){.kind = NOTHING}))
COLLECTIVE(Allreduce, Iallreduce, (REDUCED), (a, b, n, t, op), 2 * bytes(n, t))
COLLECTIVE(Reduce, Ireduce, (REDUCED, int root), (a, b, n, t, op, root), 2 * bytes(n, t))
COLLECTIVE(Scan, Iscan, (REDUCED), (a, b, n, t, op), 2 * bytes(n, t))
COLLECTIVE(Exscan, Iexscan, (REDUCED), (a, b, n, t, op), 2 * bytes(n, t))
COLLECTIVE(Reduce_scatter_block, Ireduce_scatter_block, (REDUCED), (a, b, n, t, op), team(c).size * bytes(n, t))
COLLECTIVE(Reduce_scatter, Ireduce_scatter, (const void *a, void *b, const int *ns, MPI_Datatype t, MPI_Op op),
           (a, b, ns, t, op), bytes(sum(ns, c), t))
COLLECTIVE(Bcast, Ibcast, (OUT, int root), (b, m, u, root), 2 * bytes(m, u))
COLLECTIVE(Allgather, Iallgather, (IN, OUT), (a, n, t, b, m, u), team(c).size * bytes(m, u))
COLLECTIVE(Alltoall, Ialltoall, (IN, OUT), (a, n, t, b, m, u), team(c).size * bytes(m, u))
COLLECTIVE(Gather, Igather, (IN, OUT, int root), (a, n, t, b, m, u, root), AT_ROOT(team(c).size * bytes(m, u)))
COLLECTIVE(Scatter, Iscatter, (IN, OUT, int root), (a, n, t, b, m, u, root), AT_ROOT(team(c).size * bytes(n, t)))
COLLECTIVE(Allgatherv, Iallgatherv, (IN, OUTS), (a, n, t, b, ms, to, u), bytes(sum(ms, c), u))
COLLECTIVE(Alltoallv, Ialltoallv, (INS, OUTS), (a, ns, at, t, b, ms, to, u), bytes(sum(ms, c), u))
COLLECTIVE(Gatherv, Igatherv, (IN, OUTS, int root), (a, n, t, b, ms, to, u, root), AT_ROOT(bytes(sum(ms, c), u)))
COLLECTIVE(Scatterv, Iscatterv, (INS, OUT, int root), (a, ns, at, t, b, m, u, root), AT_ROOT(bytes(sum(ns, c), t)))
BLOCKING(Comm_dup, (MPI_Comm c, MPI_Comm *d), (c, d), 0)
BLOCKING(Comm_create, (MPI_Comm c, MPI_Group g, MPI_Comm *d), (c, g, d), 0)
BLOCKING(Comm_split, (MPI_Comm c, int colour, int key, MPI_Comm *d), (c, colour, key, d), 0)
BLOCKING(Comm_split_type, (MPI_Comm c, int type, int key, MPI_Info i, MPI_Comm *d), (c, type, key, i, d), 0)

#define PEER int peer, int tag, MPI_Comm c
#define SENT sent(c, peer, tag, bytes(n, t))
#define STATUS MPI_Status spare; if (s == MPI_STATUS_IGNORE) s = &spare
#define SENDING(name, later) \
    WRAP(name, (IN, PEER), (a, n, t, peer, tag, c), emit(SENT), ) \
    WRAP(later, (IN, PEER, MPI_Request *q), (a, n, t, peer, tag, c, q), emit(SENT), expect(*q, c, NOTHING, SENT))
#define RECEIVING(name) \
    WRAP(name, (OUT, PEER, MPI_Request *q), (b, m, u, peer, tag, c, q), , expect(*q, c, RECEIVE, (Event){.kind = NOTHING}))

SENDING(Send, Isend)
SENDING(Ssend, Issend)
SENDING(Rsend, Irsend)
RECEIVING(Irecv)
RECEIVING(Recv_init)
WRAP(Send_init, (IN, PEER, MPI_Request *q), (a, n, t, peer, tag, c, q), , expect(*q, c, NOTHING, SENT))
WRAP(Start, (MPI_Request *q), (q), emit(slot(*q)->start), )
WRAP(Startall, (int n, MPI_Request *q), (n, q), for (int i = 0; i < n; i++) emit(slot(q[i])->start), )
WRAP(Recv, (OUT, PEER, MPI_Status *s), (b, m, u, peer, tag, c, s), STATUS, received(team(c), s))
WRAP(Sendrecv, (IN, int peer, int tag, OUT, int from, int its, MPI_Comm c, MPI_Status *s),
     (a, n, t, peer, tag, b, m, u, from, its, c, s), STATUS; emit(SENT), received(team(c), s))
WRAP(Mprobe, (PEER, MPI_Message *m, MPI_Status *s), (peer, tag, c, m, s), STATUS, received(team(c), s))
WRAP(Mrecv, (OUT, MPI_Message *g, MPI_Status *s), (b, m, u, g, s), , )
WRAP(Probe, (PEER, MPI_Status *s), (peer, tag, c, s), , )
WRAP(Iprobe, (PEER, int *done, MPI_Status *s), (peer, tag, c, done, s), , in_vain = !*done)

/* Completing a request clears its handle, so those are copied first. */
#define HANDLES(n) MPI_Request was[n + 1]; for (int i = 0; i < n; i++) was[i] = q[i]
#define STATUSES MPI_Status spare[n + 1]; if (s == MPI_STATUSES_IGNORE) s = spare
#define ALL for (int i = 0; i < n; i++) completed(was[i], s + i)
#define ONE if (*which >= 0) completed(was[*which], s)
WRAP(Wait, (MPI_Request *q, MPI_Status *s), (q, s), HANDLES(1); STATUS, completed(*was, s))
WRAP(Waitall, (int n, MPI_Request *q, MPI_Status *s), (n, q, s), HANDLES(n); STATUSES, ALL)
WRAP(Waitany, (int n, MPI_Request *q, int *which, MPI_Status *s), (n, q, which, s), HANDLES(n); STATUS, ONE)
WRAP(Waitsome, (int n, MPI_Request *q, int *done, int *which, MPI_Status *s), (n, q, done, which, s),
     HANDLES(n); STATUSES, for (int i = 0; i < *done; i++) completed(was[which[i]], s + i))
WRAP(Test, (MPI_Request *q, int *done, MPI_Status *s), (q, done, s), HANDLES(1); STATUS,
     in_vain = !*done || *was == MPI_REQUEST_NULL; if (!in_vain) completed(*was, s))
WRAP(Testall, (int n, MPI_Request *q, int *done, MPI_Status *s), (n, q, done, s), HANDLES(n); STATUSES,
     in_vain = !*done; if (*done) ALL)
WRAP(Testany, (int n, MPI_Request *q, int *which, int *done, MPI_Status *s), (n, q, which, done, s),
     HANDLES(n); STATUS, in_vain = *which < 0; ONE)
