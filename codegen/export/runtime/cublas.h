/* Matrix products, by cuBLAS if it is available and supports the strides, else on the host. */
#include "cuda.h"

#include "blas.h"

#ifdef DF_HAS_CUBLAS
#include <cublas_v2.h>

/* A handle is slow to make, so the process keeps one, for the device that it last used. */
static int df_device_gemm(df_call *call, const df_gemm *g, char type, void **m, int count,
                          const df_i64 *apart) {
    static cublasHandle_t handle;
    static int its_device;
    int device;
    if (DF_TRY(cudaGetDevice, &device)) return 1;
    pthread_mutex_lock(&df_lock);
    if (handle && device != its_device) cublasDestroy(handle), handle = 0;
    cublasStatus_t status = handle ? CUBLAS_STATUS_SUCCESS : cublasCreate(&handle);
    its_device = device;
#define DF_OPERAND(k) m[g->operand[k]], g->leading[k], apart[g->operand[k]] / df_itemsize(type)
#define DF_GEMM(letter)                                                                        \
    cublas##letter##gemmStridedBatched(                                                        \
        handle, g->transposed[0] == 'T' ? CUBLAS_OP_T : CUBLAS_OP_N,                           \
        g->transposed[1] == 'T' ? CUBLAS_OP_T : CUBLAS_OP_N, g->rows, g->columns, g->depth,    \
        df_one(type), DF_OPERAND(0), DF_OPERAND(1), df_zero(), DF_OPERAND(2), count)
    if (status) handle = 0;
    else if (!(status = cublasSetStream(handle, df_stream(call))))
        status = type == 'f' ? DF_GEMM(S) : type == 'd' ? DF_GEMM(D)
               : type == 'F' ? DF_GEMM(C) : DF_GEMM(Z);
    pthread_mutex_unlock(&df_lock);
    return status &&
           df_raise(call, DF_DEVICE_ERROR, "cuBLAS failed with the status %d", (int)status);
}
#endif

/* The first extent counts the products, and the first three strides lead from one to the next. */
DF_RUNTIME int df_multiply_on_device(df_call *call, df_product *plain, char type, const df_array *m,
                                     const df_i64 *extents, const df_i64 *strides) {
    const df_i64 count = extents[0];
    if (count <= 0) return 0;
#ifdef DF_HAS_CUBLAS
    df_gemm gemm;
    const int is_forward = count <= INT_MAX && strides[0] >= 0 && strides[1] >= 0 && strides[2] >= 0;
    if (is_forward && df_as_gemm(&gemm, type, extents, strides)) {
        /* So no stride that matters is negative. */
        void *there[3];
        for (int k = 0; k < 3; k++) {
            const df_i64 rows = extents[k == 1 ? 2 : 1], columns = extents[k ? 3 : 2],
                         *step = strides + 3 + 2 * k;
            const df_i64 bytes = (rows - 1) * step[0] + (columns - 1) * step[1] + df_itemsize(type);
            if (df_will_touch(call, m[k], (count - 1) * strides[k] + bytes, k == 2)) return 1;
            there[k] = (char *)m[k].buffer->memory + m[k].start;
        }
        return df_device_gemm(call, &gemm, type, there, count, strides);
    }
#endif
    char *here[3];
    if (df_check_report(call)) return 1;
    for (int k = 0; k < 3; k++) {
        if (df_fetch(call, m[k])) return 1;
        here[k] = df_on_host(m[k]);
    }
    for (df_i64 item = 0; item < count; item++) {
        char *own[3];
        for (int k = 0; k < 3; k++) own[k] = here[k] + item * strides[k];
        df_multiply(call, plain, type, own, (df_i64[]){1, extents[1], extents[2], extents[3]}, strides);
    }
    return df_send(call, m[2]);
}
