/* Sparse complex matrices against dense rows of `width` complex numbers. Each loop runs along a row, and vectorises. */

#include <complex.h>

typedef double complex number;

static inline void add_multiple(int width, number factor, const number *restrict row, number *restrict into)
{
    for (int k = 0; k < width; k++) into[k] += factor * row[k];
}

/* Solve in place with a triangle that is stored by columns, or with its transpose. */
void substitute(int size, const int *starts, const int *rows, const number *values, int is_lower, int is_transposed,
                int width, number *x)
{
    for (int step = 0; step < size; step++) {
        const long column = is_lower != is_transposed ? step : size - 1 - step;
        number *own = x + column * width, inverse = 1;
        for (int entry = starts[column]; entry < starts[column + 1]; entry++)
            if (rows[entry] == column) inverse = 1 / values[entry];
            else if (is_transposed) add_multiple(width, -values[entry], x + (long)rows[entry] * width, own);
        for (int k = 0; k < width; k++) own[k] *= inverse;
        for (int entry = starts[column]; !is_transposed && entry < starts[column + 1]; entry++)
            if (rows[entry] != column) add_multiple(width, -values[entry], own, x + (long)rows[entry] * width);
    }
}

/* For each of `count` matrices of one pattern: into += matrix × x. The heights are those of x and of into. */
void multiply(int count, int entries, const int *rows, const int *columns, const number *values, int width,
              int x_height, const number *x, int height, number *into)
{
    for (long n = 0; n < count; n++)
        for (int entry = 0; entry < entries; entry++)
            add_multiple(width, values[n * entries + entry], x + (n * x_height + columns[entry]) * width,
                         into + (n * height + rows[entry]) * width);
}

/* Likewise, the entries of left × rightᵀ that are in the pattern. */
void sample(int count, int entries, const int *rows, const int *columns, number *values, int width, int left_height,
            const number *left, int right_height, const number *right)
{
    for (long n = 0; n < count; n++)
        for (int entry = 0; entry < entries; entry++) {
            const double *a = (const double *)(left + (n * left_height + rows[entry]) * width);
            const double *b = (const double *)(right + (n * right_height + columns[entry]) * width);
            double real = 0, imaginary = 0;
#pragma omp simd reduction(+ : real, imaginary)
            for (int k = 0; k < 2 * width; k += 2) {
                real += a[k] * b[k] - a[k + 1] * b[k + 1];
                imaginary += a[k] * b[k + 1] + a[k + 1] * b[k];
            }
            values[n * entries + entry] = CMPLX(real, imaginary);
        }
}
