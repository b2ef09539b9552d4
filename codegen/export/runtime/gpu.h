/* The host's side of a GPU program. opencl.h and cuda.h each define the rest of driver.h. */
#include <pthread.h>

#include "run.h"

#include "device.h"
#include "driver.h"
#include "buffers.h"
#include "launches.h"

static pthread_mutex_t df_lock = PTHREAD_MUTEX_INITIALIZER;

/* Finds a device and fills in the plan's functions. It runs under the lock, at each call. */
static int df_device_prepare(df_call *call, const df_plan *plan);
static int df_device_wait(df_call *call);

/* Calls the device's library. Each driver defines df_checked, which records a failure. */
#define DF_TRY(function, ...) df_checked(call, #function, function(__VA_ARGS__))

static int df_device_open(df_call *call) {
    df_device *device = call->device;
    device->most_blocks = device->most_grid_threads = INT32_MAX; /* as many drivers count them */
    device->most_spare_bytes = INT64_MAX;                        /* a device is slow to allocate */
    device->vector_alignment = 1; /* an export has only the general version of each kernel */
    pthread_mutex_lock(&df_lock);
    const int has_failed = df_device_prepare(call, device->plan);
    return pthread_mutex_unlock(&df_lock), has_failed;
}

/* Waits for all queued work, since it may still fail and the process may be about to exit. */
static void df_device_close(df_call *call) { df_device_wait(call); }

static const df_function *df_device_function(df_call *call, int number, int is_usual) {
    return (void)is_usual, call->device->plan->functions + number;
}

/* Each launch is queued at once. */
static int df_device_pace(df_call *call) { return (void)call, 0; }
DF_INTERNAL int df_device_flush(df_call *call) { return (void)call, 0; }

static int df_device_clear(df_call *call, void *memory, df_i64 bytes) {
    char zeros[bytes];
    return df_device_upload(call, memory, 0, memset(zeros, 0, bytes), bytes);
}
