/* Sparse LU in a fixed order, driven by the tables of elimination.py. Small systems get it written out instead. */

typedef struct {
    long size, length;
    const int *sources; /* for each factor entry, the matrix entry that it starts from, or -1 */
    const int *starts;  /* for each pivot, where it lies; its column below it follows, then its row */
    const int *uppers;  /* for each pivot, where its row starts */
    const int *rows, *columns;
    const int *targets; /* the entry that each update changes */
} Order;

void factor(const Order *order, const vec *restrict matrix, vec *restrict lu) {
    const int *starts = order->starts, *uppers = order->uppers, *target = order->targets;
    for (long e = 0; e < order->length; e++) lu[e] = order->sources[e] < 0 ? splat(0) : matrix[order->sources[e]];
    for (long k = 0; k < order->size; k++) {
        const int upper = uppers[k], end = starts[k + 1];
        const vec inverse = lu[starts[k]] = 1.0 / lu[starts[k]];
        for (int l = starts[k] + 1; l < upper; l++) {
            const vec multiplier = lu[l] *= inverse;
            for (int u = upper; u < end; u++) lu[*target++] -= multiplier * lu[u];
        }
    }
}

/* Both solves overwrite b. */
void solve(const Order *order, const vec *restrict lu, vec *restrict b, vec *restrict x) {
    const int *starts = order->starts, *uppers = order->uppers, *rows = order->rows, *columns = order->columns;
    for (long k = 0; k < order->size; k++) {
        const vec known = b[rows[starts[k]]];
        for (int l = starts[k] + 1; l < uppers[k]; l++) b[rows[l]] -= lu[l] * known;
    }
    for (long k = order->size - 1; k >= 0; k--) {
        vec sum = b[rows[starts[k]]];
        for (int u = uppers[k]; u < starts[k + 1]; u++) sum -= lu[u] * x[columns[u]];
        x[columns[starts[k]]] = sum * lu[starts[k]];
    }
}

void solve_transposed(const Order *order, const vec *restrict lu, vec *restrict b, vec *restrict x) {
    const int *starts = order->starts, *uppers = order->uppers, *rows = order->rows, *columns = order->columns;
    for (long k = 0; k < order->size; k++) {
        const vec known = b[columns[starts[k]]] *= lu[starts[k]];
        for (int u = uppers[k]; u < starts[k + 1]; u++) b[columns[u]] -= lu[u] * known;
    }
    for (long k = order->size - 1; k >= 0; k--) {
        vec sum = b[columns[starts[k]]];
        for (int l = starts[k] + 1; l < uppers[k]; l++) sum -= lu[l] * x[rows[l]];
        x[rows[starts[k]]] = sum;
    }
}
