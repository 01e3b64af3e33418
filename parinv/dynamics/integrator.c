/* Sweeps over all steps of all paths: forward with tangents, and backward. It follows smooth.h or events.h. */

static void close_pack(Pack *p) { free(p->events), free(p->memory); }

static void note_failures(Pack *p, long step) {
    long *failures = p->task->failures;
    if (!any(~p->stage.alive)) return;
    EACH_LANE if (!p->stage.alive[lane] && failures[p->path[lane]] < 0) failures[p->path[lane]] = step;
}

static void emit(Pack *p, double *to, long stride) {
    const long outputs = p->stage.model->outputs;
    FOR(i, outputs) p->stage.alive &= is_finite(p->y[i]);
    scatter(p, to, stride, p->y, outputs);
}

static vec *tape_of(const Pack *p, long first) {
    return p->task->tape + first / LANES * (p->task->steps / p->task->spacing + 1) * p->stage.model->unknowns;
}

/* outputs: path, sample, output. seeds: path, direction, unknown or parameter. tangents: path, direction, sample, output.
   It stops after the first pack with a failure, and returns 0 if memory ran out. */
int forward(const Model *m, const Task *task, double *outputs, long directions, const Shared *seeds, double *tangents) {
    Pack pack, *p = &pack;
    if (!open_pack(p, m, task, directions, 0) || !open_events(p)) return close_pack(p), 0;
    Stage *s = &p->stage;
    const long varied = m->unknowns + m->parameters, length = task->samples * m->outputs;
    for (long first = 0; first < task->paths && !(first && any(~s->alive)); first += LANES) {
        take_paths(p, first);
        FOR(d, directions) FOR(i, varied) p->dz[d * p->slots + i] = gather(p, seeds, d * varied + i);
        vec *mark = task->tape ? tape_of(p, first) : NULL;
        for (long step = 0, sample = 0, marked = 0; step <= task->steps; step++) {
            if (step) advance(p, step - 1);
            else begin_paths(p);
            if (mark && step == marked) copy(mark, s->z, m->unknowns), mark += m->unknowns, marked += task->spacing;
            for (; sample < task->samples && task->sampled[sample] == step; sample++) {
                m->observe->value(s->z, m->constants, p->y);
                emit(p, outputs + sample * m->outputs, length);
                FOR(d, directions) {
                    m->observe->push(s->z, m->constants, p->dz + d * p->slots, p->y);
                    emit(p, tangents + d * length + sample * m->outputs, directions * length);
                }
            }
            note_failures(p, step);
        }
    }
    close_pack(p);
    return 1;
}

static void pull_outputs(Pack *p, const Shared *cotangent, long step, const vec *unknowns, long *sample) {
    MODEL_AND_TASK(p);
    for (; *sample >= 0 && task->sampled[*sample] == step; --*sample) {
        copy(s->z, unknowns, m->unknowns);
        move_to(p, step, 0);
        FOR(i, m->outputs) p->y[i] = gather(p, cotangent, *sample * m->outputs + i);
        m->observe->pull(s->z, m->constants, p->y, p->bar);
    }
}

/* Processors foresee few streams that run backward, and the adjoint reads the tape and one a lane of each array. */
static void fetch_earlier(const Pack *p, const Shared *cotangent, long step, long sample, const vec *unknowns) {
    enum { AHEAD = 8 };
    const Model *m = p->stage.model;
    if (step < AHEAD) return;
    if (p->task->spacing == 1) FOR(i, m->unknowns) __builtin_prefetch(unknowns - AHEAD / 2 * m->unknowns + i);
    if (step % AHEAD == 0) FOR(i, m->inputs + m->held) fetch(p, p->task->series + i, step - AHEAD);
    if (sample >= AHEAD) fetch(p, cotangent, (sample - AHEAD) * m->outputs);
}

/* gradients: path, unknown or parameter. The steps between two marks of the tape are recomputed. */
int backward(const Model *m, const Task *task, const Shared *cotangent, double *gradients) {
    Pack pack, *p = &pack;
    const long n = m->unknowns, spacing = task->spacing;
    if (!open_pack(p, m, task, 0, spacing + 1) || !open_events(p)) return close_pack(p), 0;
    Stage *s = &p->stage;
    for (long first = 0; first < task->paths; first += LANES) {
        take_paths(p, first);
        clear(p->bar, p->slots);
        const vec *tape = tape_of(p, first);
        long sample = task->samples - 1;
        for (long end = task->steps, begin; end > 0; end = begin) {
            begin = (end - 1) / spacing * spacing;
            const vec *unknowns = tape + begin / spacing * n;
            if (spacing > 1) {
                resume(p, begin, unknowns);
                copy(p->segment, unknowns, n);
                FOR(i, end - begin) advance(p, begin + i), copy(p->segment + (i + 1) * n, s->z, n);
                unknowns = p->segment;
            }
            for (long i = end - begin; i > 0; i--) {
                fetch_earlier(p, cotangent, begin + i, sample, unknowns + i * n);
                pull_outputs(p, cotangent, begin + i, unknowns + i * n, &sample);
                retreat(p, begin + i - 1, unknowns + (i - 1) * n, unknowns + i * n);
                note_failures(p, begin + i);
            }
        }
        pull_outputs(p, cotangent, 0, tape, &sample);
        resume(p, 0, tape);
        pull_stage(s, 0, p->bar);
        note_failures(p, 0);
        scatter(p, gradients, n + m->parameters, p->bar, n + m->parameters);
    }
    close_pack(p);
    return 1;
}
