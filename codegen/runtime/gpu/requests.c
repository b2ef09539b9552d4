/* Serves what the host code of a call asks of its device. Memory and launches need no Python code.
   Transfers, libraries and failures go to the methods of device.py and plan.py. */
enum { ACTIONS_BEFORE_THROTTLE = 128 }; /* in a call on device arrays, which need not wait at its end */

static const Entry *entry;

/* Memory */

static Memory *memory_of(Session *session, df_i64 handle) {
    for (Memory *memory = session->memories; memory < session->memories + session->memory_count; memory++)
        if (memory->handle == handle) return memory;
    return 0;
}

static Object *object_of(Session *session, df_i64 handle) {
    const Memory *memory = memory_of(session, handle);
    return memory ? memory->object : NONE;
}

/* Returns the handle. It steals the reference to `object`, which is null after an error. */
static df_i64 add_memory(Session *session, Object *object, df_i64 size, Owner owner) {
    const df_i64 handle = object ? session->backend->handle_of(object) : -1;
    if (handle < 0) return Py_DecRef(object), -1;
    if (session->memory_count == session->memory_room) {
        const int room = 2 * session->memory_room + 8;
        Memory *larger = __builtin_realloc(session->memories, room * sizeof *larger);
        if (!larger) return Py_DecRef(object), PyErr_NoMemory(), -1;
        session->memories = larger, session->memory_room = room;
    }
    session->memories[session->memory_count++] = (Memory){object, handle, size, owner};
    return handle;
}

static int remove_memory(Session *session, Memory *place) {
    const Memory memory = *place;
    *place = session->memories[--session->memory_count];
    const int status = memory.owner == CALLERS ? 0 : session->backend->retire(session, &memory);
    return Py_DecRef(memory.object), Py_DecRef(memory.events), status;
}

/* Gives 0 if the host code should free some memory and try again. Only the last try says what is wrong. */
static df_i64 allocate(Session *session, df_i64 size, int is_last_try) {
    Pool *pool = pool_of(session);
    if (is_last_try) {
        if (pool) empty_pool(pool);
        return add_memory(session, PyObject_CallMethod(session->device, "allocate_or_fail", "L", size), size, TEMPORARY);
    }
    if (size > session->native->memory) return 0;
    Object *object = pool ? take_block(pool, size) : 0;
    if (!object) {
        Object *bytes = PyLong_FromLongLong(size);
        object = bytes ? METHOD(name.allocator, session->device, bytes) : 0;
        Py_DecRef(bytes);
    }
    if (!object && PyErr_ExceptionMatches(PyExc_Exception)) return PyErr_Clear(), 0;
    return add_memory(session, object, size, TEMPORARY);
}

static df_i64 upload_table(Session *session, df_i64 position, const char *host, df_i64 first, df_i64 size) {
    const df_i64 handle = allocate(session, first + size, 0) ?: allocate(session, first + size, 1);
    if (handle < 0) return -1;
    Memory *memory = memory_of(session, handle);
    memory->owner = TABLE;
    session->counts.uploads++;
    return discard(PyObject_CallMethod(session->plan, "upload_table", "OLOLLL", session->device, position,
                                       memory->object, first, host, size)) ?: handle;
}

/* Gives the handle of the device's copy of a table, which is replaced unless it has these bytes.
   Gives 0 for an argument that is no table. See tables.py. */
static df_i64 find_table(Session *session, df_i64 position, const char *host, df_i64 first, df_i64 size) {
    enum { CONTENTS, MEMORY };
    Object *copy = PySequence_GetItem(session->tables, position);
    if (!copy || copy == NONE) return discard(copy);
    Object *contents = at(copy, CONTENTS);
    if (PyObject_Size(contents) != size || __builtin_memcmp(PyBytes_AsString(contents), host, size))
        return Py_DecRef(copy), upload_table(session, position, host, first, size);
    const df_i64 handle = add_memory(session, new_reference(at(copy, MEMORY)), first + size, TABLE);
    return Py_DecRef(copy), handle;
}

/* Pacing */

static int needs_throttle(const Session *session) {
    return session->queued >= (session->argument_count ? ACTIONS_BEFORE_THROTTLE : DF_LAUNCHES_PER_BATCH);
}

/* Tells the throttle of some actions, and gives the number of launches that the next batch should have. */
static df_i64 throttle(Session *session, df_i64 actions) {
    if (!session->throttle) {
        session->throttle = PyObject_CallMethod(session->device, "throttle", "i", DF_LAUNCHES_PER_BATCH);
        if (!session->throttle) return -1;
        actions = session->queued;
    }
    const df_i64 allowed = as_integer(PyObject_CallMethod(session->throttle, "after", "L", actions));
    return allowed < DF_LAUNCHES_PER_BATCH ? allowed : DF_LAUNCHES_PER_BATCH;
}

/* Counts an action that is no launch. */
static int pace(Session *session) {
    session->queued++;
    return needs_throttle(session) && throttle(session, 1) < 0 ? -1 : 0;
}

/* Transfers and libraries */

static int clear_report(Session *session, df_i64 handle, df_i64 size) {
    session->report = handle, session->report_size = size;
    return discard(PyObject_CallMethod(session->device, "clear", "OL", object_of(session, handle), size));
}

static int upload(Session *session, df_i64 handle, df_i64 offset, df_i64 address, df_i64 size) {
    session->counts.uploads++;
    return discard(PyObject_CallMethod(session->device, "upload", "OLLL", object_of(session, handle), offset, address, size));
}

static int download(Session *session, df_i64 handle, df_i64 offset, df_i64 address, df_i64 size) {
    session->counts.downloads += handle != session->report || size > session->report_size;
    session->counts.waits++;
    Py_DecRef(session->throttle);
    session->throttle = 0, session->queued = 0; /* nothing will be queued */
    return discard(PyObject_CallMethod(session->device, "download", "OLLL", object_of(session, handle), offset, address, size));
}

/* `to` and `from` are each a handle, an offset and a pitch. */
static int copy(Session *session, const df_i64 *to, const df_i64 *from, df_i64 width, df_i64 rows) {
    session->counts.copies += to[0] != session->report;
    return discard(PyObject_CallMethod(session->device, "copy", "(OLL)(OLL)LL", object_of(session, to[0]), to[1], to[2],
                                       object_of(session, from[0]), from[1], from[2], width, rows))
               ?: pace(session);
}

/* Hands the call's values to a method of the plan, and gives whether the library has done the work. */
static df_i64 call_library(Session *session, df_call *call, const char *method) {
    session->is_lending = 1;
    Object *operands = entry->box_operands(call);
    session->is_lending = 0;
    if (!operands) return -1;
    const df_i64 is_done = as_integer(PyObject_CallMethod(session->plan, method, "ON", session->device, operands));
    if (is_done < 0 || pace(session)) return -1;
    return session->counts.library_calls += is_done, is_done;
}

/* The two functions of session.h */

/* Replaces an error of the device's library by a DeviceError. */
static void restate_error(Session *session) {
    const Raised raised = set_aside();
    Object *restated = PyObject_CallMethod(session->device, "restated", "(O)", raised.value);
    if (restated == raised.value) return Py_DecRef(restated), raise_again(raised);
    if (restated) PyErr_SetObject(restated->type, restated);
    Py_DecRef(restated), Py_DecRef(raised.type), Py_DecRef(raised.value), Py_DecRef(raised.traceback);
}

/* Takes the GIL. A call makes some requests even after it has failed, and then the first exception stands. */
static Raised enter_python(Session *session) { return PyEval_RestoreThread(session->thread), set_aside(); }

static df_i64 leave_python(df_call *call, Raised earlier, df_i64 answer) {
    if (answer < 0) restate_error((Session *)call->session);
    raise_again(earlier);
    PyEval_SaveThread();
    if (answer < 0 && !call->failure) call->failure = DF_HOST_FAILED;
    return answer;
}

static df_i64 serve(Session *session, df_call *call, df_request request, const df_i64 *x) {
    switch (request) {
    case DF_OPEN: return session->backend->open(session);
    case DF_CHECK_SIGNALS: return PyErr_CheckSignals();
    case DF_BUILD_GENERAL: return discard(PyObject_CallMethod(session->plan, "build_general", "L", x[0]));
    case DF_ALLOCATE: return allocate(session, x[0], x[1]);
    case DF_FREE: return remove_memory(session, memory_of(session, x[0]));
    case DF_FIND_TABLE: return find_table(session, x[0], (const char *)x[1], x[2], x[3]);
    case DF_CLEAR_REPORT: return clear_report(session, x[0], x[1]);
    case DF_UPLOAD: return upload(session, x[0], x[1], x[2], x[3]);
    case DF_DOWNLOAD: return download(session, x[0], x[1], x[2], x[3]);
    case DF_COPY: return copy(session, x, x + 3, x[6], x[7]);
    case DF_MULTIPLY: return call_library(session, call, "matmul");
    case DF_RUN_ROUTINE: return call_library(session, call, "routine");
    }
    __builtin_unreachable();
}

static df_i64 ask(df_call *call, df_request request, const df_i64 *integers) {
    Session *session = (Session *)call->session;
    const Raised earlier = enter_python(session);
    return leave_python(call, earlier, serve(session, call, request, integers));
}

/* Whether the launches of all calls on the device have just passed a multiple of `launches_per_pause`. */
static int is_pause_due(Device *device, df_i64 launches) {
    if (!device->launches_per_pause) return 0;
    return __atomic_add_fetch(&device->launches, launches, __ATOMIC_RELAXED) % device->launches_per_pause < launches;
}

static df_i64 submit(df_call *call, const df_i64 *words, df_i64 size, df_i64 launches, df_i64 widest) {
    Session *session = (Session *)call->session;
    Device *device = session->native;
    df_i64 is_replayed = 0;
    if (device->launches_per_graph && launches >= device->launches_per_graph) {
        const Raised earlier = enter_python(session);
        Object *answer = PyObject_CallMethod(session->plan, "replay", "OLL", session->device, words, size);
        if ((is_replayed = leave_python(call, earlier, as_integer(answer))) < 0) return -1;
    }
    const int status = is_replayed ? 0 : session->backend->submit(device->functions, session->queue, words, size);
    session->counts.launches += launches, session->counts.replayed += is_replayed * launches;
    if (widest > session->counts.widest) session->counts.widest = widest;
    session->queued += launches;
    const int must_pause = is_pause_due(device, launches);
    if (!status && !must_pause && !needs_throttle(session)) return DF_LAUNCHES_PER_BATCH;

    const Raised earlier = enter_python(session);
    if (require_success(session, status) || (must_pause && discard(PyObject_CallMethod(session->device, "pause", 0))))
        return leave_python(call, earlier, -1);
    return leave_python(call, earlier, needs_throttle(session) ? throttle(session, launches) : DF_LAUNCHES_PER_BATCH);
}
