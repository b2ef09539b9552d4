/* Implements driver.h with OpenCL. The first call chooses a device and builds the kernels, which
   the process then keeps. */
#define CL_TARGET_OPENCL_VERSION 120
#ifdef __APPLE__
#include <OpenCL/opencl.h>
#else
#include <CL/cl.h>
#endif
#include <strings.h>

#include "gpu.h"

enum {
    DF_MOST_DEVICES = 32,
    DF_STACK = 1 << 18, /* bytes: a CPU driver keeps a work-group's private arrays on one stack */
    DF_AHEAD = 4096, /* launches: each takes memory while it waits in the queue */
};
static struct { cl_context context; cl_command_queue queue; unsigned launches; } df_opencl;

static int df_checked(df_call *call, const char *function, cl_int status) {
    const int is_memory = status == CL_MEM_OBJECT_ALLOCATION_FAILURE ||
                          status == CL_OUT_OF_HOST_MEMORY || status == CL_INVALID_BUFFER_SIZE;
    return status && df_raise(call, is_memory ? DF_MEMORY_ERROR : DF_DEVICE_ERROR,
                              "%s%s failed with the OpenCL error %d",
                              is_memory ? "MemoryError: " : "", function, status);
}

static int df_is_wanted(cl_platform_id platform, cl_device_id device) {
    const char *wanted = getenv("DATAFLOW_OPENCL_DEVICE");
    char names[2][256] = {"", ""};
    clGetPlatformInfo(platform, CL_PLATFORM_NAME, sizeof names[0], names[0], 0);
    clGetDeviceInfo(device, CL_DEVICE_NAME, sizeof names[1], names[1], 0);
    for (int which = 0; wanted && which < 2; which++)
        for (const char *start = names[which]; *start; start++)
            if (!strncasecmp(start, wanted, strlen(wanted))) return 1;
    return !wanted;
}

static int df_power_of_two(size_t most) { return 1 << (31 - __builtin_clz(most)); }

/* Builds the kernels for blocks of at most `*most` threads, and lowers that if one needs it. */
static int df_build(df_call *call, const df_plan *plan, cl_context context, cl_device_id device,
                    int *most) {
    cl_int status;
    cl_device_type type = 0;
    cl_device_fp_config floats = 0;
    clGetDeviceInfo(device, CL_DEVICE_TYPE, sizeof type, &type, 0);
    clGetDeviceInfo(device, CL_DEVICE_SINGLE_FP_CONFIG, sizeof floats, &floats, 0);
    char options[strlen(plan->options) + 128];
    snprintf(options, sizeof options, "-cl-std=CL1.2 -w -DDF_MOST_THREADS=%d %s %s", *most,
             floats & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT ? "-cl-fp32-correctly-rounded-divide-sqrt"
                                                          : "",
             plan->options);
    const char *source = plan->source;
    cl_program program = clCreateProgramWithSource(context, 1, &source, 0, &status);
    if (df_checked(call, "clCreateProgramWithSource", status)) return 1;
    if ((status = clBuildProgram(program, 1, &device, options, 0, 0))) {
        size_t size = 0;
        clGetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_LOG, 0, 0, &size);
        char *log = calloc(size + 1, 1);
        if (log) clGetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_LOG, size, log, 0);
        df_raise(call, DF_DEVICE_ERROR, "OpenCL could not build the kernels (error %d):\n%s",
                 status, log ? log : "");
        free(log);
    }
    const int limit = *most;
    for (int k = 0; k < plan->count && !call->failure; k++) {
        const df_kernel *kernel = plan->kernels + k;
        df_function *function = plan->functions + k;
        size_t allowed = 1;
        if (function->handle) clReleaseKernel(function->handle);
        function->handle = clCreateKernel(program, kernel->name, &status);
        if (df_checked(call, "clCreateKernel", status)) break;
        DF_TRY(clGetKernelWorkGroupInfo, function->handle, device, CL_KERNEL_WORK_GROUP_SIZE,
               sizeof allowed, &allowed, 0);
        if (type & CL_DEVICE_TYPE_CPU && allowed * kernel->private_bytes > DF_STACK)
            allowed = kernel->private_bytes < DF_STACK ? DF_STACK / kernel->private_bytes : 1;
        const int wanted = kernel->threads ? kernel->threads : plan->threads;
        function->threads = wanted < limit ? wanted : limit;
        if ((size_t)function->threads <= allowed) continue;
        function->threads = df_power_of_two(allowed);
        if (kernel->threads && function->threads < *most) *most = function->threads;
    }
    clReleaseProgram(program);
    return call->failure != 0;
}

static int df_try_device(df_call *call, const df_plan *plan, cl_device_id device) {
    cl_int status;
    size_t sizes[16] = {1};
    clGetDeviceInfo(device, CL_DEVICE_MAX_WORK_ITEM_SIZES, sizeof sizes, sizes, 0);
    cl_context context = clCreateContext(0, 1, &device, 0, 0, &status);
    if (df_checked(call, "clCreateContext", status)) return 1;
    int most =
        sizes[0] < (size_t)plan->most_threads ? df_power_of_two(sizes[0]) : plan->most_threads;
    for (int built = 0; plan->count && built != most && !call->failure;)
        built = most, df_build(call, plan, context, device, &most);
    if (!call->failure) df_opencl.queue = clCreateCommandQueue(context, device, 0, &status);
    if (call->failure || df_checked(call, "clCreateCommandQueue", status))
        return clReleaseContext(context), 1;
    df_opencl.context = context;
    return 0;
}

/* Opens the first device that builds the kernels, GPUs first. Some listed devices cannot. */
static int df_device_prepare(df_call *call, const df_plan *plan) {
    cl_platform_id platforms[DF_MOST_DEVICES];
    cl_uint count = 0;
    df_run trial = {.status = DF_OK};
    if (df_opencl.queue) return 0;
    if (clGetPlatformIDs(DF_MOST_DEVICES, platforms, &count)) count = 0;
    for (int wants_gpu = 1; wants_gpu >= 0; wants_gpu--)
        for (cl_uint p = 0; p < count && p < DF_MOST_DEVICES; p++) {
            cl_device_id devices[DF_MOST_DEVICES];
            cl_uint found = 0;
            const cl_device_type type =
                wants_gpu ? CL_DEVICE_TYPE_GPU : CL_DEVICE_TYPE_CPU | CL_DEVICE_TYPE_ACCELERATOR;
            if (clGetDeviceIDs(platforms[p], type, DF_MOST_DEVICES, devices, &found)) continue;
            for (cl_uint d = 0; d < found && d < DF_MOST_DEVICES; d++) {
                trial.call.failure = 0;
                if (df_is_wanted(platforms[p], devices[d]) &&
                    !df_try_device(&trial.call, plan, devices[d]))
                    return 0;
            }
        }
    const char *advice = getenv("DATAFLOW_OPENCL_DEVICE")
                             ? "None matches DATAFLOW_OPENCL_DEVICE."
                             : "Install your GPU's driver, or PoCL to run on the CPU.";
    return df_raise(call, DF_DEVICE_ERROR, "No usable OpenCL device was found. %s",
                    trial.status ? trial.message : advice);
}

static void *df_device_allocate(df_call *call, df_i64 bytes, int is_last_try) {
    cl_int status;
    cl_mem memory = clCreateBuffer(df_opencl.context, CL_MEM_READ_WRITE, bytes, 0, &status);
    return status && (!is_last_try || df_checked(call, "clCreateBuffer", status)) ? 0 : memory;
}

static void df_device_free(df_call *call, void *memory) { (void)call, clReleaseMemObject(memory); }

static int df_device_upload(df_call *call, void *memory, df_i64 offset, const void *from,
                            df_i64 bytes) {
    if (bytes <= 128 && !(bytes & (bytes - 1)) && offset % bytes == 0) /* a fill does not block */
        return DF_TRY(clEnqueueFillBuffer, df_opencl.queue, memory, from, bytes, offset, bytes, 0,
                      0, 0);
    return DF_TRY(clEnqueueWriteBuffer, df_opencl.queue, memory, CL_TRUE, offset, bytes, from, 0, 0,
                  0);
}

static int df_device_download(df_call *call, void *memory, df_i64 offset, void *to, df_i64 bytes) {
    return DF_TRY(clEnqueueReadBuffer, df_opencl.queue, memory, CL_TRUE, offset, bytes, to, 0, 0,
                  0);
}

static int df_device_copy(df_call *call, df_rows to, df_rows from, df_i64 width, df_i64 rows) {
    cl_mem output = to.first.buffer->memory, source = from.first.buffer->memory;
    if (rows > 1 && output != source) /* a driver may refuse rows in one buffer */
        return DF_TRY(clEnqueueCopyBufferRect, df_opencl.queue, source, output,
                      (size_t[]){from.first.start, 0, 0}, (size_t[]){to.first.start, 0, 0},
                      (size_t[]){width, rows, 1}, from.pitch, 0, to.pitch, 0, 0, 0, 0);
    for (df_i64 row = 0; row < rows; row++)
        if (DF_TRY(clEnqueueCopyBuffer, df_opencl.queue, source, output,
                   from.first.start + row * from.pitch, to.first.start + row * to.pitch, width, 0,
                   0, 0))
            return 1;
    return 0;
}

static int df_device_launch(df_call *call, const df_function *function, df_i64 blocks, int threads,
                            const df_argument *given, int count) {
    const size_t all = blocks * threads, group = threads;
    pthread_mutex_lock(&df_lock); /* a kernel holds its arguments until it is queued */
    for (int k = 0; k < count; k++)
        DF_TRY(clSetKernelArg, function->handle, k, given[k].size, given[k].value);
    if (!call->failure)
        DF_TRY(clEnqueueNDRangeKernel, df_opencl.queue, function->handle, 1, 0, &all, &group, 0, 0,
               0);
    const int is_far_ahead = ++df_opencl.launches % DF_AHEAD == 0;
    pthread_mutex_unlock(&df_lock);
    return call->failure || (is_far_ahead && df_device_wait(call));
}

static int df_device_wait(df_call *call) {
    return df_opencl.queue && DF_TRY(clFinish, df_opencl.queue);
}
