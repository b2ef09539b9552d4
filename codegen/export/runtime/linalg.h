/* np.linalg on stacks of matrices. LAPACK factors them where there is one. */
#ifndef DF_LINALG_H
#define DF_LINALG_H
#include <limits.h>

#include "numbers.h"

/* One matrix of a stack, column-major, in real or complex double precision as in NumPy. */
typedef struct { void *data; int rows, columns, is_complex; } df_matrix;

static inline df_number df_element(const df_matrix *m, df_i64 i, df_i64 j) {
    const df_i64 at = i + j * m->rows;
    return m->is_complex ? ((df_number *)m->data)[at] : ((double *)m->data)[at];
}

static inline void df_put(const df_matrix *m, df_i64 i, df_i64 j, df_number z) {
    if (m->is_complex) ((df_number *)m->data)[i + j * m->rows] = z;
    else ((double *)m->data)[i + j * m->rows] = creal(z);
}

static inline void df_free_matrix(df_matrix *m) { free(m->data); }

/* Allocates a zeroed matrix. Its data is null if there is too little memory. */
static inline df_matrix df_new_matrix(df_i64 rows, df_i64 columns, int is_complex) {
    if (rows > INT_MAX || columns > INT_MAX) return (df_matrix){0, 0, 0, 0};
    return (df_matrix){calloc(rows * columns + 1, 8 << is_complex), rows, columns, is_complex};
}
#define DF_MATRIX(name, ...) DF_AT_EXIT(df_free_matrix) df_matrix name = df_new_matrix(__VA_ARGS__)

/* An item of a stack, as `a` is broadcast to the stack of `whole`. */
static inline char *df_item(const df_view *a, int core, const df_view *whole, int its_core,
                            df_i64 item) {
    char *place = a->data;
    for (int k = a->rank - core - 1, other = whole->rank - its_core - 1; k >= 0; k--, other--) {
        if (a->shape[k] > 1) place += item % whole->shape[other] * df_step(a, k);
        item /= whole->shape[other];
    }
    return place;
}

/* Copies between a matrix and an item with `core` axes. A vector is one column. */
DF_RUNTIME void df_exchange(const df_matrix *m, const df_view *a, int core, char *item,
                            int is_out) {
    const df_i64 down = df_step(a, -core), across = core == 2 ? df_step(a, -1) : 0;
    for (df_i64 j = 0; j < m->columns; j++)
        for (df_i64 i = 0; i < m->rows; i++) {
            if (is_out) df_set(a, item + i * down + j * across, df_element(m, i, j));
            else df_put(m, i, j, df_get(a, item + i * down + j * across));
        }
}

static inline void df_gather(const df_matrix *m, const df_view *a, df_i64 item) {
    df_exchange(m, a, 2, df_item(a, 2, a, 2, item), 0);
}

static inline void df_scatter(const df_view *out, int core, df_i64 item, const df_matrix *m) {
    df_exchange(m, out, core, df_item(out, core, out, core, item), 1);
}

/* LAPACK's getrf, getrs and potrf. The two factorisations return nonzero if they break down. */
#ifdef DF_HAS_LAPACK
typedef void df_getrf(const int *, const int *, void *, const int *, int *, int *);
typedef void df_getrs(
    const char *, const int *, const int *, const void *, const int *, const int *, void *,
    const int *, int *, size_t);
typedef void df_potrf(const char *, const int *, void *, const int *, int *, size_t);
df_getrf dgetrf_, zgetrf_;
df_getrs dgetrs_, zgetrs_;
df_potrf dpotrf_, zpotrf_;

DF_RUNTIME int df_factor(const df_matrix *a, int *pivots) {
    int info = 0;
    if (a->rows)
        (a->is_complex ? zgetrf_ : dgetrf_)(&a->rows, &a->rows, a->data, &a->rows, pivots, &info);
    return info;
}

DF_RUNTIME void df_substitute(const df_matrix *lu, const int *pivots, const df_matrix *b) {
    int info = 0;
    const int *n = &lu->rows;
    if (*n)
        (lu->is_complex ? zgetrs_ : dgetrs_)("N", n, &b->columns, lu->data, n, pivots, b->data, n,
                                             &info, 1);
}

DF_RUNTIME int df_cholesky_lower(const df_matrix *a) {
    int info = 0;
    if (a->rows) (a->is_complex ? zpotrf_ : dpotrf_)("L", &a->rows, a->data, &a->rows, &info, 1);
    return info;
}
#else
/* Subtracts `factor` times column k of `a` from column j of `b`, in rows first to end - 1. */
static inline void df_subtract(const df_matrix *b, df_i64 j, df_number factor, const df_matrix *a,
                               df_i64 k, int first, int end) {
    const df_i64 to = j * b->rows, from = k * a->rows;
    if (a->is_complex)
        for (int i = first; i < end; i++)
            ((df_number *)b->data)[to + i] -= factor * ((df_number *)a->data)[from + i];
    else
        for (int i = first; i < end; i++)
            ((double *)b->data)[to + i] -= creal(factor) * ((double *)a->data)[from + i];
}

static inline void df_divide(const df_matrix *a, int i, int j, df_number by) {
    df_put(a, i, j, cimag(by) == 0 ? df_element(a, i, j) / creal(by) : df_element(a, i, j) / by);
}

static inline void df_swap_rows(const df_matrix *a, int one, int other) {
    for (int j = 0; j < a->columns; j++) {
        const df_number moved = df_element(a, one, j);
        df_put(a, one, j, df_element(a, other, j)), df_put(a, other, j, moved);
    }
}

DF_RUNTIME int df_factor(const df_matrix *a, int *pivots) {
    const int n = a->rows;
    for (int k = 0; k < n; k++) {
        int best = k;
        for (int i = k + 1; i < n; i++)
            if (cabs(df_element(a, i, k)) > cabs(df_element(a, best, k))) best = i;
        pivots[k] = best + 1, df_swap_rows(a, k, best);
        double cancelled = 0; /* a pivot within the rounding error of these terms counts as zero */
        for (int j = 0; j < k; j++) cancelled += cabs(df_element(a, k, j) * df_element(a, j, k));
        if (isfinite(cancelled) && cabs(df_element(a, k, k)) <= n * 0x1p-52 * cancelled)
            return k + 1;
        for (int i = k + 1; i < n; i++) df_divide(a, i, k, df_element(a, k, k));
        for (int j = k + 1; j < n; j++) df_subtract(a, j, df_element(a, k, j), a, k, k + 1, n);
    }
    return 0;
}

DF_RUNTIME void df_substitute(const df_matrix *lu, const int *pivots, const df_matrix *b) {
    const int n = lu->rows;
    for (int k = 0; k < n; k++) df_swap_rows(b, k, pivots[k] - 1);
    for (int j = 0; j < b->columns; j++) {
        for (int k = 0; k < n; k++) df_subtract(b, j, df_element(b, k, j), lu, k, k + 1, n);
        for (int k = n - 1; k >= 0; k--) {
            df_divide(b, k, j, df_element(lu, k, k));
            df_subtract(b, j, df_element(b, k, j), lu, k, 0, k);
        }
    }
}

DF_RUNTIME int df_cholesky_lower(const df_matrix *a) {
    const int n = a->rows;
    for (int j = 0; j < n; j++) {
        for (int k = 0; k < j; k++) df_subtract(a, j, conj(df_element(a, j, k)), a, k, j, n);
        if (creal(df_element(a, j, j)) <= 0) return j + 1;
        df_put(a, j, j, sqrt(creal(df_element(a, j, j))));
        for (int i = j + 1; i < n; i++) df_divide(a, i, j, df_element(a, j, j));
    }
    return 0;
}
#endif

/* Solves a x = b for each matrix of a stack, or inverts `a` if `b` is null. */
DF_RUNTIME int df_solve(df_call *call, const df_view *x, const df_view *a, const df_view *b) {
    const int core = b && b->rank == 1 ? 1 : 2;
    const df_i64 n = a->shape[a->rank - 1];
    DF_MATRIX(lu, n, n, x->kind == 'c');
    DF_MATRIX(sides, n, core == 1 ? 1 : x->shape[x->rank - 1], x->kind == 'c');
    DF_SCRATCH(int, pivots, n);
    if (!lu.data || !sides.data || !pivots) return df_out_of_memory(call);
    for (df_i64 item = 0; item < df_items(x, core); item++) {
        df_exchange(&lu, a, 2, df_item(a, 2, x, core, item), 0);
        if (b) df_exchange(&sides, b, core, df_item(b, core, x, core, item), 0);
        else for (df_i64 k = 0; k < n * n; k++) df_put(&sides, k % n, k / n, k % n == k / n);
        if (df_factor(&lu, pivots))
            return df_raise(call, DF_LINALG_ERROR, "LinAlgError: Singular matrix");
        df_substitute(&lu, pivots, &sides);
        df_scatter(x, core, item, &sides);
    }
    return 0;
}

/* np.linalg.slogdet. If `logs` is null, `signs` receives the determinants themselves. */
DF_RUNTIME int df_slogdet(df_call *call, const df_view *signs, const df_view *logs,
                          const df_view *a) {
    const df_i64 n = a->shape[a->rank - 1];
    DF_MATRIX(lu, n, n, a->kind == 'c');
    DF_SCRATCH(int, pivots, n);
    if (!lu.data || !pivots) return df_out_of_memory(call);
    for (df_i64 item = 0; item < df_items(a, 2); item++) {
        df_gather(&lu, a, item);
        const int is_singular = df_factor(&lu, pivots) != 0;
        df_number sign = !is_singular;
        double sum = is_singular ? -INFINITY : 0;
        for (int k = 0; k < n && !is_singular; k++) {
            const df_number pivot = df_element(&lu, k, k);
            sign *= lu.is_complex ? pivot / cabs(pivot) : creal(pivot) < 0 ? -1 : 1;
            sign *= pivots[k] == k + 1 ? 1 : -1, sum += log(cabs(pivot));
        }
        df_set(signs, df_item(signs, 0, a, 2, item), logs ? sign : sign * exp(sum));
        if (logs) df_set(logs, df_item(logs, 0, a, 2, item), sum);
    }
    return 0;
}

/* The conjugate transpose of a square matrix, in place. */
DF_RUNTIME void df_conjugate_transpose(const df_matrix *a) {
    for (int j = 0; j < a->rows; j++)
        for (int i = 0; i <= j; i++) {
            const df_number above = df_element(a, i, j), below = df_element(a, j, i);
            df_put(a, i, j, conj(below)), df_put(a, j, i, conj(above));
        }
}

DF_RUNTIME int df_cholesky(df_call *call, const df_view *out, const df_view *a, int is_upper) {
    const df_i64 n = a->shape[a->rank - 1];
    DF_MATRIX(root, n, n, a->kind == 'c');
    if (!root.data) return df_out_of_memory(call);
    for (df_i64 item = 0; item < df_items(a, 2); item++) {
        df_gather(&root, a, item);
        if (is_upper) df_conjugate_transpose(&root);
        if (df_cholesky_lower(&root))
            return df_raise(call, DF_LINALG_ERROR, "LinAlgError: Matrix is not positive definite");
        for (int j = 0; j < n; j++)
            for (int i = 0; i < j; i++) df_put(&root, i, j, 0);
        if (is_upper) df_conjugate_transpose(&root);
        df_scatter(out, 2, item, &root);
    }
    return 0;
}
#endif
