/* Matrix products, by BLAS if it is available and supports the strides, else by plain loops. */
#ifndef DF_BLAS_H
#define DF_BLAS_H
#include <limits.h>

#include "run.h"

/* The arguments of a column-major GEMM. `type` is NumPy's character for the dtype. */
typedef struct {
    int rows, columns, depth;
    int operand[3], leading[3]; /* which of the three matrices, and the distance between columns */
    char transposed[3];             /* 'N' or 'T' */
} df_gemm;
typedef void df_product(df_call *call, char **matrices, const df_i64 *extents,
                        const df_i64 *strides);

static inline int df_itemsize(char type) { return type == 'f' ? 4 : type == 'D' ? 16 : 8; }

/* The leading dimension of a column-major matrix, or 0 if it does not have that layout. */
static inline int df_leading(df_i64 rows, df_i64 columns, df_i64 down, df_i64 across,
                             int itemsize) {
    const df_i64 distance = columns > 1 ? across / itemsize : rows;
    return (rows == 1 || down == itemsize) && rows <= distance && distance <= INT_MAX ? distance
                                                                                      : 0;
}

/* Fills `gemm`, and returns whether BLAS can be used. Extents and strides are as for DF_MATMUL. */
DF_RUNTIME int df_as_gemm(df_gemm *gemm, char type, const df_i64 *extents, const df_i64 *strides) {
    const df_i64 shapes[3][2] = {
        {extents[1], extents[2]}, {extents[2], extents[3]}, {extents[1], extents[3]}};
    const int size = df_itemsize(type);
    for (int k = 1; k <= 3; k++)
        if (extents[k] <= 0 || extents[k] > INT_MAX) return 0;
    /* A row-major output is computed as its transpose: C' = B' A'. */
    const int flip = !df_leading(extents[1], extents[3], strides[7], strides[8], size);
    gemm->rows = shapes[2][flip], gemm->columns = shapes[2][!flip], gemm->depth = extents[2];
    for (int k = 0; k < 3; k++) {
        const int m = gemm->operand[k] = k < 2 ? k ^ flip : 2;
        const df_i64 *shape = shapes[m], *step = strides + 3 + 2 * m;
        const int as_is = df_leading(shape[flip], shape[!flip], step[flip], step[!flip], size);
        const int transposed = df_leading(shape[!flip], shape[flip], step[!flip], step[flip], size);
        gemm->transposed[k] = as_is ? 'N' : 'T', gemm->leading[k] = as_is ? as_is : transposed;
    }
    return gemm->leading[0] && gemm->leading[1] && gemm->transposed[2] == 'N';
}

/* GEMM's alpha and beta. Each constant is valid as a real and as a complex number. */
static inline const void *df_one(char type) {
    static const _Alignas(16) float narrow[2] = {1, 0};
    static const _Alignas(16) double wide[2] = {1, 0};
    return type == 'f' || type == 'F' ? (const void *)narrow : (const void *)wide;
}
static inline const void *df_zero(void) {
    static const _Alignas(16) double zero[2] = {0, 0};
    return zero;
}

#ifdef DF_HAS_BLAS
typedef void df_blas_gemm(
    const char *, const char *, const int *, const int *, const int *, const void *, const void *,
    const int *, const void *, const int *, const void *, void *, const int *, size_t, size_t);
df_blas_gemm sgemm_, dgemm_, cgemm_, zgemm_;
#endif

DF_RUNTIME void df_multiply(df_call *call, df_product *plain, char type, char **m,
                            const df_i64 *extents, const df_i64 *strides) {
#ifdef DF_HAS_BLAS
    df_gemm g;
    if (df_as_gemm(&g, type, extents, strides))
        return (type == 'f' ? sgemm_ : type == 'd' ? dgemm_ : type == 'F' ? cgemm_ : zgemm_)(
            g.transposed, g.transposed + 1, &g.rows, &g.columns, &g.depth, df_one(type),
            m[g.operand[0]], g.leading, m[g.operand[1]], g.leading + 1, df_zero(), m[2],
            g.leading + 2, 1, 1);
#endif
    (void)type;
    plain(call, m, extents, strides);
}
#endif
