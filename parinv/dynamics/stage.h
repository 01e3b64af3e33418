/* One stage of a scheme, for one pack of paths, with its tangent and its adjoint.

   A stage solves   x = base + gamma f(x)   for the states and   0 = f(x)   for the algebraic variables.
   Its matrix is f' - I/gamma in the states' rows, or -I there if gamma is 0.

   Arrays of equations, outputs and matrix entries have a spare last element, for terms that are left out. */
#include <stdlib.h>
#include <string.h>

#define FOR(i, count) for (long i = 0; i < (count); i++)

enum { MOST_ITERATIONS = 34, PLAIN_ITERATIONS = 14 };
static const double TIGHT = 1e-15, LOOSE = 1e-13, NEAR = 1e-3, LINEAR = 1e-11, NEGLIGIBLE = 1e-40;

typedef void Linear(const vec *z, const double *c, const vec *in, vec *out);
typedef void Solve(const void *order, const vec *lu, vec *b, vec *x);
typedef struct {
    void (*value)(const vec *z, const double *c, vec *out);
    Linear *push, *pull, *push_parameters, *pull_parameters;
} Map;

typedef struct {
    long states, unknowns, parameters, inputs, held, fixed, outputs, entries, factor_entries;
    const double *constants, *fixed_values;
    const int *row_starts, *columns, *diagonal;
    const Map *rates, *observe;
    void (*linearise)(const vec *z, const double *c, vec *out, vec *size, vec *matrix);
    const void *order;
    void (*factor)(const void *order, const vec *matrix, vec *lu);
    Solve *solve, *solve_transposed;
    /* One lane by a pivoting solver, for where the fixed order fails. */
    void (*rescue)(const vec *matrix, const vec *b, vec *x, int lane, int transposed);
    long switches;
    const Map *guards;
} Model;

typedef struct {
    const Model *model;
    vec *z;                            /* the variables; a stage starts from the unknowns there, and leaves its own */
    vec *base, *f, *size;
    vec *matrix, *lu, *b, *x, *scratch; /* a linear system */
    mask alive;
    int is_stale;                      /* whether the matrix is from an earlier iterate */
} Stage;

INLINE void copy(vec *restrict to, const vec *restrict from, long count) { FOR(i, count) to[i] = from[i]; }
INLINE void clear(vec *to, long count) { FOR(i, count) to[i] = splat(0); }
INLINE int is_explicit(const Model *m, double gamma) { return gamma == 0 && m->states == m->unknowns; }

/* From the Jacobian in s->matrix to the stage's matrix and its factors. */
static void factor_stage(Stage *s, double gamma) {
    const Model *m = s->model;
    const double shift = gamma ? 1 / gamma : 1;
    if (gamma == 0) clear(s->matrix, m->row_starts[m->states]);
    FOR(i, m->states) s->matrix[m->diagonal[i]] -= shift;
    m->factor(m->order, s->matrix, s->lu);
}

static void rescue(Stage *s, mask which, int transposed) {
    EACH_LANE if (which[lane]) s->model->rescue(s->matrix, s->b, s->x, lane, transposed);
}

INLINE void judge(vec residual, vec size, double tolerance, mask *small, mask *near) {
    *small &= v_abs(residual) - tolerance * size <= NEGLIGIBLE;
    *near &= v_abs(residual) - NEAR * size <= NEGLIGIBLE;
}

/* Newton's method on the `open` lanes. It returns those whose residual has not fallen to rounding. A lane stops as soon
   as its own has, so that a path does not depend on its neighbours. */
static mask newton(Stage *s, double gamma, mask open, int pivoting) {
    const Model *m = s->model;
    const long states = m->states, unknowns = m->unknowns;
    const double shift = gamma ? 1 / gamma : 0;
    vec *restrict z = s->z, *restrict b = s->b;
    const vec *f = s->f, *size = s->size, *base = s->base;
    for (int iteration = 0;; iteration++) {
        const double tolerance = iteration < PLAIN_ITERATIONS - 3 ? TIGHT : LOOSE;
        /* After two steps the matrix has usually all but stopped changing, so the next four keep its factors. A lane
           that is still far from its solution sits them out. */
        s->is_stale = !pivoting && iteration >= 2 && iteration < 6;
        if (s->is_stale) m->rates->value(z, m->constants, s->f);
        else m->linearise(z, m->constants, s->f, s->size, s->matrix);
        mask small = ~(mask){0}, near = small;
        if (gamma == 0) clear(b, states);
        else FOR(i, states) {
            b[i] = f[i] - (z[i] - base[i]) * shift;
            judge(b[i], size[i] + (v_abs(z[i]) + v_abs(base[i])) * shift, tolerance, &small, &near);
        }
        for (long i = states; i < unknowns; i++) judge(b[i] = f[i], size[i], tolerance, &small, &near);
        open &= ~small;
        if (!any(open) || iteration == MOST_ITERATIONS) return open;
        if (!s->is_stale) factor_stage(s, gamma);
        if (pivoting) rescue(s, open, 0);
        else m->solve(m->order, s->lu, b, s->x);
        /* Half steps break the cycles that limits can cause. */
        const double length = iteration >= PLAIN_ITERATIONS && iteration % 2 ? 0.5 : 1;
        const mask moving = s->is_stale ? open & near : open;
        for (long i = gamma ? 0 : states; i < unknowns; i++) z[i] = choose(moving, z[i] - length * s->x[i], z[i]);
    }
}

/* Solve the stage, leaving its rates in s->f. */
static void solve_stage(Stage *s, double gamma, vec *guess) {
    const Model *m = s->model;
    if (gamma == 0) {
        copy(s->z, s->base, m->states);
        FOR(i, m->states) s->alive &= is_finite(s->z[i]);
    }
    if (is_explicit(m, gamma)) return m->rates->value(s->z, m->constants, s->f);
    const mask open = newton(s, gamma, s->alive, 0);
    if (!any(open)) return;
    for (long i = gamma ? 0 : m->states; i < m->unknowns; i++) s->z[i] = choose(open, guess[i], s->z[i]);
    s->alive &= ~newton(s, gamma, open, 1);
}

/* Factor the matrix of the stage that has just been solved. */
static void factor_solved(Stage *s, double gamma) {
    if (s->is_stale) s->model->linearise(s->z, s->model->constants, s->scratch, s->size, s->matrix);
    factor_stage(s, gamma);
}

INLINE void take(vec term, vec *residual, vec *size) { *residual -= term, *size += v_abs(term); }

/* The lanes in which s->x does not solve the linear system. */
static mask inaccurate(Stage *s, int transposed) {
    const Model *m = s->model;
    const long n = m->unknowns;
    vec *restrict residual = s->scratch, *restrict size = s->size, total = splat(0);
    FOR(i, n) size[i] = v_abs(residual[i] = s->b[i]);
    const vec *restrict matrix = s->matrix, *restrict x = s->x;
    const int *starts = m->row_starts, *columns = m->columns;
    if (transposed) FOR(row, n) for (int e = starts[row]; e < starts[row + 1]; e++)
        take(matrix[e] * x[row], residual + columns[e], size + columns[e]);
    else FOR(row, n) {
        vec left = residual[row], terms = size[row];
        for (int e = starts[row]; e < starts[row + 1]; e++) take(matrix[e] * x[columns[e]], &left, &terms);
        residual[row] = left, size[row] = terms;
    }
    /* A row whose terms should all be zero holds only the rounding of the others. */
    FOR(i, n) total += size[i];
    const vec floor = 1e-16 * total + NEGLIGIBLE;
    mask small = ~(mask){0};
    FOR(i, n) small &= v_abs(residual[i]) - LINEAR * size[i] <= floor;
    return s->alive & ~small;
}

/* s->x from s->b. Unlike Newton's method, this would not notice a bad pivot by itself. */
static void checked_solve(Stage *s, int transposed) {
    const Model *m = s->model;
    copy(s->scratch, s->b, m->unknowns);
    (transposed ? m->solve_transposed : m->solve)(m->order, s->lu, s->scratch, s->x);
    const mask wrong = inaccurate(s, transposed);
    if (!any(wrong)) return;
    rescue(s, wrong, transposed);
    FOR(i, m->unknowns) s->alive &= is_finite(s->x[i]);
}

/* The change of a factored stage's unknowns, in dz, from that of its base and of the parameters in dz. */
static void push_stage(Stage *s, double gamma, const vec *base_change, vec *dz) {
    const Model *m = s->model;
    if (is_explicit(m, gamma)) return copy(dz, base_change, m->states);
    clear(dz, m->unknowns);
    m->rates->push_parameters(s->z, m->constants, dz, s->b);
    FOR(i, m->states) s->b[i] = gamma ? s->b[i] + base_change[i] * (1 / gamma) : base_change[i];
    checked_solve(s, 0);
    FOR(i, m->unknowns) dz[i] = -s->x[i];
}

/* The adjoint of the stage whose solution is in s->z. The cotangent of its unknowns, in bar, becomes that of its base,
   and the parameters' grows. */
static void pull_stage(Stage *s, double gamma, vec *bar) {
    const Model *m = s->model;
    if (is_explicit(m, gamma)) return;
    m->linearise(s->z, m->constants, s->f, s->size, s->matrix);
    factor_stage(s, gamma);
    FOR(i, m->unknowns) s->b[i] = -bar[i];
    checked_solve(s, 1);
    copy(s->base, s->x, m->states);
    if (gamma == 0) clear(s->x, m->states);
    m->rates->pull_parameters(s->z, m->constants, s->x, bar);
    clear(bar, m->unknowns);
    FOR(i, m->states) bar[i] = s->base[i] * (gamma ? 1 / gamma : 1);
}
