/* A rank's part of a Cholesky factorisation: CHOLMOD's, of its `inner` unknowns, with those on its border left over. */
#include <cholmod.h>
#include <stdlib.h>

typedef struct { cholmod_common common; cholmod_factor *factor; int64_t inner; } Subdomain;

static cholmod_sparse lower(int64_t size, int64_t *starts, int64_t *rows, double *values)
{
    return (cholmod_sparse){.nrow = size, .ncol = size, .nzmax = starts[size], .p = starts, .i = rows, .x = values,
                            .stype = -1, .itype = CHOLMOD_LONG, .xtype = values ? CHOLMOD_REAL : CHOLMOD_PATTERN,
                            .dtype = CHOLMOD_DOUBLE, .sorted = 1, .packed = 1};
}

void release(Subdomain *own)
{
    cholmod_l_free_factor(&own->factor, &own->common);
    cholmod_l_finish(&own->common);
    free(own);
}

Subdomain *create(int64_t inner)
{
    Subdomain *own = calloc(1, sizeof *own);
    cholmod_l_start(&own->common);
    own->inner = inner;
    own->common.print = 0;
    return own;
}

/* The inner unknowns' order of elimination: by minimum degree or by nested dissection, whichever fills less. */
int order(Subdomain *own, int64_t *starts, int64_t *rows, int64_t *order)
{
    cholmod_sparse within = lower(own->inner, starts, rows, NULL);
    own->common.nmethods = 3;
    own->common.supernodal = CHOLMOD_SIMPLICIAL;
    cholmod_factor *ordered = cholmod_l_analyze(&within, &own->common);
    if (!ordered) return own->common.status;
    for (int64_t i = 0; i < own->inner; i++) order[i] = ((int64_t *)ordered->Perm)[i];
    cholmod_l_free_factor(&ordered, &own->common);
    return 0;
}

/* Of the whole pattern, which is in that order. */
int analyse(Subdomain *own, int64_t size, int64_t *starts, int64_t *rows)
{
    cholmod_sparse whole = lower(size, starts, rows, NULL);
    own->common.nmethods = 1;
    own->common.method[0].ordering = CHOLMOD_NATURAL;
    own->common.postorder = 0;
    own->common.supernodal = CHOLMOD_SUPERNODAL;
    own->factor = cholmod_l_analyze(&whole, &own->common);
    return own->common.status;
}

#define SUPERNODES \
    const int64_t *super = own->factor->super, *pi = own->factor->pi, *px = own->factor->px, *pattern = own->factor->s; \
    const int64_t count = own->factor->nsuper, size = own->factor->n, inner = own->inner; \
    const double *entries = own->factor->x

/* It gives CHOLMOD's status, and the corner of the factor that is the border's, with its rows and columns backwards. */
int factor(Subdomain *own, int64_t *starts, int64_t *rows, double *values, double *corner)
{
    cholmod_sparse whole = lower(own->factor->n, starts, rows, values);
    cholmod_l_factorize(&whole, own->factor, &own->common);
    if (own->common.status) return own->common.status;
    SUPERNODES;
    for (int64_t s = 0; s < count; s++)
        for (int64_t j = super[s] > inner ? 0 : inner - super[s], height = pi[s + 1] - pi[s]; j < super[s + 1] - super[s]; j++)
            for (int64_t i = j; i < height; i++)
                corner[(size - 1 - pattern[pi[s] + i]) * (size - inner) + size - 1 - super[s] - j] = entries[px[s] + j * height + i];
    return 0;
}

/* CHOLMOD's own solves cannot stop at the border. These keep the W sides of an unknown together, and C columns of
 * the factor's worth of them in registers. `l` starts at the first column's diagonal, and `rows` at its row. */
#define INLINE static inline __attribute__((always_inline)) void
#define EACH(k, n) _Pragma("GCC unroll 4") for (int k = 0; k < n; k++)
#define SIDES _Pragma("omp simd") for (int w = 0; w < W; w++)

INLINE down(const int W, const int C, const double *l, int64_t stride, const int64_t *rows, int64_t height, double *x)
{
    double held[4][32], *first = x + rows[0] * W;
    EACH(c, C) {
        SIDES held[c][w] = first[c * W + w];
        EACH(b, c) SIDES held[c][w] -= l[b * stride + c] * held[b][w];
        const double inverse = 1 / l[c * stride + c];
        SIDES first[c * W + w] = held[c][w] *= inverse;
    }
    for (int64_t i = C; i < height; i++) {
        double *restrict row = x + rows[i] * W;
        SIDES {
            double left = row[w];
            EACH(c, C) left -= l[c * stride + i] * held[c][w];
            row[w] = left;
        }
    }
}

INLINE up(const int W, const int C, const double *l, int64_t stride, const int64_t *rows, int64_t height, double *x)
{
    double held[4][32], *first = x + rows[0] * W;
    EACH(c, C) SIDES held[c][w] = first[c * W + w];
    for (int64_t i = C; i < height; i++) EACH(c, C) SIDES held[c][w] -= l[c * stride + i] * x[rows[i] * W + w];
    EACH(back, C) {
        const int c = C - 1 - back;
        const double inverse = 1 / l[c * stride + c];
        SIDES first[c * W + w] = held[c][w] *= inverse;
        EACH(b, c) SIDES held[b][w] -= l[b * stride + c] * held[c][w];
    }
}

#define COLUMNS(way, C, j) way(W, C, entries + px[s] + (j) * (height + 1), height, pattern + pi[s] + (j), height - (j), x)

INLINE sweep(const int W, const Subdomain *own, int is_back, double *x)
{
    SUPERNODES;
    for (int64_t step = 0; step < count && size; step++) {
        const int64_t s = is_back ? count - 1 - step : step, height = pi[s + 1] - pi[s];
        if (super[s] >= inner) continue;
        const int64_t width = (super[s + 1] < inner ? super[s + 1] : inner) - super[s], fours = width / 4 * 4;
        if (is_back) {
            for (int64_t j = width; j-- > fours;) COLUMNS(up, 1, j);
            for (int64_t j = fours; (j -= 4) >= 0;) COLUMNS(up, 4, j);
        } else {
            for (int64_t j = 0; j < fours; j += 4) COLUMNS(down, 4, j);
            for (int64_t j = fours; j < width; j++) COLUMNS(down, 1, j);
        }
    }
}

/* Forwards from the rows of `block` into `x`, or back. `places` are the unknowns' in a row, or -1 for another rank's. */
void substitute(const Subdomain *own, int64_t is_back, const int64_t *places, int64_t sides, int64_t length,
                double *block, int64_t width, double *x)
{
    const int64_t size = own->factor->n;
    for (int64_t i = 0; i < size && !is_back; i++)
        for (int64_t w = 0; w < width; w++) x[i * width + w] = w < sides && places[i] >= 0 ? block[w * length + places[i]] : 0;
    if (width == 32) sweep(32, own, is_back, x);
    else if (width == 8) sweep(8, own, is_back, x);
    else sweep(1, own, is_back, x);
    for (int64_t i = 0; i < size && is_back; i++)
        for (int64_t w = 0; w < sides && places[i] >= 0; w++) block[w * length + places[i]] = x[i * width + w];
}

/* NumPy's way with two lists of indices is ten times slower. */
void add_at(int64_t height, int64_t width, const double *part, const int64_t *rows, const int64_t *columns,
            int64_t stride, double *whole)
{
    for (int64_t i = 0; i < height; i++)
        for (int64_t j = 0; j < width; j++) whole[rows[i] * stride + columns[j]] += part[i * width + j];
}
