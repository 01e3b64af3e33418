/* The steps of a system with switches. It follows pieces.h.

   A step is cut where the argument of a switch reaches zero. If the other side drives it back, the switch is *touching*
   for the rest of the step, and cuts it no more: its side is the sign of its argument at the piece's end, or else the
   value between that holds the argument at zero, which is Filippov's sliding motion. */

enum { MOST_SLIDES = 50, SECANT_TRIALS = 30, MOST_TRIALS = 80 };
/* Of a step: how closely an event is located, and a change of a side after which Newton's next would be rounding. */
static const double LOCATED = 1e-13, SLID = 1e-7;

INLINE vec side_of(vec guard, vec otherwise) { return choose(guard != 0, v_sign(guard), otherwise); }

/* Run a piece from the fraction `begin`, with the sides of the touching switches solved for in the `open` lanes. */
static void slide(Pack *p, long step, Piece *piece, vec begin, mask open) {
    EVENTS(p);
    vec *sides = piece->start + e->controls;
    const vec pace = sides[switches] = piece->end - begin;
    for (int iteration = 0;; iteration++) {
        run_piece(p, step, piece);
        mask unsettled = {0};
        FOR(k, switches) {
            const mask loose = is_sliding(sides[k]) | (sides[k] * e->guards[k] < 0);
            unsettled |= e->active[k] = open & s->alive & (pace > 0) & e->touching[k] & loose;
        }
        e->active[switches] = (mask){0};
        if (!any(unsettled)) return;
        if (iteration == MOST_SLIDES) {
            s->alive &= ~unsettled;
            return;
        }
        factor_controls(p, step, piece);
        take_conditions(p, piece, e->guards, e->right, 1);
        solve_controls(e);
        open = (mask){0};
        FOR(i, e->solved_count) {
            const long k = e->solved[i];
            const vec drawn = v_min(v_max(sides[k] - e->right[i], splat(-1)), splat(1));
            const vec side = choose(e->active[k], drawn, side_of(e->guards[k], sides[k]));
            const mask moves = unsettled & e->touching[k];
            open |= moves & (v_abs(side - sides[k]) * pace > SLID);
            sides[k] = choose(moves, side, sides[k]);
        }
    }
}

/* The lanes in which a switch that was on its side at the start of the piece, or on zero, is past zero. */
INLINE mask has_crossed(const Events *e, const Piece *piece, const vec *guards, long k) {
    return ~e->touching[k] & (piece->start[e->controls + k] * guards[k] < 0);
}

/* At the start of a piece, which is in z. */
static void read_drifts(Pack *p, long step, vec begin) {
    EVENTS(p);
    s->z[e->controls + switches] = 1 - begin;
    m->rates->value(s->z, m->constants, s->f);
    FOR(i, m->states) s->base[i] = (task->times[step + 1] - task->times[step]) * s->f[i];
    s->is_stale = 1;
    if (!is_explicit(m, 0)) factor_solved(s, 0);
    clear(e->probe, p->slots);
    push_stage(s, 0, s->base, e->probe);
    m->guards->push(s->z, m->constants, e->probe, e->drifts);
}

/* The ends of a piece do not show a guard that dips past zero and returns, or one that leaves zero before it crosses.
   The vertex of a parabola says where to look for either. It returns the lanes that have such a turn. */
static mask find_turns(Events *e, long switches, const Piece *piece, vec begin) {
    mask found = {0};
    FOR(k, switches) {
        const vec side = piece->start[e->controls + k];
        const vec first = side * e->first_guards[k], drift = side * e->drifts[k], last = side * e->guards[k];
        const vec vertex = drift / (2 * (first + drift - last)), extreme = first + drift * vertex / 2;
        const mask dips = (drift < 0) & (last >= 0) & (2 * extreme < v_min(first, last));
        const mask turns = ~e->touching[k] & (vertex > 0) & (vertex < 1) & (dips | ((drift > 0) & (last < 0)));
        e->turns[k] = choose(turns, begin + vertex * (1 - begin), splat(1));
        found |= turns;
    }
    return found;
}

/* The share of the way from the low guards to the high ones at which the first crosses, or 2. That is the cause. */
static vec first_crossing(Events *e, long switches, Piece *piece, mask open) {
    vec share = splat(2);
    FOR(k, switches) {
        const vec low = e->low_guards[k], side = piece->start[e->controls + k];
        const vec own = choose(side * low > 0, low / (low - e->high_guards[k]), splat(0));
        const mask first = open & has_crossed(e, piece, e->high_guards, k) & (own < share);
        share = choose(first, own, share);
        piece->cause = (first & k) | (~first & piece->cause);
    }
    return share;
}

/* End a piece, which has been run to the end of the step, at its first event: on zero or just past it. The turns are
   tried first. Then it is the Illinois method, on whichever switch promises to be first. */
static void locate(Pack *p, long step, Piece *piece, vec begin) {
    EVENTS(p);
    const vec *sides = piece->start + e->controls;
    vec low = begin, high = piece->end, *at_low = e->low_guards, *at_high = e->high_guards;
    mask open = find_turns(e, switches, piece, begin), was_past = {0}, was_short = {0};
    piece->cause = (mask){0} + switches;
    FOR(k, switches) open |= has_crossed(e, piece, e->guards, k);
    const mask searched = open &= s->alive & (begin < 1);
    if (!any(open)) return;
    copy(at_low, e->first_guards, switches), copy(at_high, e->guards, switches);
    for (int trial = 0; trial < MOST_TRIALS; trial++) {
        vec turn = high;
        FOR(k, switches) turn = choose(e->turns[k] > low, v_min(turn, e->turns[k]), turn);
        const mask turning = turn < high;
        const vec share = first_crossing(e, switches, piece, open);
        high = choose(open & ~turning & (share == 0), low, high);
        open &= s->alive & (turning | ((1 - share) * (high - low) > LOCATED));
        if (!any(open)) break;
        const vec stride = trial < SECANT_TRIALS ? v_max(share * (high - low), splat(LOCATED)) : (high - low) / 2;
        piece->end = choose(open, choose(turning, turn, low + stride), high);
        slide(p, step, piece, begin, open);
        mask past = {0};
        FOR(k, switches) {
            const mask watched = (sides[k] * at_low[k] >= 0) | has_crossed(e, piece, at_high, k);
            past |= watched & has_crossed(e, piece, e->guards, k);
        }
        FOR(k, switches) {
            const vec guard = e->guards[k];
            at_low[k] = choose(open & ~past, guard, choose(open & was_past, at_low[k] / 2, at_low[k]));
            at_high[k] = choose(open & past, guard, choose(open & was_short, at_high[k] / 2, at_high[k]));
        }
        high = choose(open & past, piece->end, high), low = choose(open & ~past, piece->end, low);
        was_past = past, was_short = ~past;
    }
    piece->end = high;
    slide(p, step, piece, begin, searched);
}

/* After a jump of a held input or of a side, each switch whose argument has jumped too takes the side where it now is,
   unless it is touching or the `cause`. One that finds no side to stay on slides. The guards are those from before. */
static void follow_jump(Pack *p, long step, mask cause) {
    EVENTS(p);
    vec *sides = s->z + e->controls;
    FOR(round, switches + 3) {
        copy(e->earlier_guards, e->guards, switches);
        settle(p, step);
        read_guards(p);
        if (round == switches + 2) return;
        mask changed = {0};
        FOR(k, switches) {
            const mask jumped = (e->guards[k] != e->earlier_guards[k]) & ~e->touching[k] & (cause != k);
            const vec side = choose(jumped, side_of(e->guards[k], sides[k]), sides[k]);
            changed |= s->alive & (side != sides[k]);
            sides[k] = round > switches ? choose(side != sides[k], splat(0), side) : side;
        }
        if (!any(changed)) return;
    }
}

/* Likewise between steps, where every switch is free to follow. */
static void enter_step(Pack *p, long step) {
    EVENTS(p);
    FOR(k, switches) e->touching[k] = (mask){0};
    follow_jump(p, step, (mask){0} + switches);
}

/* Change the side of the switch that ended a piece. It is touching unless its guard then moves, or jumps, off zero. */
static void cross(Pack *p, long step, const Piece *piece) {
    EVENTS(p);
    vec *sides = s->z + e->controls, *before = e->first_guards;
    copy(before, e->guards, switches);
    FOR(k, switches) sides[k] = choose(piece->cause == k, -sides[k], sides[k]);
    follow_jump(p, step, piece->cause);
    read_drifts(p, step, piece->end);
    FOR(k, switches) {
        const vec motion = choose(e->guards[k] == before[k], e->drifts[k], e->guards[k] - before[k]);
        const mask leaves = e->count < FREE_CUTS ? sides[k] * motion > 0 : (mask){0};
        e->touching[k] |= is_sliding(sides[k]) | ((piece->cause == k) & ~leaves);
    }
}

/* A switch whose argument stays at zero, as that of an input that is off, has the side sign(0). */
static int rest_at_zero(Pack *p, Piece *piece) {
    EVENTS(p);
    mask found = {0};
    FOR(k, switches) {
        const mask rests = ~e->touching[k] & (e->first_guards[k] == 0) & (e->drifts[k] == 0) & (e->guards[k] == 0);
        piece->start[e->controls + k] = choose(rests, splat(0), piece->start[e->controls + k]);
        e->touching[k] |= rests, found |= rests;
    }
    return any(found);
}

/* Take a step without tangents, and keep its pieces. Lanes that have reached its end take pieces of no length. */
static void cut_step(Pack *p, long step) {
    EVENTS(p);
    const long directions = p->directions;
    vec begin = splat(0), *sides = s->z + e->controls;
    p->directions = e->count = 0;
    move_to(p, step, 0);
    place(p, step, begin);
    read_guards(p), read_drifts(p, step, begin);
    FOR(k, switches) e->touching[k] = is_sliding(sides[k]);
    for (;;) {
        Piece *piece = e->pieces + e->count++;
        copy(piece->start, s->z, m->unknowns), copy(e->first_guards, e->guards, switches);
        piece->end = splat(1);
        slide(p, step, piece, begin, s->alive);
        if (e->count == 1 && rest_at_zero(p, piece)) slide(p, step, piece, begin, s->alive);
        locate(p, step, piece, begin);
        if (!any(piece->cause != switches)) break;
        cross(p, step, piece);
        begin = piece->end;
    }
    if (ends_in_jump(p, step)) enter_step(p, step + 1);
    FOR(k, switches) s->alive &= is_finite(e->guards[k]);
    copy(e->finish, s->z, m->unknowns);
    p->directions = directions;
}

/* A switch that starts on zero is on the side that time brings it from, if any, so that its event has a derivative. */
static void begin_paths(Pack *p) {
    EVENTS(p);
    const long directions = p->directions;
    vec *sides = s->z + e->controls;
    p->directions = 0;
    move_to(p, 0, 0);
    place(p, 0, splat(-1e-3));
    read_guards(p);
    FOR(k, switches) sides[k] = v_or_zero(v_sign(e->guards[k]));
    place(p, 0, splat(0));
    enter_step(p, 0);
    p->directions = directions;
    settle(p, 0);
}

static void advance(Pack *p, long step) {
    EVENTS(p);
    cut_step(p, step);
    if (!p->directions) return move_to(p, step + 1, 0);
    FOR(i, e->count) push_piece(p, step, e->pieces + i);
    FOR(d, p->directions) drop_controls(p, p->dz + d * p->slots, e->finish, s->alive);
    copy(s->z, e->finish, m->unknowns);
    settle(p, step + 1);
}

/* The adjoint of `advance`. */
static void retreat(Pack *p, long step, const vec *start, const vec *end) {
    EVENTS(p);
    copy(s->z, start, m->unknowns);
    cut_step(p, step);
    move_to(p, step + 1, 0);
    pull_stage(s, 0, p->bar);
    drop_controls(p, p->bar, e->finish, s->alive);
    for (long i = e->count - 1; i >= 0; i--) pull_piece(p, step, e->pieces + i);
}
