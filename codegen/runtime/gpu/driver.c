/* The driver of a decorated call. It collects launches in batches, and asks the call's session for all
   else. host_program.py defines DF_BATCH_WORDS. */
enum { DF_MOST_ITERATIONS = 4096 }; /* of a batch */

#define DF_ASK(request, ...) call->session->ask(call, request, (df_i64[]){__VA_ARGS__})
#define DF_IN_ORDER(request, ...) (df_device_flush(call) || DF_ASK(request, __VA_ARGS__) < 0)

typedef struct {
    df_i64 wanted, launches, iterations, widest, size;
    df_i64 words[DF_BATCH_WORDS]; /* as session.h describes them */
} df_batch;

static df_batch *df_batch_of(df_call *call) { return call->device->driver; }

static int df_submit(df_call *call) {
    df_batch *batch = df_batch_of(call);
    batch->wanted = call->session->submit(call, batch->words, batch->size, batch->launches, batch->widest);
    batch->size = batch->launches = batch->iterations = 0;
    return batch->wanted < 0 ? call->device->has_lost_launches = 1 : 0;
}

DF_INTERNAL int df_device_flush(df_call *call) { return df_batch_of(call)->launches && df_submit(call); }

/* Batches end where iterations do, so that equal iterations give equal batches. A loop that launches
   little ends one now and then too, to look for Ctrl-C. */
static int df_device_pace(df_call *call) {
    df_batch *batch = df_batch_of(call);
    const int is_due = batch->launches >= batch->wanted || ++batch->iterations >= DF_MOST_ITERATIONS;
    return is_due && (df_submit(call) || DF_ASK(DF_CHECK_SIGNALS, 0) < 0);
}

static void *df_kept_copy(df_call *call, int position, const char *host, df_i64 first, df_i64 bytes) {
    const df_i64 memory = DF_ASK(DF_FIND_TABLE, position, (df_i64)host, first, bytes);
    return memory < 0 ? 0 : (void *)memory;
}

static int df_device_open(df_call *call) {
    df_device *device = call->device;
    const df_session *session = call->session;
    if (DF_ASK(DF_OPEN, 0) < 0) return 1;
    df_batch *batch = device->driver = __builtin_malloc(sizeof *batch);
    if (!batch) return df_host_is_full(call, sizeof *batch);
    batch->wanted = DF_LAUNCHES_PER_BATCH;
    batch->launches = batch->iterations = batch->widest = batch->size = 0;
    device->most_blocks = session->built->most_blocks;
    device->most_grid_threads = session->built->most_grid_threads;
    device->most_spare_bytes = session->built->most_spare_bytes;
    device->vector_alignment = session->built->vector_alignment;
    device->kept_copy = session->built->has_tables ? df_kept_copy : 0;
    device->arguments = session->arguments;
    return 0;
}

static void df_device_close(df_call *call) { free(call->device->driver), call->device->driver = 0; }

static void *df_device_allocate(df_call *call, df_i64 bytes, int is_last_try) {
    const df_i64 memory = DF_ASK(DF_ALLOCATE, bytes, is_last_try);
    return memory < 0 ? 0 : (void *)memory;
}

/* What is left at the end, the session frees once it has made the results. */
static void df_device_free(df_call *call, void *memory) {
    if (df_batch_of(call)) (void)DF_IN_ORDER(DF_FREE, (df_i64)memory);
}

static int df_device_clear(df_call *call, void *memory, df_i64 bytes) {
    return DF_IN_ORDER(DF_CLEAR_REPORT, (df_i64)memory, bytes);
}

static int df_device_upload(df_call *call, void *memory, df_i64 offset, const void *from, df_i64 bytes) {
    return DF_IN_ORDER(DF_UPLOAD, (df_i64)memory, offset, (df_i64)from, bytes);
}

static int df_device_download(df_call *call, void *memory, df_i64 offset, void *to, df_i64 bytes) {
    return DF_IN_ORDER(DF_DOWNLOAD, (df_i64)memory, offset, (df_i64)to, bytes);
}

static int df_device_copy(df_call *call, df_rows to, df_rows from, df_i64 width, df_i64 rows) {
    return DF_IN_ORDER(DF_COPY, (df_i64)to.first.buffer->memory, to.first.start, to.pitch,
                       (df_i64)from.first.buffer->memory, from.first.start, from.pitch, width, rows);
}

static const df_function *df_device_function(df_call *call, int number, int is_usual) {
    const df_function *function = &call->session->built->functions[number][is_usual];
    return function->handle || DF_ASK(DF_BUILD_GENERAL, number) >= 0 ? function : 0;
}

static int df_device_launch(df_call *call, const df_function *function, df_i64 blocks, int threads,
                            const df_argument *given, int count) {
    df_batch *batch = df_batch_of(call);
    if (batch->size + 4 + 3 * count > DF_BATCH_WORDS && df_submit(call)) return 1;
    df_i64 *word = batch->words + batch->size;
    *word++ = (df_i64)function->handle, *word++ = blocks, *word++ = threads, *word++ = count;
    for (int k = 0; k < count; k++) {
        *word++ = given[k].size, *word = 0;
        __builtin_memcpy(word, given[k].value, given[k].size);
        word += (given[k].size + 7) / 8;
    }
    batch->size = word - batch->words, batch->launches++;
    if (blocks * threads > batch->widest) batch->widest = blocks * threads;
    return 0;
}

/* The functions below hand arrays to Python, once the rest of a value is filled in. */

static void df_point_at(df_value *value, df_array first) {
    value->kind = DF_ON_DEVICE, value->owner = first.buffer->memory, value->data = (void *)first.start;
}

/* An operand of a library that runs on the device. */
DF_INTERNAL int df_lend(df_call *call, df_value *value, df_array first, int itemsize, int writes) {
    df_i64 low = 0, high = itemsize;
    df_point_at(value, first);
    for (int k = 0; k < value->rank; k++) {
        if (value->shape[k] <= 0) return value->data = 0, 0;
        *(value->strides[k] < 0 ? &low : &high) += (value->shape[k] - 1) * value->strides[k];
    }
    return df_will_touch(call, df_after(first, low), high - low, writes);
}

/* Multiplies the matrices that have been lent. */
DF_INTERNAL int df_library_matmul(df_call *call) { return DF_IN_ORDER(DF_MULTIPLY, 0); }

/* Offers a call to Python to the device's library, which gets the spare buffers for its workspace. */
DF_INTERNAL int df_library_routine(df_call *call, int *is_done) {
    df_trim_spares(call, 0);
    if (call->failure || df_device_flush(call)) return 1;
    return (*is_done = DF_ASK(DF_RUN_ROUTINE, 0)) < 0;
}

/* A result stays on the device if any argument is there, unless it is a view of one on the host. */
static int df_stays(const df_buffer *buffer) {
    return buffer->call->device->arguments && (df_is_borrowed(buffer) || !buffer->argument);
}

DF_INTERNAL int df_fetch_result(df_call *call, df_array array) {
    return !df_stays(array.buffer) && df_fetch(call, array);
}

DF_INTERNAL void df_give_result(df_value *value, df_array first) {
    if (df_stays(first.buffer)) return df_hold(first.buffer, DF_RETURNED), df_point_at(value, first);
    value->owner = df_hand_over(df_host_owner(first)), value->data = df_on_host(first);
}
