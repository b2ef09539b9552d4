/* The part of the CUDA runtime that CuPy calls, as a thin layer over the driver.

   Both number their errors alike. NVIDIA's own runtime cannot serve, since it reaches the driver
   through tables that are not documented. */
#include "mock.h"

#include <cuda_runtime_api.h>

/* The runtime gives a thread the first device's context, if it has none. */
#define DRIVER(call) ((require_context() ? cudaSetDevice(0) : 0), (cudaError_t)(call))

cudaError_t cudaSetDevice(int device) {
    CUcontext context;
    const CUresult status = cuDevicePrimaryCtxRetain(&context, device);
    return (cudaError_t)(status ? status : cuCtxSetCurrent(context));
}

cudaError_t cudaGetDevice(int *device) {
    if (cuCtxGetDevice(device)) *device = 0; /* it makes no context */
    return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *found, int device) {
#define READ(field, attribute) cuDeviceGetAttribute(&found->field, CU_DEVICE_ATTRIBUTE_##attribute, device)
    size_t spare;
    int shared;
    if (cuDeviceGetAttribute(&shared, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, device))
        return cudaErrorInvalidDevice;
    *found = (struct cudaDeviceProp){.name = "Mock of an H100", .sharedMemPerBlock = shared};
    READ(major, COMPUTE_CAPABILITY_MAJOR);
    READ(multiProcessorCount, MULTIPROCESSOR_COUNT);
    READ(maxThreadsPerMultiProcessor, MAX_THREADS_PER_MULTIPROCESSOR);
    READ(maxThreadsPerBlock, MAX_THREADS_PER_BLOCK);
    READ(maxGridSize[0], MAX_GRID_DIM_X);
    READ(maxGridSize[1], MAX_GRID_DIM_Y);
    READ(maxGridSize[2], MAX_GRID_DIM_Z);
    READ(warpSize, WARP_SIZE);
    return (cudaError_t)cuMemGetInfo(&spare, &found->totalGlobalMem);
}

cudaError_t cudaGetDeviceCount(int *count) { return (cudaError_t)cuDeviceGetCount(count); }
cudaError_t cudaDriverGetVersion(int *version) { return (cudaError_t)cuDriverGetVersion(version); }
cudaError_t cudaRuntimeGetVersion(int *version) { return *version = CUDART_VERSION, cudaSuccess; }
cudaError_t cudaGetLastError(void) { return cudaSuccess; }
cudaError_t cudaDeviceSynchronize(void) { return DRIVER(cuCtxSynchronize()); }
cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int device) {
    return (cudaError_t)cuDeviceGetAttribute(value, (CUdevice_attribute)attribute, device);
}

cudaError_t cudaMalloc(void **address, size_t size) { return DRIVER(cuMemAlloc((CUdeviceptr *)address, size)); }
cudaError_t cudaHostAlloc(void **address, size_t size, unsigned flags) { return DRIVER(cuMemHostAlloc(address, size, flags)); }
cudaError_t cudaFree(void *address) { return DRIVER(address ? cuMemFree((CUdeviceptr)address) : CUDA_SUCCESS); }
cudaError_t cudaFreeHost(void *address) { return DRIVER(cuMemFreeHost(address)); }
cudaError_t cudaMemGetInfo(size_t *spare, size_t *total) { return DRIVER(cuMemGetInfo(spare, total)); }

cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *found, const void *address) {
    *found = (struct cudaPointerAttributes){.device = cudaInvalidDeviceId};
    found->type = (enum cudaMemoryType)memory_at(address, &found->device);
    if (found->type != cudaMemoryTypeUnregistered) found->devicePointer = (void *)address;
    if (found->type != cudaMemoryTypeDevice) found->hostPointer = (void *)address;
    return cudaSuccess;
}

static Kind direction(const void *to, const void *from, enum cudaMemcpyKind kind) {
    if (kind != cudaMemcpyDefault)
        return kind == cudaMemcpyHostToDevice ? UPLOAD : kind == cudaMemcpyDeviceToHost ? DOWNLOAD : COPY;
    return memory_at(to, 0) != CU_MEMORYTYPE_DEVICE ? DOWNLOAD : memory_at(from, 0) != CU_MEMORYTYPE_DEVICE ? UPLOAD : COPY;
}

cudaError_t cudaMemcpy2DAsync(void *to, size_t to_pitch, const void *from, size_t from_pitch, size_t width,
                              size_t rows, enum cudaMemcpyKind kind, cudaStream_t stream) {
    return DRIVER(copy(to, to_pitch, from, from_pitch, width, rows, direction(to, from, kind), stream));
}
cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size, enum cudaMemcpyKind kind, cudaStream_t stream) {
    return cudaMemcpy2DAsync(to, size, from, size, size, 1, kind, stream);
}
cudaError_t cudaMemcpy(void *to, const void *from, size_t size, enum cudaMemcpyKind kind) {
    const cudaError_t status = cudaMemcpyAsync(to, from, size, kind, 0);
    return status || direction(to, from, kind) == COPY ? status : cudaStreamSynchronize(0);
}
cudaError_t cudaMemsetAsync(void *to, int value, size_t size, cudaStream_t stream) {
    return DRIVER(cuMemsetD8Async((CUdeviceptr)to, value, size, stream));
}
cudaError_t cudaMemset(void *to, int value, size_t size) { return cudaMemsetAsync(to, value, size, 0); }

cudaError_t cudaStreamCreate(cudaStream_t *stream) { return DRIVER(cuStreamCreate(stream, 0)); }
cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags) { return DRIVER(cuStreamCreate(stream, flags)); }
cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned flags, int priority) { return DRIVER(cuStreamCreate(stream, flags)); }
cudaError_t cudaStreamDestroy(cudaStream_t stream) { return DRIVER(cuStreamDestroy(stream)); }
cudaError_t cudaStreamGetFlags(cudaStream_t stream, unsigned *flags) { return DRIVER(cuStreamGetFlags(stream, flags)); }
cudaError_t cudaStreamQuery(cudaStream_t stream) { return DRIVER(cuStreamQuery(stream)); }
cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return DRIVER(cuStreamSynchronize(stream)); }
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) { return DRIVER(cuStreamWaitEvent(stream, event, flags)); }

cudaError_t cudaEventCreate(cudaEvent_t *event) { return DRIVER(cuEventCreate(event, 0)); }
cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) { return DRIVER(cuEventCreate(event, flags)); }
cudaError_t cudaEventDestroy(cudaEvent_t event) { return DRIVER(cuEventDestroy(event)); }
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) { return DRIVER(cuEventRecord(event, stream)); }
cudaError_t cudaEventQuery(cudaEvent_t event) { return DRIVER(cuEventQuery(event)); }
cudaError_t cudaEventSynchronize(cudaEvent_t event) { return DRIVER(cuEventSynchronize(event)); }

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode) {
    return DRIVER(cuStreamBeginCapture(stream, (CUstreamCaptureMode)mode));
}
cudaError_t cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus *status) {
    return DRIVER(cuStreamIsCapturing(stream, (CUstreamCaptureStatus *)status));
}
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph) { return DRIVER(cuStreamEndCapture(stream, graph)); }
cudaError_t cudaGraphInstantiate(cudaGraphExec_t *executable, cudaGraph_t graph, unsigned long long flags) {
    return DRIVER(cuGraphInstantiate(executable, graph, flags));
}
cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) { return DRIVER(cuGraphLaunch(executable, stream)); }
cudaError_t cudaGraphUpload(cudaGraphExec_t executable, cudaStream_t stream) { return cudaSuccess; }
cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return DRIVER(cuGraphDestroy(graph)); }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) { return DRIVER(cuGraphExecDestroy(executable)); }
