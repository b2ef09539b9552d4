/* The host's side of a GPU program. opencl.h and cuda.h each define the rest of driver.h. */
#include <pthread.h>

#include "run.h"

#include "device.h"
#include "driver.h"
#include "buffers.h"
#include "launches.h"

/* The kernels, in their two versions. The usual one has 32-bit indices and aligned vectors. */
enum { DF_GENERAL, DF_USUAL };
typedef struct {
    const char *sources[2], *options; /* for OpenCL */
    const void *const *addresses[2];  /* for CUDA */
} df_code;

/* The state of one run. */
typedef struct {
    df_run run;
    const df_code *code;
    void *queue;            /* or stream */
    df_location *arguments; /* by position. Null if the caller's arrays are on the host */
    void **results;         /* the memory that now belongs to the caller */
    int result_count;
    /* For the driver. */
    void *kept;             /* what the process keeps for this device */
    df_function function;   /* that is being launched */
    unsigned launches;
} df_session;

static pthread_mutex_t df_lock = PTHREAD_MUTEX_INITIALIZER;

/* Finds the device and what is kept for it. It runs under the lock, at each call. */
static int df_device_prepare(df_call *call);
static int df_device_wait(df_call *call);
/* Frees memory once the work that is on the queue has finished. */
static void df_device_release(void *queue, void *memory);

/* Calls the device's library. Each driver defines df_checked, which records a failure. */
#define DF_TRY(function, ...) df_checked(call, #function, function(__VA_ARGS__))
#define DF_ON_HOST {(void *)-1, 0}

static df_session *df_session_of(df_call *call) { return (df_session *)call; }

static int df_device_open(df_call *call) {
    df_device *device = call->device;
    device->most_blocks = device->most_grid_threads = INT32_MAX; /* as many drivers count them */
    device->most_spare_bytes = INT64_MAX;
    device->arguments = df_session_of(call)->arguments;
    pthread_mutex_lock(&df_lock);
    const int has_failed = df_device_prepare(call);
    return pthread_mutex_unlock(&df_lock), has_failed;
}

/* Each launch is queued at once. */
static int df_device_pace(df_call *call) { return (void)call, 0; }
DF_INTERNAL int df_device_flush(df_call *call) { return (void)call, 0; }

static int df_is_result(const df_session *session, const void *memory) {
    for (int k = 0; k < session->result_count; k++)
        if (session->results[k] == memory) return 1;
    return 0;
}

static void df_device_free(df_call *call, void *memory) {
    const df_session *session = df_session_of(call);
    if (!df_is_result(session, memory)) df_device_release(session->queue, memory);
}

/* Gives the caller the memory of a result, unless it is an argument's or an earlier result's. */
DF_RUNTIME void df_give_to_caller(df_call *call, df_array array) {
    df_session *session = df_session_of(call);
    void *memory = array.buffer->memory;
    if (!df_is_borrowed(array.buffer) && !df_is_result(session, memory))
        session->results[session->result_count++] = memory;
}

/* Where a span of overlapping arguments begins, given where one of them does. */
static inline df_location df_start_of(const df_view *span, const df_view *member, df_location at) {
    return (df_location){at.memory, at.offset - (member->data - span->data)};
}
