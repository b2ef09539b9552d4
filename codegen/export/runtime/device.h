/* The host's side of a GPU program. opencl.h and cuda.h each define the functions declared here.

   Each array has a device buffer, mirrored by a block on the host whose pages are touched only
   by a transfer. Operations happen in order, and only a download waits. */
#include <pthread.h>

typedef struct {
    const char *name;
    int threads;    /* in a block, where the code depends on that; else 0 */
    int has_blocks; /* whether an iteration is a block, not a thread */
    int reports, can_fail;
    long private_bytes;
    void *function; /* these two are set for the device */
    int most_threads;
} df_kernel;

typedef struct {
    df_kernel *kernels;
    int count, report_size;
    int warp, threads, most_threads; /* in a block: a multiple, the usual number, the limit */
    int per_thread;                  /* iterations of a block's widest map */
    const char *source, *options;    /* for OpenCL */
    const void *const *functions;    /* for CUDA */
} df_plan;

typedef struct {
    const df_plan *plan;
    void *report;
    int may_have_failed, unchecked_launches;
} df_device_state;
struct df_block;
static void df_free_buffer(struct df_block *block);
#define DF_DEVICE_STATE df_device_state
#define DF_FREE_DEVICE_COPY df_free_buffer
#define DF_SPARES 64 /* a device is slow to allocate */
#include "run.h"

typedef struct df_device_copy {
    void *memory;
    char *host;              /* the address that goes with the start of the memory */
    df_i64 first, end;       /* the bytes in use */
    const df_view *argument; /* that it spans, if any */
    int is_fetched;          /* whether the device has nothing newer */
} df_buffer;
typedef struct { const void *value; size_t size; df_buffer *written; } df_argument;
typedef struct { void *memory; df_i64 offset, pitch; } df_device_rows;

static pthread_mutex_t df_lock = PTHREAD_MUTEX_INITIALIZER;
static int df_device_open(df_call *call, const df_plan *plan); /* under the lock, at each call */
static void *df_device_allocate(df_call *call, df_i64 bytes);
static void df_device_free(void *memory);
static int df_device_upload(df_call *call, void *memory, df_i64 offset, const void *from,
                            df_i64 bytes);
static int df_device_download(df_call *call, void *memory, df_i64 offset, void *to, df_i64 bytes);
static int df_device_copy(df_call *call, df_device_rows to, df_device_rows from, df_i64 width,
                          df_i64 rows);
static int df_device_launch(df_call *call, const df_kernel *kernel, df_i64 blocks, int threads,
                            const df_argument *given, int count);
static int df_device_wait(df_call *call);

static inline df_device_state *df_state(df_call *call) { return &((df_run *)call)->device; }
static inline df_buffer *df_buffer_of(const void *owner) {
    static df_buffer empty; /* for a handle that refers to nothing yet */
    return owner ? df_block_of(owner)->device_copy : &empty;
}
static inline df_i64 df_offset(const void *owner, const void *at) {
    return (const char *)at - df_buffer_of(owner)->host;
}

static void df_free_buffer(df_block *block) {
    if (!block || !block->device_copy) return;
    df_device_free(block->device_copy->memory);
    free(block->device_copy), block->device_copy = 0;
}

static int df_make_buffer(df_call *call, df_block *block, df_i64 bytes) {
    df_buffer *buffer = calloc(1, sizeof *buffer);
    if (!buffer) return df_out_of_memory(call);
    if (!(buffer->memory = df_device_allocate(call, bytes ? bytes : 1))) return free(buffer), 1;
    block->device_copy = buffer;
    return 0;
}

DF_RUNTIME void *df_allocate_mirrored(df_call *call, df_pool *pool, double size) {
    void *owner = df_allocate(pool, size);
    df_block *block = df_block_of(owner);
    if (block && !block->device_copy && df_make_buffer(call, block, block->capacity)) {
        if (((df_run *)call)->status != DF_MEMORY_ERROR) return df_free(block), NULL;
        df_drain(pool), memset(pool, 0, sizeof *pool); /* the spares may be what is in the way */
        call->failure = 0, ((df_run *)call)->status = DF_OK, ((df_run *)call)->message[0] = 0;
        if (df_make_buffer(call, block, block->capacity)) return df_free(block), NULL;
    }
    if (block) *block->device_copy = (df_buffer){block->device_copy->memory, owner, 0, size > 0 ? size : 0, 0, 1};
    return owner;
}

/* Downloads the error report if a kernel may have written it, and fails if one has. */
DF_RUNTIME int df_check_report(df_call *call) {
    df_device_state *state = df_state(call);
    df_i64 report[1 + sizeof call->shown / sizeof *call->shown];
    if (!state->may_have_failed) return 0;
    state->may_have_failed = state->unchecked_launches = 0;
    if (df_device_download(call, state->report, 0, report, sizeof report)) return 1;
    if (report[0]) call->failure = report[0], memcpy(call->shown, report + 1, sizeof call->shown);
    return report[0] != 0;
}

/* Downloads an array if the host's copy is stale. The gaps in a strided argument are left alone. */
DF_RUNTIME int df_fetch(df_call *call, const void *owner) {
    df_buffer *buffer = df_buffer_of(owner);
    const df_view *a = buffer->argument;
    const df_i64 bytes = buffer->end - buffer->first;
    if (buffer->is_fetched || !bytes) return 0;
    char *host = buffer->host + buffer->first;
    if (df_check_report(call)) return 1;
    buffer->is_fetched = 1;
    if (!a || df_size(a) * a->itemsize == bytes)
        return df_device_download(call, buffer->memory, buffer->first, host, bytes);
    char *fresh = malloc(bytes);
    if (!fresh) return df_out_of_memory(call);
    const int has_failed = df_device_download(call, buffer->memory, buffer->first, fresh, bytes);
    for (df_i64 k = 0; k < df_size(a) && !has_failed; k++) {
        char *element = df_at(a, a->rank, -1, k);
        memcpy(element, fresh + (element - host), a->itemsize);
    }
    return free(fresh), has_failed;
}

/* Uploads an array after the host has changed its copy. */
DF_RUNTIME int df_send(df_call *call, const void *owner) {
    const df_buffer *buffer = df_buffer_of(owner);
    const df_i64 bytes = buffer->end - buffer->first;
    return bytes && df_device_upload(call, buffer->memory, buffer->first,
                                     buffer->host + buffer->first, bytes);
}

/* df_read downloads one element, and df_write uploads one. */
DF_RUNTIME int df_read(df_call *call, const void *owner, void *element, int size) {
    const df_buffer *buffer = df_buffer_of(owner);
    if (df_check_report(call)) return 1;
    return !buffer->is_fetched &&
           df_device_download(call, buffer->memory, df_offset(owner, element), element, size);
}

DF_RUNTIME int df_write(df_call *call, const void *owner, const void *element, int size) {
    return df_device_upload(call, df_buffer_of(owner)->memory, df_offset(owner, element), element,
                            size);
}

/* Creates the device buffer of an argument, with its first element aligned for vector accesses. */
DF_RUNTIME void *df_adopt(df_call *call, const df_view *a, bool is_read) {
    df_pool none = {0};
    void *owner = call->failure ? 0 : df_allocate(&none, 0);
    if (!owner) return df_out_of_memory(call), NULL;
    df_block *block = df_block_of(owner);
    const df_span span = df_span_of(a);
    const df_i64 first = (span.low - (uintptr_t)a->data) % 16, end = first + (span.high - span.low);
    block->pool = 0;
    if (df_make_buffer(call, block, end)) return owner;
    *block->device_copy = (df_buffer){block->device_copy->memory, (char *)(span.low - first), first, end, a, 1};
    if (is_read) df_send(call, owner);
    return owner;
}

/* Call this before anything but a kernel accesses these bytes. It reads the error report if they
   are out of bounds, which a kernel's check must have caught, or if an argument would be written,
   which must not happen after a failure. */
DF_RUNTIME int df_will_touch(df_call *call, const void *owner, const void *low, df_i64 bytes,
                             int writes) {
    df_buffer *buffer = df_buffer_of(owner);
    const df_i64 offset = df_offset(owner, low);
    const int is_outside = offset < buffer->first || offset + bytes > buffer->end;
    buffer->is_fetched &= !writes;
    return (is_outside || (writes && buffer->argument)) && df_check_report(call);
}

typedef struct { const void *owner, *first; df_i64 pitch; } df_rows;
DF_RUNTIME int df_copy(df_call *call, df_rows to, df_rows from, df_i64 width, df_i64 rows) {
    const df_rows ends[] = {to, from};
    df_device_rows there[2];
    if (width <= 0 || rows <= 0) return 0;
    for (int k = 0; k < 2; k++) {
        const df_rows end = ends[k];
        if (df_will_touch(call, end.owner, end.first, (rows - 1) * end.pitch + width, !k)) return 1;
        there[k] = (df_device_rows){df_buffer_of(end.owner)->memory,
                                    df_offset(end.owner, end.first), end.pitch};
    }
    return df_device_copy(call, there[0], there[1], width, rows);
}

/* A kernel that can fail stops if the report's last entry says that an earlier one has. */
static int df_prepare_report(df_call *call, const df_kernel *kernel) {
    df_device_state *state = df_state(call);
    const df_i64 word = sizeof(df_i64), bytes = state->plan->report_size * word;
    if (!state->report) {
        df_i64 zeros[state->plan->report_size];
        if (!(state->report = df_device_allocate(call, bytes))) return 1;
        if (df_device_upload(call, state->report, 0, memset(zeros, 0, bytes), bytes)) return 1;
    }
    /* Poll the report now and then, or a loop that only a failed check ends would never stop. */
    if (state->may_have_failed && ++state->unchecked_launches > 4096 && df_check_report(call))
        return 1;
    const df_device_rows first = {state->report, 0, word},
                         last = {state->report, bytes - word, word};
    if (kernel->can_fail && state->may_have_failed && df_device_copy(call, last, first, word, 1))
        return 1;
    state->may_have_failed |= kernel->can_fail;
    return 0;
}

/* Launches a kernel, in several parts if the grid is too large. `given` ends with room for the
   report and the first iteration. `width` is the trip count of the widest block map. */
DF_RUNTIME int df_launch(df_call *call, int number, df_i64 iterations, df_i64 width,
                         df_argument *given) {
    const df_plan *plan = df_state(call)->plan;
    const df_kernel *kernel = plan->kernels + number;
    if (iterations <= 0) return 0;
    int count = 0, threads = kernel->most_threads;
    for (; given[count].value; count++)
        if (given[count].written) given[count].written->is_fetched = 0;
    if (kernel->reports) {
        if (df_prepare_report(call, kernel)) return 1;
        given[count++] = (df_argument){&df_state(call)->report, sizeof(void *), 0};
    }
    if (!kernel->has_blocks && iterations == 1) threads = 1;
    while (kernel->has_blocks && !kernel->threads && threads > plan->warp &&
           threads / 2 * plan->per_thread >= width)
        threads /= 2;
    /* Many drivers count a grid's threads in 32 bits. */
    const df_i64 each = kernel->has_blocks ? 1 : threads, part = INT32_MAX / threads * each;
    for (df_i64 first = 0; first < iterations; first += part) {
        const df_i64 left = iterations - first < part ? iterations - first : part;
        given[count] = (df_argument){&first, sizeof first, 0};
        if (df_device_launch(call, kernel, (left + each - 1) / each, threads, given, count + 1))
            return 1;
    }
    return 0;
}

#define DF_VALUE(name) {&name, sizeof name, 0}
#define DF_INPUT(owner) {&df_buffer_of(owner)->memory, sizeof(void *), 0}
#define DF_OUTPUT(owner) {&df_buffer_of(owner)->memory, sizeof(void *), df_buffer_of(owner)}
#define DF_OFFSET(owner, name) \
    {&(df_i64){df_offset(owner, name) / (df_i64)sizeof *name}, sizeof(df_i64), 0}
#define DF_END {0, 0, 0}, {0, 0, 0}

static void df_open(df_call *call, const df_plan *plan) {
    df_state(call)->plan = plan;
    pthread_mutex_lock(&df_lock);
    df_device_open(call, plan);
    pthread_mutex_unlock(&df_lock);
}

/* Waits for all queued work, since it may still fail and the process may be about to exit. */
static void df_close(df_call *call) {
    df_device_wait(call);
    if (df_state(call)->report) df_device_free(df_state(call)->report);
}
