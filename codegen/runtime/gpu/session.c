/* Runs a GPU program on the arrays of CuPy or pyopencl: it describes them to entry.c, makes the results,
   and ends the call. A warm call on such arrays runs no Python code. */
enum { DEVICE, PLAN, NATIVE, BUILT, PROGRAM, TABLES };          /* a binding, which plan.py makes */
enum { ARRAY_TYPE, BACKEND, POSITIONS, BINDINGS, OTHERWISE };   /* a router, which session.py makes */

static Object *numpy_array_type, *current_counts;

/* Arguments and results */

static int describe(Session *session, Argument *argument, Object *array, int is_read_only) {
    Array *layout = &argument->layout;
    argument->array = array, argument->handle = argument->offset = 0;
    argument->memory = argument->events = argument->earlier_events = 0;
    *layout = (Array){.shape = argument->shape, .strides = argument->strides, .flags = is_read_only ? 0 : WRITEABLE};
    session->argument_count++;
    if (!(layout->dtype = (Dtype *)PyObject_GetAttr(array, name.dtype))) return -1;
    if ((layout->rank = read_integers(array, name.shape, layout->shape)) < 0) return -1;
    if (read_integers(array, name.strides, layout->strides) < 0) return -1;
    int is_empty = 0;
    for (int k = 0; k < layout->rank && k < DF_RANK; k++) is_empty |= !layout->shape[k];
    if (is_empty) argument->offset = (df_i64)array;
    if (session->backend->locate(session, argument, is_empty)) return -1;
    if (layout->dtype->size && (df_i64)layout->data % layout->dtype->size == 0) layout->flags |= ALIGNED;
    return argument->memory && add_memory(session, new_reference(argument->memory), 0, CALLERS) < 0 ? -1 : 0;
}

/* Whether a value starts where an argument does. On CUDA, a handle is an address. */
static int starts_at(const Session *session, const df_value *value, const Argument *argument) {
    const df_i64 handle = (df_i64)value->owner, offset = (df_i64)value->data;
    if (session->backend == &df_cuda_backend) return handle + offset == argument->handle + argument->offset;
    return handle == argument->handle && offset == argument->offset;
}

/* Returns an array of the device's library: an argument itself, if the value is all of one. */
static Object *array_for(Session *session, const df_value *value, Dtype *dtype) {
    for (Argument *argument = session->arguments; argument < session->arguments + session->argument_count; argument++)
        if (starts_at(session, value, argument) && has_layout_of(value, dtype, &argument->layout))
            return new_reference(argument->array);
    df_i64 offset = (df_i64)value->data;
    for (int k = 0; k < value->rank; k++)
        if (!value->shape[k]) offset = 0;
    Memory *memory = memory_of(session, (df_i64)value->owner);
    if (memory && !session->is_lending) memory->owner = CALLERS;
    return session->backend->array(session, memory, offset, value, dtype);
}

static Object *box(df_session *for_driver, const df_value *value, Dtype *dtype) {
    Session *session = (Session *)for_driver;
    Object *array = array_for(session, value, dtype);
    if (array && !session->is_lending && session->guests != NONE)
        array = PyObject_CallMethod(session->guests, "result", "(N)", array);
    if (!array) restate_error(session);
    return array;
}

/* The end of a call */

static int add_counts(const Counts *c) {
    Object *counts;
    if (PyContextVar_Get(current_counts, NONE, &counts)) return -1;
    const int status = counts == NONE ? 0 : discard(PyObject_CallMethod(counts, "add", "LLLLLLLL", c->launches,
        c->widest, c->replayed, c->copies, c->library_calls, c->uploads, c->downloads, c->waits));
    return Py_DecRef(counts), status;
}

/* Sets aside the exception of a step that has failed, unless an earlier one has. */
static void note_failure(Session *session, Raised *first, int status) {
    if (!status) return;
    if (first->type) return PyErr_Clear();
    restate_error(session);
    *first = set_aside();
}

/* Takes every step, whichever fail. It steals `result`, and returns that or raises the first exception. */
static Object *end_session(Session *session, Object *result) {
    const int is_interrupted = !result && PyErr_ExceptionMatches(PyExc_KeyboardInterrupt);
    Raised first = set_aside();
    if (is_interrupted && session->is_open && session->for_driver.built->writes_arguments)
        note_failure(session, &first, discard(PyObject_CallMethod(first.value, "add_note", "s", DF_HALF_WRITTEN)));
    for (int k = session->memory_count; k--;) /* while the call's device and stream are current */
        if (session->memories[k].owner != CALLERS) note_failure(session, &first, remove_memory(session, session->memories + k));
    if (session->is_open) {
        note_failure(session, &first, session->backend->close(session));
        note_failure(session, &first, add_counts(&session->counts));
    }
    while (session->memory_count) remove_memory(session, session->memories);
    for (Argument *argument = session->arguments; argument < session->arguments + session->argument_count; argument++) {
        Py_DecRef(argument->layout.dtype), Py_DecRef(argument->memory);
        Py_DecRef(argument->events), Py_DecRef(argument->earlier_events);
    }
    Py_DecRef(session->stream), Py_DecRef(session->earlier_device), Py_DecRef(session->is_capturing);
    Py_DecRef(session->result_queue), Py_DecRef(session->other_queues), Py_DecRef(session->throttle);
    free(session->memories), free(session->arguments);
    if (!first.type) return result;
    return Py_DecRef(result), raise_again(first), (Object *)0;
}

/* The start of a call */

/* Runs a program, or returns NotImplemented if a guard fails. Each leaf at one of `positions` is an array
   of NumPy or of the device's library. `read_only` is null, or holds a flag for each leaf. */
static Object *run_session(Object *binding, Object *positions, Object *const *leaves, df_i64 count,
                           const char *read_only, Object *guests) {
    Device *native = PyLong_AsVoidPtr(at(binding, NATIVE));
    Session session = {{PyLong_AsVoidPtr(at(binding, BUILT)), 0, ask, submit}, native->backend, native,
                       at(binding, DEVICE), at(binding, PLAN), at(binding, TABLES), guests, PyThreadState_Get()};
    if (!(session.arguments = malloc(length_of(positions) * sizeof(Argument) + 1))) return PyErr_NoMemory();
    Array *layouts[count + 1];
    df_location places[count + 1];
    for (df_i64 k = 0; k < count; k++) layouts[k] = 0, places[k] = (df_location){(void *)-1};
    for (df_i64 j = 0; j < length_of(positions); j++) {
        const df_i64 k = PyLong_AsLongLong(at(positions, j));
        if (leaves[k]->type == numpy_array_type) continue;
        Argument *argument = session.arguments + session.argument_count;
        if (describe(&session, argument, leaves[k], read_only && read_only[k]))
            return restate_error(&session), end_session(&session, 0);
        layouts[k] = &argument->layout, places[k] = (df_location){(void *)argument->handle, argument->offset};
        session.for_driver.arguments = places;
    }
    const OnDevice device = {&session.for_driver, layouts, box};
    return end_session(&session, entry->run(at(binding, PROGRAM), leaves, count, &device));
}

/* The general way in, for which Python has chosen the device and converted the arrays of other libraries. */
static Object *run(Object *self, Object *const *given, df_i64 count) {
    enum { BINDING, ARRAY_POSITIONS, READ_ONLY, GUESTS, LEAVES };
    const char *read_only = PyBytes_AsString(given[READ_ONLY]);
    return run_session(given[BINDING], given[ARRAY_POSITIONS], given + LEAVES, count - LEAVES, read_only, given[GUESTS]);
}

/* Returns the binding for the one place of all the device arrays among some leaves. It gives None if there
   are several places or none, if an array is of another library, or if the place is new. */
static Object *known_binding(Object *router, Object *const *leaves) {
    const Backend *backend = PyLong_AsVoidPtr(at(router, BACKEND));
    Object *positions = at(router, POSITIONS);
    df_i64 common = -1;
    for (df_i64 j = 0; j < length_of(positions); j++) {
        Object *leaf = leaves[PyLong_AsLongLong(at(positions, j))];
        if (leaf->type == numpy_array_type) continue;
        if (!PyType_IsSubtype(leaf->type, at(router, ARRAY_TYPE))) return new_reference(NONE);
        const df_i64 place = backend->place_of(leaf);
        if (place < 0) return PyErr_Occurred() ? 0 : new_reference(NONE);
        if (common >= 0 && place != common) return new_reference(NONE);
        common = place;
    }
    Object *key = PyLong_FromLongLong(common), *binding = key ? METHOD(name.get, at(router, BINDINGS), key) : 0;
    return Py_DecRef(key), binding;
}

/* The usual way in, which dispatch.c calls with a leaf for each parameter. */
static Object *route(Object *router, Object *const *leaves, df_i64 count) {
    Object *binding = known_binding(router, leaves);
    Object *result = !binding          ? 0
                     : binding == NONE ? PyObject_Vectorcall(at(router, OTHERWISE), leaves, count, 0)
                                       : run_session(binding, at(router, POSITIONS), leaves, count, 0, NONE);
    return Py_DecRef(binding), result;
}

Object *df_router(Object *router) {
    static Method method = {"route", route, METH_FASTCALL};
    return PyCFunction_NewEx(&method, router, 0);
}

/* Queues a batch on a stream that is being captured. */
int df_submit(const Device *device, void *stream, const df_i64 *words, df_i64 size) {
    return device->backend->submit(device->functions, stream, words, size);
}

/* Initialises the library, and returns `run`. It borrows both objects for good. */
Object *df_start(const Entry *of_runtime, Object *array_type, Object *counts) {
    static Method method = {"run", run, METH_FASTCALL};
    entry = of_runtime, numpy_array_type = array_type, current_counts = counts;
    intern_names();
    return PyErr_Occurred() ? 0 : PyCFunction_NewEx(&method, NONE, 0);
}
