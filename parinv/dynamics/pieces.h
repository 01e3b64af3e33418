/* A piece of a step, over which every switch keeps its side: its values, tangents and adjoint. It follows steps.h, for
   a system that switches.py has made.

   A piece has *controls*, which are states that do not change: the side of each switch, then the pace. It has as many
   *guards*: the argument of each switch, then the time. The pace is such that one guard ends at its mark. A side lies
   between -1 and 1 while its switch slides, and is then such that its own guard ends at zero. Derivatives follow from
   these conditions by the implicit function theorem. */

enum { FREE_CUTS = 16 }; /* after so many in a step, each switch can make one more */

typedef struct {
    vec *start; /* the unknowns */
    vec end;    /* as a fraction of the step */
    mask cause; /* the guard that ends it */
} Piece;

typedef struct Events {
    long controls; /* the slot of the first */
    Piece *pieces;
    long count;
    vec *guards, *first_guards, *low_guards, *high_guards, *earlier_guards;
    vec *drifts;    /* the change of each guard over the rest of the step, at the rate with which a piece starts */
    vec *turns;     /* where each guard turns back, as a fraction of the step, if that may hide an event */
    mask *touching; /* for each switch, whether it is held on zero or may be, for the rest of this step */
    /* The controls that are solved for in some lane, in which lanes, and the slopes of their guards in them. */
    long *solved, solved_count;
    mask *active;
    vec *slopes, *right;
    vec *probe, *kept, *finish;
} Events;

#define EVENTS(p) MODEL_AND_TASK(p); Events *e = (p)->events; const long switches = m->switches

static int open_events(Pack *p) {
    const Model *m = p->stage.model;
    const long guards = m->switches + 2, most = guards + FREE_CUTS, directions = p->directions ? p->directions : 1;
    Events e = {.controls = m->states - m->switches - 1};
    vec *pieces, *touching, *solved, *active, *starts;
    const struct { vec **array; long length; } arrays[] = {
        {&pieces, most * sizeof(Piece) / sizeof(vec)}, {&touching, guards}, {&solved, guards}, {&active, guards},
        {&e.guards, guards}, {&e.first_guards, guards}, {&e.low_guards, guards}, {&e.high_guards, guards},
        {&e.earlier_guards, guards}, {&e.right, guards}, {&e.probe, p->slots}, {&e.kept, directions * p->slots},
        {&e.finish, m->unknowns}, {&e.drifts, guards}, {&e.turns, guards},
        {&starts, most * m->unknowns}, {&e.slopes, guards * guards},
    };
    const long count = sizeof arrays / sizeof *arrays, head = sizeof e / sizeof(vec) + 1;
    long total = head;
    FOR(i, count) total += arrays[i].length;
    vec *next = aligned_alloc(sizeof(vec), total * sizeof(vec));
    if (!(p->events = (Events *)next)) return 0;
    next += head;
    FOR(i, count) *arrays[i].array = next, next += arrays[i].length;
    e.pieces = (Piece *)pieces, e.touching = (mask *)touching, e.solved = (long *)solved, e.active = (mask *)active;
    FOR(i, most) e.pieces[i].start = starts + i * m->unknowns;
    *p->events = e;
    return 1;
}

/* Set the states that stand for the inputs and the time, free of the rounding of their steps. */
static void place(Pack *p, long step, vec fraction) {
    MODEL_AND_TASK(p);
    const long next = step < task->steps ? step + 1 : step;
    const vec *before = series_at(p, step), *after = series_at(p, next);
    const double h = task->times[next] - task->times[step];
    vec *clock = s->z + p->events->controls - 1, *inputs = clock - m->inputs;
    vec *slopes = s->z + m->unknowns + m->parameters - m->inputs;
    FOR(i, m->inputs) {
        inputs[i] = choose(fraction == 1, after[i], before[i] + fraction * (after[i] - before[i]));
        slopes[i] = h ? (after[i] - before[i]) / h : splat(0);
    }
    *clock = choose(fraction == 1, splat(task->times[next]), task->times[step] + fraction * h);
}

static void read_guards(Pack *p) {
    const Model *m = p->stage.model;
    m->guards->value(p->stage.z, m->constants, p->events->guards);
}

/* Go through a piece, with the pack's tangents, and read the guards at its end. */
static void run_piece(Pack *p, long step, const Piece *piece) {
    EVENTS(p);
    copy(s->z, piece->start, m->unknowns);
    settle(p, step);
    run_stages(p, step);
    copy(s->z + e->controls, piece->start + e->controls, switches + 1); /* a pivoting solver may round them */
    place(p, step, piece->end);
    read_guards(p);
}

INLINE mask is_sliding(vec side) { return v_abs(side) < 1; }

/* For each control that is solved for, the one of these values that belongs to its guard. */
static void take_conditions(const Pack *p, const Piece *piece, const vec *guards, vec *to, long stride) {
    const Events *e = p->events;
    const long switches = p->stage.model->switches;
    FOR(i, e->solved_count) {
        vec value = guards[e->solved[i]];
        if (e->solved[i] == switches) FOR(k, switches) value = choose(piece->cause == k, guards[k], value);
        to[i * stride] = value;
    }
}

/* Find and factor the slopes for the controls that are active. A side that does not draw its guard to zero ceases to be
   active. The factors leave out, by an inverse pivot of zero, each control that is not or that adds nothing. */
static void factor_controls(Pack *p, long step, const Piece *piece) {
    EVENTS(p);
    long count = 0;
    FOR(k, switches + 1) if (any(e->active[k])) e->solved[count++] = k;
    e->solved_count = count;
    vec *const dz = p->dz, *a = e->slopes;
    const long directions = p->directions;
    p->dz = e->probe, p->directions = 1;
    FOR(j, count) {
        clear(e->probe, p->slots);
        e->probe[e->controls + e->solved[j]] = splat(1);
        run_piece(p, step, piece);
        m->guards->push(s->z, m->constants, e->probe, e->earlier_guards);
        take_conditions(p, piece, e->earlier_guards, a + j, count);
    }
    p->dz = dz, p->directions = directions;
    FOR(i, count) e->right[i] = a[i * count + i];
    FOR(i, count) {
        mask *active = e->active + e->solved[i];
        if (e->solved[i] < switches) *active &= e->right[i] < 0;
        const vec pivot = a[i * count + i];
        const mask usable = *active & (v_abs(pivot) > LINEAR * v_abs(e->right[i]));
        const vec inverse = a[i * count + i] = choose(usable, 1 / pivot, splat(0));
        for (long row = i + 1; row < count; row++) {
            const vec multiplier = a[row * count + i] *= inverse;
            for (long j = i + 1; j < count; j++) a[row * count + j] -= multiplier * a[i * count + j];
        }
    }
}

/* In place, in e->right. */
static void solve_controls(Events *e) {
    const long n = e->solved_count;
    const vec *a = e->slopes;
    vec *x = e->right;
    FOR(i, n) FOR(j, i) x[i] -= a[i * n + j] * x[j];
    for (long i = n - 1; i >= 0; i--) {
        for (long j = i + 1; j < n; j++) x[i] -= a[i * n + j] * x[j];
        x[i] *= a[i * n + i];
    }
}

static void solve_controls_transposed(Events *e) {
    const long n = e->solved_count;
    const vec *a = e->slopes;
    vec *x = e->right;
    FOR(i, n) {
        FOR(j, i) x[i] -= a[j * n + i] * x[j];
        x[i] *= a[i * n + i];
    }
    for (long i = n - 1; i >= 0; i--) for (long j = i + 1; j < n; j++) x[i] -= a[j * n + i] * x[j];
}

/* Prepare the derivatives of a piece's controls, and return whether there are any. A whole step keeps its pace. */
static int has_moving_controls(Pack *p, long step, const Piece *piece) {
    EVENTS(p);
    FOR(k, switches) e->active[k] = is_sliding(piece->start[e->controls + k]);
    e->active[switches] = e->count > 1 ? ~(mask){0} : (mask){0};
    factor_controls(p, step, piece);
    return e->solved_count > 0;
}

/* In a tangent or a cotangent, drop the part of the controls, but for the sides that slide in the `kept` lanes. */
static void drop_controls(const Pack *p, vec *change, const vec *unknowns, mask kept) {
    const long first = p->events->controls, switches = p->stage.model->switches;
    FOR(k, switches) change[first + k] = choose(kept & is_sliding(unknowns[first + k]), change[first + k], splat(0));
    change[first + switches] = splat(0);
}

/* A piece of no length does not solve for its sides, but has those of the piece before. */
INLINE mask is_empty(const Pack *p, const Piece *piece) { return piece->start[p->stage.model->states - 1] == 0; }

/* Take the tangents through a piece: first with its controls held, to learn how they must move. */
static void push_piece(Pack *p, long step, const Piece *piece) {
    EVENTS(p);
    FOR(d, p->directions) drop_controls(p, p->dz + d * p->slots, piece->start, is_empty(p, piece));
    if (has_moving_controls(p, step, piece)) {
        copy(e->kept, p->dz, p->directions * p->slots);
        run_piece(p, step, piece);
        FOR(d, p->directions) {
            m->guards->push(s->z, m->constants, p->dz + d * p->slots, e->earlier_guards);
            take_conditions(p, piece, e->earlier_guards, e->right, 1);
            solve_controls(e);
            FOR(i, e->solved_count) e->kept[d * p->slots + e->controls + e->solved[i]] -= e->right[i];
        }
        copy(p->dz, e->kept, p->directions * p->slots);
    }
    run_piece(p, step, piece);
}

static void pull_with_controls_held(Pack *p, long step) {
    pull_stages(p, step, NULL, NULL);
    resume(p, step, p->unknowns);
    pull_stage(&p->stage, 0, p->bar);
}

/* The adjoint of `push_piece`. */
static void pull_piece(Pack *p, long step, const Piece *piece) {
    EVENTS(p);
    const int moving = has_moving_controls(p, step, piece);
    run_piece(p, step, piece);
    pull_with_controls_held(p, step);
    if (moving) {
        FOR(i, e->solved_count) e->right[i] = -p->bar[e->controls + e->solved[i]];
        solve_controls_transposed(e);
        vec *weights = e->earlier_guards;
        clear(weights, switches + 2);
        FOR(i, e->solved_count) {
            if (e->solved[i] < switches) weights[e->solved[i]] += e->right[i];
            else FOR(k, switches + 1) weights[k] += choose(piece->cause == k, e->right[i], splat(0));
        }
        copy(e->kept, p->bar, m->unknowns);
        clear(p->bar, m->unknowns);
        copy(s->z, p->unknowns + task->stages * (m->unknowns + 1), m->unknowns);
        m->guards->pull(s->z, m->constants, weights, p->bar);
        pull_with_controls_held(p, step);
        FOR(i, m->unknowns) p->bar[i] += e->kept[i];
    }
    drop_controls(p, p->bar, piece->start, is_empty(p, piece));
}
