/* Implements driver.h on the current CUDA device and its default stream. */
#ifndef DF_CUDA_H
#define DF_CUDA_H
#include <cuda_runtime_api.h>

#include "gpu.h"

static int df_checked(df_call *call, const char *function, cudaError_t status) {
    if (status == cudaSuccess) return 0;
    const int is_memory = status == cudaErrorMemoryAllocation;
    cudaGetLastError(); /* so that the caller's own calls do not find it */
    return df_raise(call, is_memory ? DF_MEMORY_ERROR : DF_DEVICE_ERROR, "%s%s failed: %s",
                    is_memory ? "MemoryError: " : "", function, cudaGetErrorString(status));
}

/* Sets each kernel's block size, which is the one that it was compiled for. */
static int df_device_prepare(df_call *call, const df_plan *plan) {
    int count = 0;
    if (DF_TRY(cudaGetDeviceCount, &count)) return 1;
    for (int k = 0; k < plan->count && !plan->functions[k].handle; k++) {
        const int wanted = plan->kernels[k].threads ? plan->kernels[k].threads : plan->threads;
        plan->functions[k].handle = (void *)plan->addresses[k];
        plan->functions[k].threads = wanted < plan->most_threads ? wanted : plan->most_threads;
    }
    return 0;
}

static void *df_device_allocate(df_call *call, df_i64 bytes, int is_last_try) {
    void *memory = 0;
    const cudaError_t status = cudaMalloc(&memory, bytes);
    if (status == cudaErrorMemoryAllocation && !is_last_try) return cudaGetLastError(), NULL;
    return df_checked(call, "cudaMalloc", status) ? 0 : memory;
}

static void df_device_free(df_call *call, void *memory) { (void)call, cudaFree(memory); }

static int df_device_upload(df_call *call, void *memory, df_i64 offset, const void *from,
                            df_i64 bytes) {
    return DF_TRY(cudaMemcpy, (char *)memory + offset, from, bytes, cudaMemcpyHostToDevice);
}

static int df_device_download(df_call *call, void *memory, df_i64 offset, void *to, df_i64 bytes) {
    return DF_TRY(cudaMemcpy, to, (char *)memory + offset, bytes, cudaMemcpyDeviceToHost);
}

static int df_device_copy(df_call *call, df_rows to, df_rows from, df_i64 width, df_i64 rows) {
    char *output = (char *)to.first.buffer->memory + to.first.start;
    const char *source = (char *)from.first.buffer->memory + from.first.start;
    if (rows > 1 && to.pitch <= INT32_MAX && from.pitch <= INT32_MAX)
        return DF_TRY(cudaMemcpy2D, output, to.pitch, source, from.pitch, width, rows,
                      cudaMemcpyDeviceToDevice);
    for (df_i64 row = 0; row < rows; row++)
        if (DF_TRY(cudaMemcpy, output + row * to.pitch, source + row * from.pitch, width,
                   cudaMemcpyDeviceToDevice))
            return 1;
    return 0;
}

static int df_device_launch(df_call *call, const df_function *function, df_i64 blocks, int threads,
                            const df_argument *given, int count) {
    void *values[count];
    for (int k = 0; k < count; k++) values[k] = (void *)given[k].value;
    const dim3 grid = {blocks, 1, 1}, block = {threads, 1, 1};
    return DF_TRY(cudaLaunchKernel, function->handle, grid, block, values, 0, 0);
}

static int df_device_wait(df_call *call) { return DF_TRY(cudaStreamSynchronize, 0); }
#endif
