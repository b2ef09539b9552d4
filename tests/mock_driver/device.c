/* The driver's devices, contexts, modules and launches. Each device is an H100. */
#include "mock.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct Mock mock = {.devices = 1};
static __thread CUcontext current; /* its device's number, plus 1 */

CUresult require_context(void) { return current ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT; }

CUresult cuInit(unsigned flags) { return CUDA_SUCCESS; }
CUresult cuDriverGetVersion(int *version) { return *version = CUDA_VERSION, CUDA_SUCCESS; }
CUresult cuDeviceGetCount(int *count) { return *count = mock.devices, CUDA_SUCCESS; }
CUresult cuCtxGetCurrent(CUcontext *context) { return *context = current, CUDA_SUCCESS; }
CUresult cuCtxSetCurrent(CUcontext context) { return current = context, CUDA_SUCCESS; }
CUresult cuCtxGetDevice(CUdevice *device) { return *device = (long)current - 1, require_context(); }

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    if (device < 0 || device >= mock.devices) return CUDA_ERROR_INVALID_DEVICE;
    *context = (CUcontext)(device + 1L);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    static const int h100[CU_DEVICE_ATTRIBUTE_MAX] = {
        [CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR] = 9,
        [CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT] = 132,
        [CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR] = 2048,
        [CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK] = 1024,
        [CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X] = 1024,
        [CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y] = 1024,
        [CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z] = 64,
        [CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X] = 2147483647,
        [CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y] = 65535,
        [CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z] = 65535,
        [CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK] = 48 << 10,
        [CU_DEVICE_ATTRIBUTE_WARP_SIZE] = 32,
        [CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING] = 1,
    };
    if (device < 0 || device >= mock.devices) return CUDA_ERROR_INVALID_DEVICE;
    if (attribute >= CU_DEVICE_ATTRIBUTE_MAX) return CUDA_ERROR_INVALID_VALUE;
    *value = h100[attribute];
    return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char **name) {
#define NAME(error) case error: *name = #error; break;
    switch (error) {
        NAME(CUDA_SUCCESS)
        NAME(CUDA_ERROR_INVALID_VALUE)
        NAME(CUDA_ERROR_OUT_OF_MEMORY)
        NAME(CUDA_ERROR_INVALID_DEVICE)
        NAME(CUDA_ERROR_INVALID_IMAGE)
        NAME(CUDA_ERROR_INVALID_CONTEXT)
        NAME(CUDA_ERROR_INVALID_HANDLE)
        NAME(CUDA_ERROR_ILLEGAL_STATE)
        NAME(CUDA_ERROR_NOT_FOUND)
        NAME(CUDA_ERROR_LAUNCH_FAILED)
        NAME(CUDA_ERROR_NOT_SUPPORTED)
        NAME(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)
        NAME(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED)
        NAME(CUDA_ERROR_STREAM_CAPTURE_MERGE)
        NAME(CUDA_ERROR_STREAM_CAPTURE_UNMATCHED)
        NAME(CUDA_ERROR_STREAM_CAPTURE_UNJOINED)
        NAME(CUDA_ERROR_STREAM_CAPTURE_ISOLATION)
        NAME(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT)
        NAME(CUDA_ERROR_CAPTURED_EVENT)
        default: *name = "CUDA_ERROR_UNKNOWN";
    }
    return CUDA_SUCCESS;
}
CUresult cuGetErrorString(CUresult error, const char **text) { return *text = "from the mock", CUDA_SUCCESS; }

/* Finds the newest version of a function. One that the mock lacks is null, as in an old driver. */
CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult *result) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    char newer[128];
    snprintf(newer, sizeof newer, "%s_v2", name);
    if (!(*function = dlsym(library, newer))) *function = dlsym(library, name);
    if (result) *result = *function ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    return CUDA_SUCCESS;
}

/* NVRTC asks for the driver's cache through this, and does without. */
CUresult cuGetExportTable(const void **table, const CUuuid *id) { return *table = 0, CUDA_ERROR_NOT_SUPPORTED; }

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    TRY(require_context());
    return mock.load(image, module);
}
CUresult cuModuleUnload(CUmodule module) { return CUDA_SUCCESS; }

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    return mock.find(module, name, *function = calloc(1, sizeof **function));
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction function) {
    switch (attribute) {
    case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: return *value = function->most_threads, CUDA_SUCCESS;
    case CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES: return *value = function->shared, CUDA_SUCCESS;
    case CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES: return *value = function->stack, CUDA_SUCCESS;
    case CU_FUNC_ATTRIBUTE_NUM_REGS: return *value = function->registers, CUDA_SUCCESS;
    default: return CUDA_ERROR_NOT_SUPPORTED;
    }
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
                        CUstream stream, void **arguments, void **extra) {
    const long blocks = (long)grid_x * grid_y * grid_z, threads = (long)block_x * block_y * block_z;
    if (!function) return CUDA_ERROR_INVALID_HANDLE;
    if (extra) return CUDA_ERROR_NOT_SUPPORTED;
    if (!blocks || grid_x >> 31 || grid_y >> 16 || grid_z >> 16) return CUDA_ERROR_INVALID_VALUE;
    if (!threads || threads > function->most_threads) return CUDA_ERROR_INVALID_VALUE;
    return enqueue(&(Action){LAUNCH, .stream = stream, .function = function, .blocks = blocks,
                             .threads = threads, .arguments = arguments});
}

/* Queues a call that a stand-in for a library has numbered, so that it can be captured. */
CUresult mock_call_library(long number, CUstream stream) {
    return enqueue(&(Action){LIBRARY, .stream = stream, .value = number});
}

static CUresult play(char *to, long size) {
    if (size > mock.tape_end - mock.tape) return CUDA_ERROR_ILLEGAL_STATE;
    memcpy(to, mock.tape, size);
    mock.tape += size;
    return CUDA_SUCCESS;
}

CUresult perform(const Action *action) {
    __atomic_fetch_add(&mock.counts[action->kind], 1, __ATOMIC_RELAXED);
    if (mock.observe) TRY(mock.observe(action));
    const bool is_on_device = action->kind == COPY || action->kind == FILL;
    if (is_on_device && action->width * action->rows > mock.largest_copy) return CUDA_SUCCESS;
    for (long row = 0; row < action->rows; row++) {
        char *to = action->to + row * action->to_pitch;
        if (action->kind == FILL) memset(to, action->value, action->width);
        else if (action->kind == DOWNLOAD && mock.tape) TRY(play(to, action->width));
        else memmove(to, action->from + row * action->from_pitch, action->width);
    }
    return CUDA_SUCCESS;
}
