/* Device memory: its reuse within a call, and the transfers that keep the host's copies valid. */
enum { DF_VECTOR_BYTES = 16, DF_MOST_SPARE_BUFFERS = 64 };

/* Why a call holds a buffer that its program may have dropped. */
enum {
    DF_WRITE_BACK = 1, /* it is of an argument on the host, and may change */
    DF_SHOWN = 2,      /* the callback that is running got its host copy */
    DF_KEPT = 4,       /* an earlier callback did, and may have kept that */
    DF_RETURNED = 8,
    DF_NOT_UPLOADED = 16, /* with DF_WRITE_BACK: it holds junk until a kernel has overwritten it */
};

static int df_host_is_full(df_call *call, df_i64 bytes) {
    return df_fail(call, DF_OUT_OF_MEMORY, bytes, 0, 0, 0, 0, 0), 1;
}

/* launches.h defines it, beside the rest that concerns the report. */
static int df_download_with_report(df_call *call, const df_load *elements, int count);

static int df_is_borrowed(const df_buffer *buffer) { return !buffer->capacity; }

static void df_forget_host_copy(df_buffer *buffer) {
    df_release(&buffer->host_owner), free(buffer->as_fetched);
    buffer->host = buffer->as_fetched = 0;
}

/* Frees the spares after the first `count`, and those past the limit in bytes. */
static void df_trim_spares(df_call *call, int count) {
    df_i64 room = call->device->most_spare_bytes;
    for (df_buffer **link = &call->device->spares, *spare; (spare = *link);) {
        if (count-- > 0 && (room -= spare->capacity) >= 0) link = &spare->next;
        else *link = spare->next, df_device_free(call, spare->memory), free(spare);
    }
}

/* Takes the smallest spare that fits, and of those the latest, so that a loop soon repeats its
   addresses. Operations happen in order, so a spare can be reused at once. */
static df_buffer *df_take_spare(df_device *device, df_i64 bytes) {
    df_buffer **best = 0;
    for (df_buffer **link = &device->spares; *link; link = &(*link)->next) {
        const df_i64 excess = (*link)->capacity - bytes;
        if (excess >= 0 && excess < bytes && !(best && (*best)->capacity <= (*link)->capacity))
            best = link;
    }
    df_buffer *spare = best ? *best : 0;
    if (spare) *best = spare->next;
    return spare;
}

static df_buffer *df_new_buffer(df_call *call, df_i64 bytes) {
    df_buffer *buffer = __builtin_malloc(sizeof *buffer);
    if (!buffer) return df_host_is_full(call, sizeof *buffer), (df_buffer *)0;
    buffer->capacity = bytes;
    for (int is_last_try = 0; is_last_try < 2; is_last_try++) {
        df_trim_spares(call, is_last_try ? 0 : DF_MOST_SPARE_BUFFERS);
        if (call->failure) break;
        if ((buffer->memory = df_device_allocate(call, bytes, is_last_try))) return buffer;
    }
    return free(buffer), (df_buffer *)0;
}

/* `size` counts bytes, in floating point, where a product of extents cannot wrap. */
DF_INTERNAL int df_new_array(df_call *call, df_array *array, double size) {
    const df_i64 bytes = size >= 0x1p63 ? __LONG_LONG_MAX__ : size > 0 ? (df_i64)size : 0;
    const df_i64 wanted = bytes ? bytes : DF_VECTOR_BYTES; /* no driver has empty buffers */
    df_buffer *buffer = df_take_spare(call->device, wanted);
    if (!buffer && !(buffer = df_new_buffer(call, wanted))) return 1;
    *buffer = (df_buffer){.call = call, .references = 1, .memory = buffer->memory,
                          .capacity = buffer->capacity, .end = bytes, .is_fetched = 1};
    return *array = (df_array){buffer, 0}, 0;
}

DF_INTERNAL void df_drop(df_array *array) {
    df_buffer *buffer = array->buffer;
    array->buffer = 0;
    if (!buffer || --buffer->references) return;
    df_forget_host_copy(buffer);
    if (df_is_borrowed(buffer) || buffer->is_table) return free(buffer);
    buffer->next = buffer->call->device->spares;
    buffer->call->device->spares = buffer;
}

DF_INTERNAL void df_assign(df_array *array, df_array other) {
    other.buffer->references++;
    df_drop(array);
    *array = other;
}

static void df_hold(df_buffer *buffer, int duty) {
    df_device *device = buffer->call->device;
    if (!buffer->duties) buffer->references++, buffer->next = device->held, device->held = buffer;
    buffer->duties |= duty;
}

/* Removes a buffer from the list of those that are held. */
static void df_let_go(df_buffer **link) {
    df_array array = {*link, 0};
    *link = array.buffer->next, array.buffer->duties = 0;
    df_drop(&array);
}

/* Makes a buffer for memory that is not the call's own. */
static int df_wrap(df_call *call, df_array *array, df_buffer fields) {
    df_buffer *buffer = __builtin_malloc(sizeof *buffer);
    if (!buffer) return df_host_is_full(call, sizeof *buffer);
    *buffer = fields, buffer->call = call, buffer->references = 1;
    return array->buffer = buffer, 0;
}

/* Gives an argument its buffer. A copy of one on the host has its first element aligned. */
DF_INTERNAL int df_adopt(df_call *call, df_array *array, const df_view *argument, int position,
                         int is_read, int is_changed) {
    const df_span span = df_span_of(argument);
    const df_i64 bytes = span.high - span.low, lead = (__UINTPTR_TYPE__)argument->data - span.low;
    const df_location *places = call->device->arguments;
    if (places && places[position].memory != (void *)-1) {
        const df_i64 start = array->start = places[position].offset;
        return df_wrap(call, array, (df_buffer){.memory = places[position].memory, .argument = argument,
                                                .first = start - lead, .end = start - lead + bytes});
    }
    const df_i64 first = -lead & (DF_VECTOR_BYTES - 1), end = first + bytes;
    const int may_be_kept = call->device->kept_copy && bytes && is_read && !is_changed;
    void *kept = may_be_kept ? call->device->kept_copy(call, position, (char *)span.low, first, bytes) : 0;
    const df_buffer table = {.memory = kept, .capacity = end, .end = end, .is_fetched = 1, .is_table = 1};
    if (call->failure || (kept ? df_wrap(call, array, table) : df_new_array(call, array, end))) return 1;
    df_buffer *buffer = array->buffer;
    array->start = first + lead, buffer->first = first, buffer->argument = argument;
    buffer->host = (char *)span.low, buffer->host_owner = (void *)(2 * (__SIZE_TYPE__)position + 1);
    if (is_changed) df_hold(buffer, DF_WRITE_BACK | (is_read ? 0 : DF_NOT_UPLOADED));
    return is_read && df_send(call, *array);
}

/* Downloads an argument whose elements have gaps between them, and leaves the gaps alone. */
static int df_download_elements(df_call *call, const df_buffer *buffer) {
    const df_view *a = buffer->argument;
    const df_i64 bytes = buffer->end - buffer->first, count = df_size(a);
    char *fresh = __builtin_malloc(bytes);
    if (!fresh) return df_host_is_full(call, bytes);
    const int has_failed = df_device_download(call, buffer->memory, buffer->first, fresh, bytes);
    for (df_i64 k = 0; k < count && !has_failed; k++) {
        char *element = df_at(a, a->rank, -1, k);
        __builtin_memcpy(element, fresh + (element - buffer->host), a->itemsize);
    }
    return free(fresh), has_failed;
}

/* Brings the host's copy up to date. */
DF_INTERNAL int df_fetch(df_call *call, df_array array) {
    df_buffer *buffer = array.buffer;
    const df_i64 bytes = buffer->end - buffer->first;
    const df_view *a = df_is_borrowed(buffer) ? 0 : buffer->argument;
    if (!buffer->host_owner) {
        buffer->host_owner = buffer->host = df_allocate(&call->device->host_copies, bytes);
        if (!buffer->host) return df_host_is_full(call, bytes);
    }
    if (buffer->is_fetched || !bytes) return 0;
    if (df_check_report(call)) return 1;
    if (a && df_size(a) * a->itemsize != bytes
            ? df_download_elements(call, buffer)
            : df_device_download(call, buffer->memory, buffer->first, buffer->host, bytes))
        return 1;
    if (df_is_borrowed(buffer)) {
        if (!buffer->as_fetched && !(buffer->as_fetched = __builtin_malloc(bytes)))
            return df_host_is_full(call, bytes);
        __builtin_memcpy(buffer->as_fetched, buffer->host, bytes);
    }
    return buffer->is_fetched = 1, 0;
}

/* The host's copy of borrowed memory is made only if Python is handed it. */
DF_INTERNAL int df_move_to_host(df_call *call, df_array array) {
    return !df_is_borrowed(array.buffer) && df_fetch(call, array);
}

/* Uploads the host's copy, which may have changed. Python may instead have changed borrowed memory
   by another route, so a copy of that is sent only if it has changed, and is stale afterwards. */
DF_INTERNAL int df_send(df_call *call, df_array array) {
    df_buffer *buffer = array.buffer;
    const df_i64 bytes = buffer->end - buffer->first;
    if (!bytes || !buffer->is_fetched || !buffer->host || buffer->is_table) return 0;
    if (df_is_borrowed(buffer)) {
        buffer->is_fetched = 0;
        if (!__builtin_memcmp(buffer->host, buffer->as_fetched, bytes)) return 0;
    }
    return df_device_upload(call, buffer->memory, buffer->first, buffer->host, bytes);
}

/* Prepares for an access by anything but a kernel, which would itself stop after a failure. The
   report is read if an argument would be written, or if the bytes are out of bounds, which a
   kernel's check must have caught. */
static int df_will_touch(df_call *call, df_array low, df_i64 bytes, int writes) {
    df_buffer *buffer = low.buffer;
    const int is_outside = low.start < buffer->first || low.start + bytes > buffer->end;
    if ((is_outside || (writes && buffer->argument)) && df_check_report(call)) return 1;
    return buffer->is_fetched &= !writes, 0;
}

/* Reads some elements, and waits at most once for them and the report. It overwrites `elements`. */
DF_INTERNAL int df_read(df_call *call, df_load *elements, int count) {
    int missing = 0;
    for (int k = 0; k < count; k++) {
        const df_load element = elements[k];
        if (df_will_touch(call, element.at, element.size, 0)) return 1;
        if (element.at.buffer->is_fetched && element.at.buffer->host)
            __builtin_memcpy(element.variable, df_on_host(element.at), element.size);
        else
            elements[missing++] = element;
    }
    return missing && df_download_with_report(call, elements, missing);
}

DF_INTERNAL int df_write(df_call *call, df_array at, const void *element, int size) {
    return df_will_touch(call, at, size, 1) ||
           df_device_upload(call, at.buffer->memory, at.start, element, size);
}

DF_INTERNAL int df_copy(df_call *call, df_rows to, df_rows from, df_i64 width, df_i64 rows) {
    if (width <= 0 || rows <= 0) return 0;
    return df_will_touch(call, to.first, (rows - 1) * to.pitch + width, 1) ||
           df_will_touch(call, from.first, (rows - 1) * from.pitch + width, 0) ||
           df_device_copy(call, to, from, width, rows);
}

/* A callback may keep a copy that it is shown, and read or change it in a later call. */
DF_INTERNAL void df_hold_for_callback(df_array array) {
    if (!array.buffer->argument || df_is_borrowed(array.buffer)) df_hold(array.buffer, DF_SHOWN);
}

/* Updates the copies that callbacks have kept, and lets go of those that cannot change again. */
DF_INTERNAL int df_update_kept(df_call *call) {
    for (df_buffer **link = &call->device->held, *buffer; (buffer = *link);) {
        if (buffer->duties & (DF_SHOWN | DF_KEPT)) {
            const int is_kept = df_block_of(buffer->host_owner)->references > 1;
            if (is_kept && df_fetch(call, (df_array){buffer, 0})) return 1;
            buffer->duties &= ~(DF_SHOWN | DF_KEPT);
            if (is_kept && (buffer->references > 1 || buffer->argument)) buffer->duties |= DF_KEPT;
        }
        if (buffer->duties) link = &buffer->next;
        else df_let_go(link);
    }
    return 0;
}

/* After a callback, sends what it may have changed without being shown it. */
DF_INTERNAL int df_send_kept(df_call *call) {
    for (df_buffer *buffer = call->device->held; buffer; buffer = buffer->next)
        if (buffer->duties == DF_KEPT && df_send(call, (df_array){buffer, 0})) return 1;
    return 0;
}
