/* Implements driver.h on the current CUDA device, and on the caller's stream or the default one. */
#ifndef DF_CUDA_H
#define DF_CUDA_H
#include <cuda_runtime_api.h>

#include "gpu.h"

/* The fields that locate an array in a result. */
#define DF_LOCATION(array, itemsize) (void *)((char *)(array).buffer->memory + (array).start)

enum { DF_MOST_DEVICES = 64 };
enum { DF_SPARE_SHARE = 4 }; /* a pool keeps at most this fraction of its device's memory unused */
static cudaMemPool_t df_pools[DF_MOST_DEVICES];

static int df_checked(df_call *call, const char *function, cudaError_t status) {
    if (status == cudaSuccess) return 0;
    const int is_memory = status == cudaErrorMemoryAllocation;
    cudaGetLastError(); /* so that the caller's own calls do not find it */
    return df_raise(call, is_memory ? DF_MEMORY_ERROR : DF_DEVICE_ERROR, "%s%s failed: %s",
                    is_memory ? "MemoryError: " : "", function, cudaGetErrorString(status));
}

static cudaStream_t df_stream(df_call *call) { return df_session_of(call)->queue; }

/* Records where an argument is, and returns whether the current device can address it. */
DF_RUNTIME int df_borrow(df_session *session, int position, df_view *view, void *data) {
    struct cudaPointerAttributes found;
    int device;
    view->data = data;
    session->arguments[position] = (df_location){data, 0};
    if (!df_is_array(view)) return 0;
    if (!df_size(view)) return 1;
    if ((uintptr_t)data % view->itemsize) return 0;
    if (cudaGetDevice(&device) || cudaPointerGetAttributes(&found, data))
        return cudaGetLastError(), 1; /* the run reports what is wrong with the device */
    if (found.type == cudaMemoryTypeDevice) return found.device == device;
    return found.type != cudaMemoryTypeUnregistered && found.devicePointer == data;
}

/* Makes a pool for stream-ordered allocation, if the device has that. The default pool would give
   its memory back at every wait, and its settings belong to the application. */
static int df_make_pool(df_call *call, int device) {
    int is_supported = 0;
    size_t unused, total;
    if (DF_TRY(cudaDeviceGetAttribute, &is_supported, cudaDevAttrMemoryPoolsSupported, device))
        return 1;
    if (!is_supported) return 0;
    const struct cudaMemPoolProps properties = {
        .allocType = cudaMemAllocationTypePinned,
        .location = {.type = cudaMemLocationTypeDevice, .id = device},
    };
    cudaMemPool_t pool;
    if (DF_TRY(cudaMemGetInfo, &unused, &total) || DF_TRY(cudaMemPoolCreate, &pool, &properties))
        return 1;
    uint64_t threshold = total / DF_SPARE_SHARE;
    __atomic_store_n(&df_pools[device], pool, __ATOMIC_RELEASE);
    return DF_TRY(cudaMemPoolSetAttribute, pool, cudaMemPoolAttrReleaseThreshold, &threshold);
}

static cudaMemPool_t df_pool_of(int device) {
    return device < DF_MOST_DEVICES ? __atomic_load_n(&df_pools[device], __ATOMIC_ACQUIRE) : 0;
}

static int df_device_prepare(df_call *call) {
    int count, device;
    call->device->vector_alignment = DF_VECTOR_BYTES;
    if (DF_TRY(cudaGetDeviceCount, &count) || DF_TRY(cudaGetDevice, &device)) return 1;
    if (device < DF_MOST_DEVICES && !df_pools[device] && df_make_pool(call, device)) return 1;
    df_session_of(call)->kept = df_pool_of(device);
    return 0;
}

/* A call on the host's arrays waits, since its work may still fail and the process may exit. */
static void df_device_close(df_call *call) {
    if (!df_session_of(call)->arguments) df_device_wait(call);
}

static void *df_device_allocate(df_call *call, df_i64 bytes, int is_last_try) {
    const cudaMemPool_t pool = df_session_of(call)->kept;
    void *memory = 0;
    const cudaError_t status = pool ? cudaMallocFromPoolAsync(&memory, bytes, pool, df_stream(call))
                                    : cudaMalloc(&memory, bytes);
    if (status == cudaErrorMemoryAllocation && !is_last_try) return cudaGetLastError(), NULL;
    return df_checked(call, pool ? "cudaMallocFromPoolAsync" : "cudaMalloc", status) ? 0 : memory;
}

static void df_device_release(void *stream, void *memory) {
    int device;
    if (!cudaGetDevice(&device) && df_pool_of(device)) cudaFreeAsync(memory, stream);
    else cudaFree(memory); /* which waits for the device */
}

static int df_device_clear(df_call *call, void *memory, df_i64 bytes) {
    return DF_TRY(cudaMemsetAsync, memory, 0, bytes, df_stream(call));
}

/* A CUDA graph would keep the address on the host, which does not outlast the call. */
static int df_transfer(df_call *call, void *to, const void *from, df_i64 bytes,
                       enum cudaMemcpyKind kind) {
    enum cudaStreamCaptureStatus capture;
    if (DF_TRY(cudaStreamIsCapturing, df_stream(call), &capture)) return 1;
    if (capture != cudaStreamCaptureStatusNone)
        return df_raise(call, DF_DEVICE_ERROR,
                        "This program copies a value to or from the host, so its stream cannot be "
                        "captured. Call it outside the capture.");
    return DF_TRY(cudaMemcpyAsync, to, from, bytes, kind, df_stream(call));
}

/* CUDA has read pageable memory by the time it returns, but the caller's arrays may be pinned. */
static int df_device_upload(df_call *call, void *memory, df_i64 offset, const void *from,
                            df_i64 bytes) {
    struct cudaPointerAttributes found;
    return DF_TRY(cudaPointerGetAttributes, &found, from) ||
           df_transfer(call, (char *)memory + offset, from, bytes, cudaMemcpyHostToDevice) ||
           (found.type != cudaMemoryTypeUnregistered && df_device_wait(call));
}

static int df_device_download(df_call *call, void *memory, df_i64 offset, void *to, df_i64 bytes) {
    return df_transfer(call, to, (char *)memory + offset, bytes, cudaMemcpyDeviceToHost) ||
           df_device_wait(call);
}

static int df_device_copy(df_call *call, df_rows to, df_rows from, df_i64 width, df_i64 rows) {
    char *output = (char *)to.first.buffer->memory + to.first.start;
    const char *source = (char *)from.first.buffer->memory + from.first.start;
    if (rows > 1 && to.pitch <= INT32_MAX && from.pitch <= INT32_MAX)
        return DF_TRY(cudaMemcpy2DAsync, output, to.pitch, source, from.pitch, width, rows,
                      cudaMemcpyDeviceToDevice, df_stream(call));
    for (df_i64 row = 0; row < rows; row++)
        if (DF_TRY(cudaMemcpyAsync, output + row * to.pitch, source + row * from.pitch, width,
                   cudaMemcpyDeviceToDevice, df_stream(call)))
            return 1;
    return 0;
}

/* A kernel's block size is the one that it was compiled for. */
static const df_function *df_device_function(df_call *call, int number, int is_usual) {
    df_session *session = df_session_of(call);
    const df_plan *plan = call->device->plan;
    const int wanted = plan->kernels[number].threads ? plan->kernels[number].threads : plan->threads;
    session->function.handle = (void *)session->code->addresses[is_usual][number];
    session->function.threads = wanted < plan->most_threads ? wanted : plan->most_threads;
    return &session->function;
}

static int df_device_launch(df_call *call, const df_function *function, df_i64 blocks, int threads,
                            const df_argument *given, int count) {
    void *values[count];
    for (int k = 0; k < count; k++) values[k] = (void *)given[k].value;
    const dim3 grid = {blocks, 1, 1}, block = {threads, 1, 1};
    return DF_TRY(cudaLaunchKernel, function->handle, grid, block, values, 0, df_stream(call));
}

static int df_device_wait(df_call *call) { return DF_TRY(cudaStreamSynchronize, df_stream(call)); }
#endif
