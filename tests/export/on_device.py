"""Calls exports through `<name>_run_on_device`, with all their arguments in one device buffer."""

from dataflow.codegen.export.text import braces
from tests.export import emulated, harness

OPEN_QUEUE = """
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
static cl_device_id device;
static cl_context context;
static cl_command_queue queue;

/* A new context, on the first device that can build a kernel. */
static void open_queue(void) {
    cl_platform_id platforms[8];
    cl_uint count = 0;
    const char *source = "__kernel void trial(void) {}";
    clGetPlatformIDs(8, platforms, &count);
    for (cl_uint k = 0; k < count && k < 8; k++) {
        if (clGetDeviceIDs(platforms[k], CL_DEVICE_TYPE_ALL, 1, &device, 0)) continue;
        context = clCreateContext(0, 1, &device, 0, 0, 0);
        queue = clCreateCommandQueue(context, device, 0, 0);
        cl_program trial = clCreateProgramWithSource(context, 1, &source, 0, 0);
        if (count == 1 || !clBuildProgram(trial, 1, &device, "", 0, 0)) return;
    }
    exit(2);
}
"""
_OPENCL = """
static cl_mem buffer;
static void upload_arguments(size_t size) {
    open_queue();
    buffer = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, size, memory, 0);
}
static void download(void *to, cl_mem from, int64_t offset, size_t size) {
    if (clEnqueueReadBuffer(queue, from, CL_TRUE, offset, size, to, 0, 0, 0)) exit(2);
}
#define LOCATION(array, size) array.memory, array.offset * size
#define OFFSET_IN_ARGUMENTS(from, offset) (from == buffer ? offset : -1)
"""
_CUDA = """
#include <cuda_runtime_api.h>
static cudaStream_t queue;
static char *buffer;
static size_t buffer_size;
static void upload_arguments(size_t size) {
    cudaStreamCreate(&queue), cudaMalloc((void **)&buffer, buffer_size = size);
    cudaMemcpyAsync(buffer, memory, size, cudaMemcpyHostToDevice, queue);
}
static void download(void *to, char *from, int64_t offset, size_t size) {
    cudaMemcpyAsync(to, from + offset, size, cudaMemcpyDeviceToHost, queue);
}
#define LOCATION(array, size) (char *)array.data, 0
#define OFFSET_IN_ARGUMENTS(from, offset) (from < buffer + buffer_size ? from - buffer : -1)
"""
_FETCH = """
static __attribute__((unused)) void *fetch(
    __typeof__(buffer) from, int64_t offset, int64_t size, int rank, const int64_t *shape,
    const int64_t *strides) {
    if (!from) return 0;
    if (OFFSET_IN_ARGUMENTS(from, offset) >= 0) return memory + OFFSET_IN_ARGUMENTS(from, offset);
    int64_t low = 0, high = size;
    for (int k = 0; k < rank; k++) {
        if (!shape[k]) return 0;
        *(strides[k] < 0 ? &low : &high) += (shape[k] - 1) * strides[k] * size;
    }
    char *copy = malloc(high - low);
    return download(copy, from, offset + low, high - low), copy - low;
}
"""


class _DeviceCall(harness.Call):
    def run(self, given):
        return [
            *[f"{self.name}_result_on_device r;"] * self.has_result,
            f"upload_arguments({len(self.memory)});",
            f"const int64_t status = {self.name}_run_on_device(queue, {', '.join(given)});",
            f"download(memory, buffer, 0, {len(self.memory)});",
        ]

    def data(self, field, rank, layout):
        return f"fetch(LOCATION({field}, {layout.partition(',')[0]}), {layout})"


class _OpenCLCall(_DeviceCall):
    prelude = OPEN_QUEUE + _OPENCL + _FETCH

    def array(self, dtype, rank, place, layout):
        fields = braces(["buffer", place // dtype.itemsize, *layout])
        return f"(df_opencl_{dtype.name}_{rank}d){fields}"

    def free(self):
        return [*[f"{self.name}_free_on_device(&r);"] * self.has_result, "clFinish(queue);"]


class CudaCall(_DeviceCall):
    prelude = _CUDA + _FETCH

    def array(self, dtype, rank, place, layout):
        return f"(df_cuda_{dtype.name}_{rank}d){braces([f'(void *)(buffer + {place})', *layout])}"

    def free(self):
        return [*[f"{self.name}_free_on_device(queue, &r);"] * self.has_result, "cudaFree(buffer);"]


def agree(folder, target, rows, *options, optimize=True):
    """Like `harness.agree`. CUDA runs on the emulator."""
    ways = {"opencl": (harness.build, _OpenCLCall), "cuda": (emulated.build, CudaCall)}
    builder, caller = ways[target]
    harness.agree(folder, target, rows, *options, optimize=optimize, builder=builder, caller=caller)
