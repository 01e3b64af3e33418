/* The steps of a system that has no switches. It follows steps.h. */

INLINE int open_events(Pack *p) { return 1; }
INLINE void begin_paths(Pack *p) { settle(p, 0); }

static void advance(Pack *p, long step) {
    run_stages(p, step);
    if (ends_in_jump(p, step)) settle(p, step + 1);
}

/* The adjoint of `advance`. */
static void retreat(Pack *p, long step, const vec *start, const vec *end) {
    const int jumps = ends_in_jump(p, step), recomputed = jumps || p->task->stages > 1;
    if (recomputed) resume(p, step, start), advance(p, step);
    if (jumps) pull_stage(&p->stage, 0, p->bar);
    pull_stages(p, step, recomputed ? NULL : start, end);
}
