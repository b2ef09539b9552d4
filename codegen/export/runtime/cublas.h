/* Matrix products, by cuBLAS if it is available and supports the strides, else on the host. */
#include "cuda.h"

#include "blas.h"

#ifdef DF_HAS_CUBLAS
#include <cublas_v2.h>

/* A handle is slow to make, so the process keeps one, for the device that it last used. */
static int df_device_gemm(df_call *call, const df_gemm *g, char type, void **m) {
    static cublasHandle_t handle;
    static int its_device;
    int device;
    if (DF_TRY(cudaGetDevice, &device)) return 1;
    pthread_mutex_lock(&df_lock);
    if (handle && device != its_device) cublasDestroy(handle), handle = 0;
    cublasStatus_t status = handle ? CUBLAS_STATUS_SUCCESS : cublasCreate(&handle);
    its_device = device;
#define DF_GEMM(function)                                                                      \
    function(handle, g->transposed[0] == 'T' ? CUBLAS_OP_T : CUBLAS_OP_N,                      \
             g->transposed[1] == 'T' ? CUBLAS_OP_T : CUBLAS_OP_N, g->rows, g->columns,         \
             g->depth,                                                                         \
             df_one(type), m[g->operand[0]], g->leading[0], m[g->operand[1]], g->leading[1],   \
             df_zero(), m[2], g->leading[2])
    if (status) handle = 0;
    else status = type == 'f' ? DF_GEMM(cublasSgemm) : type == 'd' ? DF_GEMM(cublasDgemm)
                : type == 'F' ? DF_GEMM(cublasCgemm) : DF_GEMM(cublasZgemm);
    pthread_mutex_unlock(&df_lock);
    return status &&
           df_raise(call, DF_DEVICE_ERROR, "cuBLAS failed with the status %d", (int)status);
}
#endif

DF_RUNTIME int df_multiply_on_device(df_call *call, df_product *plain, char type, const df_array *m,
                                     const df_i64 *extents, const df_i64 *strides) {
#ifdef DF_HAS_CUBLAS
    df_gemm gemm;
    if (df_as_gemm(&gemm, type, extents, strides)) { /* so no stride that matters is negative */
        void *there[3];
        for (int k = 0; k < 3; k++) {
            const df_i64 rows = extents[k == 1 ? 2 : 1], columns = extents[k ? 3 : 2],
                         *step = strides + 3 + 2 * k;
            const df_i64 bytes = (rows - 1) * step[0] + (columns - 1) * step[1] + df_itemsize(type);
            if (df_will_touch(call, m[k], bytes, k == 2)) return 1;
            there[k] = (char *)m[k].buffer->memory + m[k].start;
        }
        return df_device_gemm(call, &gemm, type, there);
    }
#endif
    char *here[3];
    if (df_check_report(call)) return 1;
    for (int k = 0; k < 3; k++) {
        if (df_fetch(call, m[k])) return 1;
        here[k] = df_on_host(m[k]);
    }
    df_multiply(call, plain, type, here, extents, strides);
    return df_send(call, m[2]);
}
