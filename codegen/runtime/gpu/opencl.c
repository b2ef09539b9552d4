/* The backend for pyopencl's arrays. It calls OpenCL through the loader that pyopencl has loaded. */
enum { CL_MEM_FLAGS = 0x1101, CL_MEM_ASSOCIATED_MEMOBJECT = 0x1107, CL_MEM_OFFSET = 0x1108, CL_MEM_READ_ONLY = 4 };
enum { CL_EVENT_COMMAND_QUEUE = 0x11D0, CL_EVENT_COMMAND_EXECUTION_STATUS = 0x11D3, CL_COMPLETE = 0 };

typedef int GetInfo(void *object, unsigned what, Size size, void *value, Size *used);
typedef struct { /* in the order of opencl.py */
    int (*set_kernel_arg)(void *kernel, unsigned position, Size size, const void *value);
    int (*enqueue_nd_range_kernel)(void *queue, void *kernel, unsigned rank, const Size *offset, const Size *all,
                                   const Size *group, unsigned, const void *events, void *event);
    int (*enqueue_marker)(void *queue, unsigned, const void *events, void **event);
    int (*flush)(void *queue);
    GetInfo *get_mem_object_info, *get_event_info;
} OpenCLFunctions;

int getpid(void);

static const OpenCLFunctions *opencl(const Session *session) { return session->native->functions; }

static df_i64 opencl_handle_of(Object *object) { return integer_attribute(object, name.int_ptr); }

/* Gives 0 for an array with no queue. */
static df_i64 opencl_place_of(Object *array) {
    Object *queue = PyObject_GetAttr(array, name.queue);
    const df_i64 handle = !queue ? -1 : queue == NONE ? 0 : opencl_handle_of(queue);
    return Py_DecRef(queue), handle;
}

/* A sub-buffer is traced to its parent, so that overlaps show. */
static int trace_buffer(Session *session, Argument *argument) {
    GetInfo *get = opencl(session)->get_mem_object_info;
    void *buffer = (void *)argument->handle, *parent;
    unsigned long long flags;
    Size start;
    if (require_success(session, get(buffer, CL_MEM_FLAGS, sizeof flags, &flags, 0)
                                     ?: get(buffer, CL_MEM_ASSOCIATED_MEMOBJECT, sizeof parent, &parent, 0)))
        return -1;
    if (flags & CL_MEM_READ_ONLY) argument->layout.flags &= ~WRITEABLE;
    if (!parent) return 0;
    if (require_success(session, get(buffer, CL_MEM_OFFSET, sizeof start, &start, 0))) return -1;
    Object *whole = PyObject_CallMethod(argument->memory, "get_info", "i", CL_MEM_ASSOCIATED_MEMOBJECT);
    Py_DecRef(argument->memory);
    argument->memory = whole, argument->handle = (df_i64)parent, argument->offset += start;
    return whole ? 0 : -1;
}

/* A buffer has no address, and the guards compare addresses. So each buffer gets a range that no other
   has, above those of the host. */
static char *address_of(const Session *session, const Argument *argument) {
    df_i64 first = 0;
    while (session->arguments[first].handle != argument->handle) first++;
    return (char *)((1LL << 60) + (first << 44) + argument->offset);
}

static int opencl_locate(Session *session, Argument *argument, int is_empty) {
    if (is_empty) return 0;
    if (!(argument->memory = PyObject_GetAttr(argument->array, name.base_data))) return -1;
    if ((argument->handle = opencl_handle_of(argument->memory)) < 0) { /* it says why not */
        PyErr_Clear();
        return discard(PyObject_CallMethod(session->device, "refuse_memory", 0));
    }
    if ((argument->offset = integer_attribute(argument->array, name.offset)) < 0) return -1;
    if (trace_buffer(session, argument)) return -1;
    return argument->layout.data = address_of(session, argument), 0;
}

/* Whether the call's queue is known to come after an event. */
static int follows_event(const Session *session, void *event) {
    GetInfo *get = opencl(session)->get_event_info;
    void *queue;
    int status;
    if (!get(event, CL_EVENT_COMMAND_QUEUE, sizeof queue, &queue, 0) && queue == session->queue) return 1;
    return !get(event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status, &status, 0) && status == CL_COMPLETE;
}

/* Notes an argument's events. Returns whether it may have work that the call's queue does not follow. */
static int has_work_elsewhere(Session *session, Argument *argument) {
    if (!(argument->events = PyObject_GetAttr(argument->array, name.events))) return -1;
    if (!(argument->earlier_events = PySequence_Tuple(argument->events))) return -1;
    const df_i64 queue = opencl_place_of(argument->array);
    if (queue < 0) return -1;
    if (queue && !session->result_queue && !(session->result_queue = PyObject_GetAttr(argument->array, name.queue))) return -1;
    if (queue && queue != (df_i64)session->queue) return 1;
    for (df_i64 k = 0; k < length_of(argument->earlier_events); k++) {
        const df_i64 event = opencl_handle_of(at(argument->earlier_events, k));
        if (event < 0) return -1;
        if (!follows_event(session, (void *)event)) return 1;
    }
    return 0;
}

static int follow_other_queues(Session *session) {
    Object *arrays = PyTuple_New(session->argument_count);
    if (!arrays) return -1;
    for (int k = 0; k < session->argument_count; k++) PyTuple_SetItem(arrays, k, new_reference(session->arguments[k].array));
    return (session->other_queues = PyObject_CallMethod(session->device, "follow", "(N)", arrays)) ? 0 : -1;
}

static int opencl_open(Session *session) {
    if (getpid() != session->native->process && discard(PyObject_CallMethod(session->device, "enter", 0))) return -1;
    const df_i64 queue = opencl_place_of(session->device);
    if (queue < 0) return -1;
    session->queue = (void *)queue;
    int must_follow = 0;
    for (int k = 0; k < session->argument_count && must_follow >= 0; k++)
        must_follow |= has_work_elsewhere(session, session->arguments + k);
    if (must_follow < 0 || (must_follow && follow_other_queues(session))) return -1;
    return session->is_open = 1, 0;
}

/* Returns an event for all that has been queued. */
static Object *mark(Session *session) {
    void *event;
    if (require_success(session, opencl(session)->enqueue_marker(session->queue, 0, 0, &event))) return 0;
    Object *type = PyObject_GetAttr(session->device, name.event_type);
    Object *handle = type ? PyLong_FromLongLong((df_i64)event) : 0;
    Object *marker = handle ? METHOD(name.from_int_ptr, type, handle, &_Py_FalseStruct) : 0;
    return Py_DecRef(type), Py_DecRef(handle), marker;
}

/* Puts the call's marker in the place of the events that it follows, since pyopencl waits once a list is
   long. An event of another class may guard memory of the host, and to drop it would wait too. */
static int supersede_events(Argument *argument, Object *marker) {
    if (PyList_Append(argument->events, marker)) return -1;
    for (df_i64 k = 0; k < length_of(argument->earlier_events); k++) {
        Object *event = at(argument->earlier_events, k);
        if (event->type == marker->type && discard(METHOD(name.remove, argument->events, event)))
            PyErr_Clear(); /* another thread has removed it */
    }
    return 0;
}

static int shares_earlier_list(const Session *session, const Argument *argument) {
    const Argument *first = session->arguments;
    while (first->events != argument->events) first++;
    return first != argument;
}

static int opencl_close(Session *session) {
    if (!session->argument_count) return 0;
    Object *marker = mark(session);
    int status = marker ? require_success(session, opencl(session)->flush(session->queue)) : -1;
    for (Argument *argument = session->arguments; argument < session->arguments + session->argument_count; argument++)
        if (!status && !shares_earlier_list(session, argument)) status = supersede_events(argument, marker);
    for (Memory *memory = session->memories; memory < session->memories + session->memory_count; memory++)
        if (!status && memory->events) status = PyList_Append(memory->events, marker);
    if (!status && session->other_queues)
        status = discard(PyObject_CallMethod(session->device, "precede", "OO", session->other_queues, marker));
    return Py_DecRef(marker), status;
}

static int opencl_submit(const void *functions, void *queue, const df_i64 *word, df_i64 size) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* a kernel holds its arguments until it is queued */
    const OpenCLFunctions *cl = functions;
    int status = 0;
    pthread_mutex_lock(&lock);
    for (const df_i64 *end = word + size; word < end && !status;) {
        const df_i64 *head = word;
        const Size all = head[1] * head[2], group = head[2];
        word += 4;
        for (int k = 0; k < head[3] && !status; k++, word = next_argument(word))
            status = cl->set_kernel_arg((void *)head[0], k, *word, word + 1);
        if (!status) status = cl->enqueue_nd_range_kernel(queue, (void *)head[0], 1, 0, &all, &group, 0, 0, 0);
    }
    pthread_mutex_unlock(&lock);
    return status;
}

/* Views of one buffer share their list of events, to which the end of the call adds. */
static Object *events_of(Session *session, Memory *memory) {
    if (!memory) return PyList_New(0);
    for (Argument *argument = session->arguments; argument < session->arguments + session->argument_count; argument++)
        if (argument->handle == memory->handle) return new_reference(argument->events);
    if (!memory->events) memory->events = PyList_New(0);
    return new_reference(memory->events);
}

/* It steals the reference to `value`, which is null after an error. */
static int set_field(Object *fields, Object *key, Object *value) {
    const int status = value ? PyDict_SetItem(fields, key, value) : -1;
    return Py_DecRef(value), status;
}

/* The constructor's checks cost more than all the rest of a call. So this copies a blank array, as
   `copy.copy` would, and replaces its public attributes. */
static Object *opencl_array(Session *session, Memory *memory, df_i64 offset, const df_value *value, Dtype *dtype) {
    df_i64 size = 1;
    for (int k = 0; k < value->rank; k++) size *= value->shape[k];
    Object *blank = PyObject_GetAttr(session->device, name.blank_array);
    Object *defaults = blank ? PyObject_GetAttr(blank, name.__dict__) : 0;
    Object *fields = defaults ? PyDict_Copy(defaults) : 0;
    const int has_failed = !fields || set_field(fields, name.queue, new_reference(session->result_queue ?: NONE)) ||
                           set_field(fields, name.dtype, new_reference(dtype)) ||
                           set_field(fields, name.shape, tuple_of(value->shape, value->rank)) ||
                           set_field(fields, name.strides, tuple_of(value->strides, value->rank)) ||
                           set_field(fields, name.size, PyLong_FromLongLong(size)) ||
                           set_field(fields, name.nbytes, PyLong_FromLongLong(size * dtype->size)) ||
                           set_field(fields, name.base_data, new_reference(memory ? memory->object : NONE)) ||
                           set_field(fields, name.offset, PyLong_FromLongLong(offset)) ||
                           set_field(fields, name.events, events_of(session, memory));
    Object *array = has_failed ? 0 : METHOD(name.__new__, blank->type, blank->type);
    if (array && PyObject_SetAttr(array, name.__dict__, fields)) Py_DecRef(array), array = 0;
    return Py_DecRef(blank), Py_DecRef(defaults), Py_DecRef(fields), array;
}

static int opencl_retire(Session *session, const Memory *memory) {
    if (memory->owner == TEMPORARY) keep_block(pool_of(session), memory->object, memory->size);
    return 0;
}

const Backend df_opencl_backend = {opencl_place_of, opencl_locate, opencl_handle_of, opencl_open,
                                   opencl_close,    opencl_submit, opencl_array,     opencl_retire};
