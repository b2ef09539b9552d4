/* Eigenvalues of Hermitian matrices, and singular values, by the routines that NumPy calls. */
#include "linalg.h"

void dsyevd_(const char *, const char *, const int *, void *, const int *, void *, void *,
             const int *, int *, const int *, int *, size_t, size_t);
void zheevd_(const char *, const char *, const int *, void *, const int *, void *, void *,
             const int *, void *, const int *, int *, const int *, int *, size_t, size_t);
void dgesdd_(const char *, const int *, const int *, void *, const int *, void *, void *,
             const int *, void *, const int *, void *, const int *, int *, int *, size_t);
void zgesdd_(const char *, const int *, const int *, void *, const int *, void *, void *,
             const int *, void *, const int *, void *, const int *, void *, int *, int *, size_t);

/* `vectors` may be null. The work arrays have the sizes that LAPACK documents, and room for blocks.
 */
DF_RUNTIME int df_eigh(
    df_call *call, const df_view *values, const df_view *vectors, const df_view *a, char triangle) {
    if (!df_size(a)) return 0;
    const df_i64 n = a->shape[a->rank - 1], room = 1 + 70 * n + (vectors ? 2 * n * n : 0);
    DF_MATRIX(m, n, n, a->kind == 'c');
    DF_MATRIX(w, n, 1, 0);
    DF_MATRIX(work, room, 1, m.is_complex);
    DF_MATRIX(reals, m.is_complex ? room : 0, 1, 0);
    DF_SCRATCH(int, integers, 3 + 5 * n);
    if (!m.data || !w.data || !work.data || !reals.data || !integers) return df_out_of_memory(call);
    const char *job = vectors ? "V" : "N";
    int count = 3 + 5 * n, info = 0;
    for (df_i64 item = 0; item < df_items(a, 2); item++) {
        df_gather(&m, a, item);
        if (m.is_complex)
            zheevd_(job, &triangle, &m.rows, m.data, &m.rows, w.data, work.data, &work.rows,
                    reals.data, &reals.rows, integers, &count, &info, 1, 1);
        else
            dsyevd_(job, &triangle, &m.rows, m.data, &m.rows, w.data, work.data, &work.rows,
                    integers, &count, &info, 1, 1);
        if (info)
            return df_raise(call, DF_LINALG_ERROR, "LinAlgError: Eigenvalues did not converge");
        df_scatter(values, 1, item, &w);
        if (vectors) df_scatter(vectors, 2, item, &m);
    }
    return 0;
}

/* `u` and `vh` may be null. Their shapes say whether they are full. */
DF_RUNTIME int df_svd(df_call *call, const df_view *u, const df_view *s, const df_view *vh,
                      const df_view *a) {
    const df_i64 m = a->shape[a->rank - 2], n = a->shape[a->rank - 1], least = m < n ? m : n;
    const df_i64 squares = u ? least * least : 0;
    DF_MATRIX(copy, m, n, a->kind == 'c');
    DF_MATRIX(left, m, u ? u->shape[u->rank - 1] : 0, copy.is_complex);
    DF_MATRIX(right, u ? vh->shape[vh->rank - 2] : 1, n, copy.is_complex);
    DF_MATRIX(values, least, 1, 0);
    DF_MATRIX(work, 4 * squares + 70 * (m + n), 1, copy.is_complex);
    DF_MATRIX(reals, copy.is_complex ? 5 * squares + (u ? 2 * m * n : 0) + 7 * least : 0, 1, 0);
    DF_SCRATCH(int, integers, 8 * least);
    if (!copy.data || !left.data || !right.data || !values.data || !work.data || !reals.data ||
        !integers)
        return df_out_of_memory(call);
    const char *job = !u ? "N" : left.columns == m && right.rows == n ? "A" : "S";
    for (df_i64 item = 0; item < df_items(a, 2); item++) {
        int info = 0;
        df_gather(&copy, a, item);
        for (df_i64 k = 0; k < m * n; k++) /* LAPACK would end the process */
            info |= df_element(&copy, k, 0) != df_element(&copy, k, 0);
        if (!least) {
            for (int k = 0; k < left.columns; k++) df_put(&left, k, k, 1);
            for (int k = 0; k < right.rows && u; k++) df_put(&right, k, k, 1);
        } else if (!info && copy.is_complex)
            zgesdd_(job, &copy.rows, &copy.columns, copy.data, &copy.rows, values.data, left.data,
                    &left.rows, right.data, &right.rows, work.data, &work.rows, reals.data,
                    integers, &info, 1);
        else if (!info)
            dgesdd_(job, &copy.rows, &copy.columns, copy.data, &copy.rows, values.data, left.data,
                    &left.rows, right.data, &right.rows, work.data, &work.rows, integers, &info, 1);
        if (info) return df_raise(call, DF_LINALG_ERROR, "LinAlgError: SVD did not converge");
        df_scatter(s, 1, item, &values);
        if (u) df_scatter(u, 2, item, &left), df_scatter(vh, 2, item, &right);
    }
    return 0;
}
