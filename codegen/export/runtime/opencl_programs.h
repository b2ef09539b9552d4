/* Chooses an OpenCL device, and builds the kernels for it. The process keeps what it has built. */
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
};

/* The kernels for one device of one context. */
typedef struct df_built {
    cl_context context;
    cl_device_id device;
    int has_version[2];
    struct df_built *next;
    df_function functions[][2]; /* by number, then by version */
} df_built;

static int df_checked(df_call *call, const char *function, cl_int status) {
    const int is_memory = status == CL_MEM_OBJECT_ALLOCATION_FAILURE ||
                          status == CL_OUT_OF_HOST_MEMORY || status == CL_INVALID_BUFFER_SIZE;
    return status && df_raise(call, is_memory ? DF_MEMORY_ERROR : DF_DEVICE_ERROR,
                              "%s%s failed with the OpenCL error %d",
                              is_memory ? "MemoryError: " : "", function, status);
}

static int df_power_of_two(size_t most) { return 1 << (31 - __builtin_clz(most)); }

/* Compiles one version for blocks of at most `most` threads. It gives null after a failure. */
static cl_program df_compile(df_call *call, const df_built *built, int version, int most) {
    const df_code *code = df_session_of(call)->code;
    cl_int status;
    cl_device_fp_config floats = 0;
    clGetDeviceInfo(built->device, CL_DEVICE_SINGLE_FP_CONFIG, sizeof floats, &floats, 0);
    char options[strlen(code->options) + 128];
    snprintf(options, sizeof options, "-cl-std=CL1.2 -w -DDF_MOST_THREADS=%d %s %s", most,
             floats & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT ? "-cl-fp32-correctly-rounded-divide-sqrt"
                                                          : "",
             code->options);
    const char *source = code->sources[version];
    cl_program program = clCreateProgramWithSource(built->context, 1, &source, 0, &status);
    if (df_checked(call, "clCreateProgramWithSource", status)) return 0;
    if (!(status = clBuildProgram(program, 1, &built->device, options, 0, 0))) return program;
    size_t size = 0;
    clGetProgramBuildInfo(program, built->device, CL_PROGRAM_BUILD_LOG, 0, 0, &size);
    char *log = calloc(size + 1, 1);
    if (log) clGetProgramBuildInfo(program, built->device, CL_PROGRAM_BUILD_LOG, size, log, 0);
    df_raise(call, DF_DEVICE_ERROR, "OpenCL could not build the kernels (error %d):\n%s", status,
             log ? log : "");
    return free(log), clReleaseProgram(program), NULL;
}

/* Some drivers build a kernel that has too much local memory, and then crash at its launch. */
static int df_check_local_memory(df_call *call, cl_device_id device, cl_kernel kernel,
                                 const char *name) {
    cl_ulong needed, limit;
    if (DF_TRY(clGetDeviceInfo, device, CL_DEVICE_LOCAL_MEM_SIZE, sizeof limit, &limit, 0) ||
        DF_TRY(clGetKernelWorkGroupInfo, kernel, device, CL_KERNEL_LOCAL_MEM_SIZE, sizeof needed,
               &needed, 0))
        return 1;
    return needed > limit &&
           df_raise(call, DF_DEVICE_ERROR,
                    "%s needs %llu bytes of local memory, and the device allows %llu. Export the "
                    "graph with smaller tiles, or choose another device.",
                    name, (unsigned long long)needed, (unsigned long long)limit);
}

/* Makes the kernels of a program that was compiled for blocks of at most `limit` threads.
   Returns a lower limit if one of them needs that, and so another compilation. */
static int df_make_kernels(df_call *call, df_built *built, int version, cl_program program,
                           int limit) {
    const df_plan *plan = call->device->plan;
    cl_device_type type = 0;
    clGetDeviceInfo(built->device, CL_DEVICE_TYPE, sizeof type, &type, 0);
    int most = limit;
    for (int k = 0; k < plan->count; k++) {
        const df_kernel *kernel = plan->kernels + k;
        df_function *function = &built->functions[k][version];
        size_t allowed;
        cl_int status;
        if (function->handle) clReleaseKernel(function->handle);
        function->handle = clCreateKernel(program, kernel->name, &status);
        if (df_checked(call, "clCreateKernel", status) ||
            df_check_local_memory(call, built->device, function->handle, kernel->name) ||
            DF_TRY(clGetKernelWorkGroupInfo, function->handle, built->device,
                   CL_KERNEL_WORK_GROUP_SIZE, sizeof allowed, &allowed, 0))
            break;
        if (type & CL_DEVICE_TYPE_CPU && allowed * kernel->private_bytes > DF_STACK)
            allowed = kernel->private_bytes < DF_STACK ? DF_STACK / kernel->private_bytes : 1;
        const int wanted = kernel->threads ? kernel->threads : plan->threads;
        function->threads = wanted < limit ? wanted : limit;
        if ((size_t)function->threads <= allowed) continue;
        function->threads = df_power_of_two(allowed);
        if (kernel->threads && function->threads < most) most = function->threads;
    }
    return most;
}

/* Builds one version of the kernels, unless that has been done. It runs under the lock. */
static int df_build(df_call *call, df_built *built, int version) {
    const df_plan *plan = call->device->plan;
    if (built->has_version[version] || !plan->count) return 0;
    size_t sizes[16] = {1};
    clGetDeviceInfo(built->device, CL_DEVICE_MAX_WORK_ITEM_SIZES, sizeof sizes, sizes, 0);
    int most =
        sizes[0] < (size_t)plan->most_threads ? df_power_of_two(sizes[0]) : plan->most_threads;
    for (int tried = 0; tried != most;) {
        cl_program program = df_compile(call, built, version, tried = most);
        if (!program) return 1;
        most = df_make_kernels(call, built, version, program, tried);
        clReleaseProgram(program);
        if (call->failure) return 1;
    }
    return built->has_version[version] = 1, 0;
}

/* Gives the usual kernels for a queue's device, or null after a failure. It runs under the lock. */
static df_built *df_built_for(df_call *call, cl_command_queue queue) {
    static df_built *all;
    const int count = call->device->plan->count;
    cl_context context;
    cl_device_id device;
    if (DF_TRY(clGetCommandQueueInfo, queue, CL_QUEUE_CONTEXT, sizeof context, &context, 0) ||
        DF_TRY(clGetCommandQueueInfo, queue, CL_QUEUE_DEVICE, sizeof device, &device, 0))
        return 0;
    for (df_built *known = all; known; known = known->next)
        if (known->context == context && known->device == device) return known;
    df_built *built = calloc(1, sizeof *built + count * sizeof *built->functions);
    if (!built) return df_out_of_memory(call), NULL;
    built->context = context, built->device = device, built->next = all;
    if (!df_build(call, built, DF_USUAL)) return clRetainContext(context), all = built;
    for (int k = 0; k < count; k++)
        if (built->functions[k][DF_USUAL].handle)
            clReleaseKernel(built->functions[k][DF_USUAL].handle);
    return free(built), NULL;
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

/* Gives a queue on a device, or null if that cannot build the kernels. */
static cl_command_queue df_try_device(df_call *call, cl_device_id device) {
    cl_int status;
    cl_context context = clCreateContext(0, 1, &device, 0, 0, &status);
    if (df_checked(call, "clCreateContext", status)) return 0;
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, &status);
    if (!df_checked(call, "clCreateCommandQueue", status) && !df_built_for(call, queue))
        clReleaseCommandQueue(queue);
    clReleaseContext(context);
    return call->failure ? 0 : queue;
}

/* Opens the first device that builds the kernels, GPUs first. Some listed devices cannot. */
static cl_command_queue df_open_default_queue(df_call *call) {
    cl_platform_id platforms[DF_MOST_DEVICES];
    cl_uint count = 0;
    df_session trial = *df_session_of(call);
    if (clGetPlatformIDs(DF_MOST_DEVICES, platforms, &count)) count = 0;
    for (int wants_gpu = 1; wants_gpu >= 0; wants_gpu--)
        for (cl_uint p = 0; p < count && p < DF_MOST_DEVICES; p++) {
            cl_device_id devices[DF_MOST_DEVICES];
            cl_uint found = 0;
            const cl_device_type type =
                wants_gpu ? CL_DEVICE_TYPE_GPU : CL_DEVICE_TYPE_CPU | CL_DEVICE_TYPE_ACCELERATOR;
            if (clGetDeviceIDs(platforms[p], type, DF_MOST_DEVICES, devices, &found)) continue;
            for (cl_uint d = 0; d < found && d < DF_MOST_DEVICES; d++) {
                if (!df_is_wanted(platforms[p], devices[d])) continue;
                trial.run.call.failure = 0;
                cl_command_queue queue = df_try_device(&trial.run.call, devices[d]);
                if (queue) return queue;
            }
        }
    const char *advice = getenv("DATAFLOW_OPENCL_DEVICE")
                             ? "None matches DATAFLOW_OPENCL_DEVICE."
                             : "Install your GPU's driver, or PoCL to run on the CPU.";
    df_raise(call, DF_DEVICE_ERROR, "No usable OpenCL device was found. %s",
             trial.run.status ? trial.run.message : advice);
    return 0;
}
