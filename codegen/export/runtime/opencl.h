/* Implements driver.h with OpenCL, on the caller's queue or on one that the process keeps. */
#include "opencl_programs.h"

/* The fields that locate an array in a result. */
#define DF_LOCATION(array, itemsize) (array).buffer->memory, (array).start / itemsize

enum { DF_AHEAD = 4096 };     /* launches: each takes memory while it waits in the queue */
enum { DF_BUFFER_BITS = 44 }; /* of the made-up address of a byte within a buffer */
#define DF_NO_HOST_ADDRESS ((uintptr_t)1 << 62)

static cl_command_queue df_queue(df_call *call) { return df_session_of(call)->queue; }

DF_RUNTIME int df_keeps_order(cl_command_queue queue) {
    cl_command_queue_properties properties;
    return queue &&
           !clGetCommandQueueInfo(queue, CL_QUEUE_PROPERTIES, sizeof properties, &properties, 0) &&
           !(properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
}

/* Records where an argument is, and returns whether it lies in a buffer that kernels can use.
   The view gets a made-up address, by which overlaps show. So a sub-buffer counts as its parent. */
DF_RUNTIME int df_borrow(df_session *session, int position, df_view *view, cl_mem memory,
                         df_i64 offset, int is_written) {
    session->arguments[position] = (df_location){0, 0};
    if (!df_size(view)) return df_is_array(view);
    cl_context context, wanted;
    cl_mem_flags flags;
    cl_mem parent;
    size_t size, origin;
#define DF_QUERY(name, value) clGetMemObjectInfo(memory, name, sizeof value, &value, 0)
    if (!memory || DF_QUERY(CL_MEM_CONTEXT, context) || DF_QUERY(CL_MEM_FLAGS, flags) ||
        DF_QUERY(CL_MEM_ASSOCIATED_MEMOBJECT, parent) || DF_QUERY(CL_MEM_SIZE, size) ||
        DF_QUERY(CL_MEM_OFFSET, origin) ||
        clGetCommandQueueInfo(session->queue, CL_QUEUE_CONTEXT, sizeof wanted, &wanted, 0))
        return 0;
    if (context != wanted || flags & (CL_MEM_WRITE_ONLY | (is_written ? CL_MEM_READ_ONLY : 0)))
        return 0;
    if (offset < 0 || (size_t)offset >= size / view->itemsize) return 0;
    const df_location at = {parent ? parent : memory, origin + offset * view->itemsize};
    session->arguments[position] = at;
    int first = 0;
    while (session->arguments[first].memory != at.memory) first++;
    const uintptr_t base = DF_NO_HOST_ADDRESS + ((uintptr_t)first << DF_BUFFER_BITS);
    view->data = (char *)(base + at.offset);
    if (!df_is_array(view)) return 0;
    const df_span span = df_span_of(view);
    return base + origin <= span.low && span.low < span.high && span.high <= base + origin + size;
}

static int df_device_prepare(df_call *call) {
    static cl_command_queue default_queue;
    df_session *session = df_session_of(call);
    call->device->vector_alignment = 1; /* vload and vstore take any element's address */
    if (!session->queue) {
        if (!default_queue && !(default_queue = df_open_default_queue(call))) return 1;
        session->queue = default_queue;
    }
    return !(session->kept = df_built_for(call, session->queue));
}

/* A call on the host's arrays waits, since its work may still fail and the process may exit. */
static void df_device_close(df_call *call) {
    if (df_session_of(call)->arguments) DF_TRY(clFlush, df_queue(call));
    else df_device_wait(call);
}

static cl_context df_context(df_call *call) {
    const df_built *built = df_session_of(call)->kept;
    return built->context;
}

static void *df_device_allocate(df_call *call, df_i64 bytes, int is_last_try) {
    cl_int status;
    cl_mem memory = clCreateBuffer(df_context(call), CL_MEM_READ_WRITE, bytes, 0, &status);
    return status && (!is_last_try || df_checked(call, "clCreateBuffer", status)) ? 0 : memory;
}

static void df_device_release(void *queue, void *memory) { (void)queue, clReleaseMemObject(memory); }

static int df_device_clear(df_call *call, void *memory, df_i64 bytes) {
    return DF_TRY(clEnqueueFillBuffer, df_queue(call), memory, "", 1, 0, bytes, 0, 0, 0);
}

/* A write must block until `from` has been read, and so waits for the queue. A fill does not, and
   nor does a copy from a new buffer, which is worth its memory on the caller's queue. */
static int df_device_upload(df_call *call, void *memory, df_i64 offset, const void *from,
                            df_i64 bytes) {
    cl_command_queue queue = df_queue(call);
    if (bytes <= 128 && !(bytes & (bytes - 1)) && offset % bytes == 0)
        return DF_TRY(clEnqueueFillBuffer, queue, memory, from, bytes, offset, bytes, 0, 0, 0);
    if (!df_session_of(call)->arguments)
        return DF_TRY(clEnqueueWriteBuffer, queue, memory, CL_TRUE, offset, bytes, from, 0, 0, 0);
    cl_int status;
    const cl_mem_flags flags = CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR;
    cl_mem staged = clCreateBuffer(df_context(call), flags, bytes, (void *)from, &status);
    if (df_checked(call, "clCreateBuffer", status)) return 1;
    const int has_failed =
        DF_TRY(clEnqueueCopyBuffer, queue, staged, memory, 0, offset, bytes, 0, 0, 0);
    return clReleaseMemObject(staged), has_failed;
}

static int df_device_download(df_call *call, void *memory, df_i64 offset, void *to, df_i64 bytes) {
    return DF_TRY(clEnqueueReadBuffer, df_queue(call), memory, CL_TRUE, offset, bytes, to, 0, 0, 0);
}

static int df_device_copy(df_call *call, df_rows to, df_rows from, df_i64 width, df_i64 rows) {
    cl_mem output = to.first.buffer->memory, source = from.first.buffer->memory;
    if (rows > 1 && output != source) /* a driver may refuse rows in one buffer */
        return DF_TRY(clEnqueueCopyBufferRect, df_queue(call), source, output,
                      (size_t[]){from.first.start, 0, 0}, (size_t[]){to.first.start, 0, 0},
                      (size_t[]){width, rows, 1}, from.pitch, 0, to.pitch, 0, 0, 0, 0);
    for (df_i64 row = 0; row < rows; row++)
        if (DF_TRY(clEnqueueCopyBuffer, df_queue(call), source, output,
                   from.first.start + row * from.pitch, to.first.start + row * to.pitch, width, 0,
                   0, 0))
            return 1;
    return 0;
}

/* The general version is built when a launch first needs it. */
static const df_function *df_device_function(df_call *call, int number, int is_usual) {
    df_built *built = df_session_of(call)->kept;
    if (is_usual) return &built->functions[number][DF_USUAL];
    pthread_mutex_lock(&df_lock);
    const int has_failed = df_build(call, built, DF_GENERAL);
    pthread_mutex_unlock(&df_lock);
    return has_failed ? 0 : &built->functions[number][DF_GENERAL];
}

static int df_device_launch(df_call *call, const df_function *function, df_i64 blocks, int threads,
                            const df_argument *given, int count) {
    const size_t all = blocks * threads, group = threads;
    pthread_mutex_lock(&df_lock); /* a kernel holds its arguments until it is queued */
    for (int k = 0; k < count; k++)
        DF_TRY(clSetKernelArg, function->handle, k, given[k].size, given[k].value);
    if (!call->failure)
        DF_TRY(clEnqueueNDRangeKernel, df_queue(call), function->handle, 1, 0, &all, &group, 0, 0, 0);
    pthread_mutex_unlock(&df_lock);
    const int is_far_ahead = ++df_session_of(call)->launches % DF_AHEAD == 0;
    return call->failure || (is_far_ahead && df_device_wait(call));
}

static int df_device_wait(df_call *call) { return DF_TRY(clFinish, df_queue(call)); }
