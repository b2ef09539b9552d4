/* Kernel launches, the report of their failed checks, and the start and end of a call.
   launches.py describes the report and the order of a kernel's arguments. */
enum { DF_REPORT_BYTES = 128 }; /* a power of two, so that OpenCL clears it without blocking */
enum { DF_ITERATIONS_PER_CHECK = 1024 };
enum { DF_LARGEST_NARROW_INDEX = 0x7fff0000 }; /* with room to round up to whole blocks */
enum { DF_FULL_GRID = 1 << 18 };               /* threads that fill a large GPU */

/* Waits for the device and fails, if a kernel may have reported a failed check and one has. */
DF_INTERNAL int df_check_report(df_call *call) {
    df_device *device = call->device;
    df_i64 report[1 + sizeof call->shown / sizeof *call->shown];
    if (!device->may_have_failed) return 0;
    device->may_have_failed = 0;
    if (df_device_download(call, device->report.buffer->memory, 0, report, sizeof report)) return 1;
    if (!report[0]) return 0;
    call->failure = report[0];
    return __builtin_memcpy(call->shown, report + 1, sizeof call->shown), 1;
}

/* It reads the report now and then, or a loop that only a failed check ends would never stop. */
DF_INTERNAL int df_next_iteration(df_call *call) {
    if (++call->device->iterations % DF_ITERATIONS_PER_CHECK == 0 && df_check_report(call)) return 1;
    return df_device_pace(call);
}

/* A thread wants 4 iterations, to have their loads in flight together. While the grid stays full it
   gets up to 16, which share the cost of a block's reductions. */
static int df_block_size(const df_plan *plan, const df_kernel *kernel, int most, df_i64 iterations,
                         df_i64 width) {
    if (!kernel->has_blocks) return iterations == 1 ? 1 : most;
    for (; !kernel->threads && most > plan->warp; most /= 2) {
        const int half = most / 2, each = iterations >= DF_FULL_GRID / half ? 16 : 4;
        if (half * each < width) break;
    }
    return most;
}

/* Launches a kernel, in several parts if the grid is too large. `width` is the trip count of its
   widest block map. */
DF_INTERNAL int df_launch(df_call *call, int number, df_i64 iterations, df_i64 width,
                          double largest_index, df_argument *given) {
    df_device *device = call->device;
    const df_kernel *kernel = device->plan->kernels + number;
    int count = 0, is_usual = largest_index <= DF_LARGEST_NARROW_INDEX;
    if (iterations <= 0) return 0;
    for (df_argument *next = given; next->size; next++, count++) {
        if (!next->array) continue;
        df_buffer *buffer = next->array->buffer;
        next->value = &buffer->memory;
        if (next->use & DF_WRITTEN) buffer->is_fetched = 0;
        if (next->use & DF_IN_VECTORS)
            is_usual &= ((df_i64)buffer->memory + next->array->start) % device->vector_alignment == 0;
    }
    if (kernel->reports) {
        if (!device->report.buffer &&
            (df_new_array(call, &device->report, DF_REPORT_BYTES) ||
             df_device_clear(call, device->report.buffer->memory, DF_REPORT_BYTES)))
            return device->has_lost_launches = 1;
        given[count++] = (df_argument)DF_VALUE(device->report.buffer->memory);
    }
    if (kernel->can_fail) given[count++] = (df_argument)DF_VALUE(device->stop_flag);

    const df_function *function = df_device_function(call, number, is_usual);
    if (!function) return device->has_lost_launches = 1;
    const int threads = df_block_size(device->plan, kernel, function->threads, iterations, width);
    const df_i64 each = kernel->has_blocks ? 1 : threads; /* iterations in a block */
    const df_i64 fitting = device->most_grid_threads / threads;
    const df_i64 part = (fitting < device->most_blocks ? fitting : device->most_blocks) * each;
    for (df_i64 first = 0; first < iterations; first += part) {
        const df_i64 left = iterations - first < part ? iterations - first : part;
        given[count] = (df_argument)DF_VALUE(first);
        if (df_device_launch(call, function, (left + each - 1) / each, threads, given, count + 1))
            return device->has_lost_launches = 1;
        device->may_have_failed |= kernel->can_fail;
        device->stop_flag ^= kernel->can_fail;
    }
    return 0;
}

DF_INTERNAL int df_open(df_call *call, df_device *device) {
    call->device = device;
    device->unbound = (df_buffer){.call = call, .references = 1, .capacity = 1, .is_fetched = 1};
    device->host_copies.cache = call->block_cache;
    return df_device_open(call);
}

/* Ends a call that was opened, even one that has failed. */
DF_INTERNAL void df_close(df_call *call) {
    df_device *device = call->device;
    df_check_report(call); /* what failed in a kernel came before any other error */
    df_device_flush(call);
    for (df_buffer *held = device->held; held; held = held->next) /* a callback may have raised */
        if (df_is_borrowed(held)) df_send(call, (df_array){held, 0});
    if (!device->has_lost_launches) df_update_kept(call);
    while (device->held) {
        const int duties = device->held->duties;
        const int may_be_junk = duties & DF_NOT_UPLOADED && device->has_lost_launches;
        if (duties & DF_WRITE_BACK && !may_be_junk) df_fetch(call, (df_array){device->held, 0});
        df_let_go(&device->held);
    }
    df_device_close(call);
    df_drop(&device->report);
    df_forget_host_copy(&device->unbound);
    df_trim_spares(call, 0);
    df_drain(&device->host_copies);
}
