/* One Runge-Kutta step for a pack of paths: forward with tangents, and backward. It serves every system, and follows
   stage.h. Stage 0 is where a step starts, and its last stage where it ends. */

typedef struct {
    const double *values;
    long stride; /* between paths; 0 if all share the values */
} Shared;

typedef struct {
    long stages;
    const double *tableau; /* for stages 0 to `stages`, the weights of each stage's rate */
    const double *nodes;
    long steps, samples;
    const double *times;
    const long *sampled; /* the steps at which outputs are taken, ascending */
    long paths;
    const Shared *start; /* unknowns, then parameters */
    const Shared *series;
    long spacing; /* between the steps whose unknowns are on the tape */
    vec *tape;    /* pack, mark, unknown; or none */
    long *failures; /* for each path, the first step that has no solution; left alone if all have */
} Task;

typedef struct {
    Stage stage;
    const Task *task;
    long slots, directions, path[LANES];
    vec *series[2]; /* at an even and an odd step */
    long loaded[2];
    vec *unknowns, *rates;               /* at each stage */
    vec *dz, *first_change, *rate_change; /* in each direction */
    vec *y, *bar, *first_bar, *rate_bar, *segment, *memory;
    struct Events *events;
} Pack;

#define MODEL_AND_TASK(p) Stage *s = &(p)->stage; const Model *m = s->model; const Task *task = (p)->task

static int open_pack(Pack *p, const Model *m, const Task *task, long directions, long segment) {
    const long n = m->unknowns + 1, series = m->inputs + m->held, stages = task->stages + 1;
    const long pushed = directions + (m->switches > 0); /* events take a direction of their own */
    const long slots = m->unknowns + m->parameters + series + 1 + m->fixed;
    *p = (Pack){.stage.model = m, .task = task, .slots = slots, .directions = directions};
    Stage *s = &p->stage;
    const struct { vec **array; long length; } arrays[] = {
        {&s->z, slots}, {&s->base, n}, {&s->f, n}, {&s->size, n}, {&s->matrix, m->entries + 1},
        {&s->lu, m->factor_entries}, {&s->b, n}, {&s->x, n}, {&s->scratch, n},
        {&p->series[0], series}, {&p->series[1], series}, {&p->unknowns, stages * n}, {&p->rates, stages * n},
        {&p->dz, directions * slots}, {&p->first_change, pushed * n}, {&p->rate_change, pushed * stages * n},
        {&p->y, m->outputs + 1}, {&p->bar, slots}, {&p->first_bar, n}, {&p->rate_bar, stages * n},
        {&p->segment, segment * m->unknowns},
    };
    const long count = sizeof arrays / sizeof *arrays;
    long total = 0;
    FOR(i, count) total += arrays[i].length;
    vec *next = p->memory = aligned_alloc(sizeof(vec), total * sizeof(vec));
    if (!next) return 0;
    clear(next, total);
    FOR(i, count) *arrays[i].array = next, next += arrays[i].length;
    FOR(i, m->fixed) s->z[slots - m->fixed + i] = splat(m->fixed_values[i]);
    return 1;
}

INLINE vec gather(const Pack *p, const Shared *from, long index) {
    vec value;
    EACH_LANE value[lane] = from->values[p->path[lane] * from->stride + index];
    return value;
}

INLINE void fetch(const Pack *p, const Shared *from, long index) {
    EACH_LANE __builtin_prefetch(from->values + p->path[lane] * from->stride + index);
}

INLINE void scatter(const Pack *p, double *to, long stride, const vec *values, long count) {
    EACH_LANE FOR(i, count) to[p->path[lane] * stride + i] = values[i][lane];
}

/* Lanes past the last path repeat it. */
static void take_paths(Pack *p, long first) {
    MODEL_AND_TASK(p);
    EACH_LANE p->path[lane] = first + lane < task->paths ? first + lane : task->paths - 1;
    p->loaded[0] = p->loaded[1] = -1;
    s->alive = ~(mask){0};
    FOR(i, m->unknowns + m->parameters) s->z[i] = gather(p, task->start, i);
}

static const vec *series_at(Pack *p, long step) {
    MODEL_AND_TASK(p);
    vec *values = p->series[step & 1];
    if (p->loaded[step & 1] != step) FOR(i, m->inputs + m->held) values[i] = gather(p, task->series + i, step);
    p->loaded[step & 1] = step;
    return values;
}

/* Set the series and the time to a fraction of the way through a step. */
static void move_to(Pack *p, long step, double fraction) {
    MODEL_AND_TASK(p);
    const long next = fraction ? step + 1 : step;
    const vec *before = series_at(p, step), *after = series_at(p, next);
    vec *to = s->z + m->unknowns + m->parameters;
    FOR(i, m->inputs) to[i] = (1 - fraction) * before[i] + fraction * after[i];
    copy(to + m->inputs, before + m->inputs, m->held);
    to[m->inputs + m->held] = splat((1 - fraction) * task->times[step] + fraction * task->times[next]);
}

static int ends_in_jump(Pack *p, long step) {
    const Model *m = p->stage.model;
    if (!m->held) return 0;
    const vec *before = series_at(p, step) + m->inputs, *after = series_at(p, step + 1) + m->inputs;
    mask differs = {0};
    FOR(i, m->held) differs |= before[i] != after[i];
    return any(differs);
}

INLINE const double *weights_of(const Task *task, long stage) { return task->tableau + stage * (task->stages + 1); }
INLINE int uses_rate(const Task *task, long stage) {
    return stage < task->stages && weights_of(task, stage + 1)[stage] != 0;
}

/* to = first + h (the weighted sum of the earlier stages' rates) */
INLINE void combine(const Pack *p, long stage, double h, const vec *first, const vec *rates, vec *to) {
    const Model *m = p->stage.model;
    const double *weights = weights_of(p->task, stage);
    copy(to, first, m->states);
    FOR(j, stage) if (weights[j]) FOR(i, m->states) to[i] += h * weights[j] * rates[j * (m->unknowns + 1) + i];
}

/* Solve the algebraic variables for the states as they stand: at the start, and after a jump. */
static void settle(Pack *p, long step) {
    Stage *s = &p->stage;
    const Model *m = s->model;
    move_to(p, step, 0);
    copy(s->base, s->z, m->states);
    copy(p->first_bar, s->z, m->unknowns);
    solve_stage(s, 0, p->first_bar);
    if (!p->directions || is_explicit(m, 0)) return;
    factor_solved(s, 0);
    FOR(d, p->directions) {
        copy(s->base, p->dz + d * p->slots, m->states);
        push_stage(s, 0, s->base, p->dz + d * p->slots);
    }
}

/* One step, from the unknowns in z and their rates in f. */
INLINE void run_stages(Pack *p, long step) {
    MODEL_AND_TASK(p);
    const long n = m->unknowns + 1, all_stages = (task->stages + 1) * n;
    const double h = task->times[step + 1] - task->times[step];
    FOR(d, p->directions) copy(p->first_change + d * n, p->dz + d * p->slots, m->states);
    for (long stage = 0; stage <= task->stages; stage++) {
        if (stage) {
            const double gamma = h * weights_of(task, stage)[stage];
            combine(p, stage, h, p->unknowns, p->rates, s->base);
            move_to(p, step, task->nodes[stage]);
            solve_stage(s, gamma, p->unknowns + (stage - 1) * n);
            if (p->directions && !is_explicit(m, gamma)) factor_solved(s, gamma);
            FOR(d, p->directions) {
                combine(p, stage, h, p->first_change + d * n, p->rate_change + d * all_stages, s->base);
                push_stage(s, gamma, s->base, p->dz + d * p->slots);
            }
        }
        copy(p->unknowns + stage * n, s->z, m->unknowns);
        if (!uses_rate(task, stage)) continue;
        copy(p->rates + stage * n, s->f, m->states);
        FOR(d, p->directions)
            m->rates->push(s->z, m->constants, p->dz + d * p->slots, p->rate_change + d * all_stages + stage * n);
    }
}

static void resume(Pack *p, long step, const vec *unknowns) {
    MODEL_AND_TASK(p);
    copy(s->z, unknowns, m->unknowns);
    move_to(p, step, 0);
    if (uses_rate(task, 0)) m->rates->value(s->z, m->constants, s->f);
}

/* The adjoint of `run_stages`: the cotangent in p->bar goes from the step's end to its start. The stages are those just
   run, unless there are none but the `start` and the `end`, and these are given. */
INLINE void pull_stages(Pack *p, long step, const vec *start, const vec *end) {
    MODEL_AND_TASK(p);
    const long n = m->unknowns + 1;
    const double h = task->times[step + 1] - task->times[step];
    clear(p->first_bar, m->states);
    FOR(stage, task->stages) if (uses_rate(task, stage)) clear(p->rate_bar + stage * n, m->states);
    for (long stage = task->stages; stage >= 0; stage--) {
        if (stage == 0) copy(p->bar, p->first_bar, m->states);
        if (stage == 0 && !uses_rate(task, 0)) return;
        copy(s->z, !start ? p->unknowns + stage * n : stage ? end : start, m->unknowns);
        move_to(p, step, task->nodes[stage]);
        if (uses_rate(task, stage)) m->rates->pull(s->z, m->constants, p->rate_bar + stage * n, p->bar);
        if (stage == 0) return;
        const double *weights = weights_of(task, stage);
        pull_stage(s, h * weights[stage], p->bar);
        FOR(j, stage) if (weights[j]) FOR(i, m->states) p->rate_bar[j * n + i] += h * weights[j] * p->bar[i];
        FOR(i, m->states) p->first_bar[i] += p->bar[i], p->bar[i] = splat(0);
    }
}
