/* Kernel launches, the report of their failed checks, and the start and end of a call.
   launches.py describes the report and the order of a kernel's arguments. */
enum { DF_REPORT_BYTES = 128 }; /* a power of two, so that OpenCL clears it without blocking */
enum { DF_GATHERED_BYTES = 896 }; /* after the report, for elements that the host reads with it */
enum { DF_ITERATIONS_PER_CHECK = 1024 };
enum { DF_LARGEST_NARROW_INDEX = 0x7fff0000 }; /* with room to round up to whole blocks */

static int df_make_report(df_call *call) {
    df_array *report = &call->device->report;
    return !report->buffer && (df_new_array(call, report, DF_REPORT_BYTES + DF_GATHERED_BYTES) ||
                               df_device_clear(call, report->buffer->memory, DF_REPORT_BYTES));
}

/* Downloads the first bytes of the report's buffer, and fails if it shows a new failed check. */
static int df_download_report(df_call *call, df_i64 *report, df_i64 bytes) {
    df_device *device = call->device;
    const int may_have_failed = device->may_have_failed;
    device->may_have_failed = 0;
    if (df_device_download(call, device->report.buffer->memory, 0, report, bytes)) return 1;
    if (!may_have_failed || !report[0]) return 0;
    call->failure = report[0];
    return __builtin_memcpy(call->shown, report + 1, sizeof call->shown), 1;
}

/* Waits for the device and fails, if a kernel may have reported a failed check and one has. */
DF_INTERNAL int df_check_report(df_call *call) {
    df_i64 report[1 + sizeof call->shown / sizeof *call->shown];
    return call->device->may_have_failed && df_download_report(call, report, sizeof report);
}

/* Downloads some elements and checks the report. Each download waits for the device, so they are
   first gathered behind the report, by copies that do not. */
static int df_download_with_report(df_call *call, const df_load *elements, int count) {
    df_device *device = call->device;
    if (count == 1 && !device->may_have_failed)
        return df_device_download(call, elements->at.buffer->memory, elements->at.start,
                                  elements->variable, elements->size);
    df_i64 gathered[(DF_REPORT_BYTES + DF_GATHERED_BYTES) / sizeof(df_i64)], end = DF_REPORT_BYTES;
    int taken = 0;
    if (df_make_report(call)) return 1;
    for (; taken < count && end + elements[taken].size <= (df_i64)sizeof gathered; taken++) {
        const int size = elements[taken].size;
        const df_rows to = {df_after(device->report, end), size}, from = {elements[taken].at, size};
        if (df_device_copy(call, to, from, size, 1)) return 1;
        end += size;
    }
    if (df_download_report(call, gathered, end)) return 1;
    for (int k = taken; k--;) {
        end -= elements[k].size;
        __builtin_memcpy(elements[k].variable, (char *)gathered + end, elements[k].size);
    }
    return taken < count && df_download_with_report(call, elements + taken, count - taken);
}

/* It reads the report now and then, or a loop that only a failed check ends would never stop. */
DF_INTERNAL int df_next_iteration(df_call *call) {
    if (++call->device->iterations % DF_ITERATIONS_PER_CHECK == 0 && df_check_report(call)) return 1;
    return df_device_pace(call);
}

/* Encodes a divisor d as a shift s in the upper half, and ceil(2^s / d) in the lower. Then
   a * that >> s is a / d for all a below 2^31 (Granlund and Montgomery, 1994). It gives 0 for
   a d that has no such form, and the kernel then runs in its general version. */
DF_INTERNAL df_i64 df_reciprocal(df_i64 divisor) {
    if (divisor <= 0 || divisor > DF_LARGEST_NARROW_INDEX) return 0;
    const df_i64 shift = 31 + (divisor > 1 ? 64 - __builtin_clzll(divisor - 1) : 0);
    return shift << 32 | (((df_i64)1 << shift) + divisor - 1) / divisor;
}

/* Launches a kernel, in several parts if the grid is too large. */
DF_INTERNAL int df_launch(df_call *call, int number, df_i64 iterations, double largest_index,
                          df_argument *given) {
    df_device *device = call->device;
    const df_kernel *kernel = device->plan->kernels + number;
    int count = 0, is_usual = largest_index <= DF_LARGEST_NARROW_INDEX;
    if (iterations <= 0) return 0;
    for (df_argument *next = given; next->size; next++, count++) {
        if (next->use & DF_TO_DIVIDE) is_usual &= *(const df_i64 *)next->value != 0;
        if (!next->array) continue;
        df_buffer *buffer = next->array->buffer;
        next->value = &buffer->memory;
        if (next->use & DF_WRITTEN) buffer->is_fetched = 0;
        if (next->use & DF_IN_VECTORS)
            is_usual &= ((df_i64)buffer->memory + next->array->start) % device->vector_alignment == 0;
    }
    if (kernel->reports) {
        if (df_make_report(call)) return device->has_lost_launches = 1;
        given[count++] = (df_argument)DF_VALUE(device->report.buffer->memory);
    }
    if (kernel->can_fail) given[count++] = (df_argument)DF_VALUE(device->stop_flag);

    const df_function *function = df_device_function(call, number, is_usual);
    if (!function) return device->has_lost_launches = 1;
    const int threads = iterations == 1 && !kernel->has_blocks ? 1 : function->threads;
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
