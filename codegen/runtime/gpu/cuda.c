/* The backend for CuPy's arrays. It works on the current stream, and launches through the driver. */
typedef struct {
    int (*launch_kernel)(void *kernel, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                         unsigned shared, void *stream, const void **arguments, void **extra);
} CudaFunctions;

static df_i64 cuda_place_of(Object *array) {
    Object *pointer = PyObject_GetAttr(array, name.data);
    const df_i64 number = pointer ? integer_attribute(pointer, name.device_id) : -1;
    return Py_DecRef(pointer), number;
}

static df_i64 cuda_handle_of(Object *pointer) { return integer_attribute(pointer, name.ptr); }

static int cuda_locate(Session *session, Argument *argument, int is_empty) {
    if (is_empty) return 0;
    if (!(argument->memory = PyObject_GetAttr(argument->array, name.data))) return -1;
    if ((argument->handle = cuda_handle_of(argument->memory)) < 0) return -1;
    return argument->layout.data = (char *)argument->handle, 0;
}

/* Makes the call's device current, even if it is already, since a new thread has no context. */
static int select_device(Session *session) {
    Object *runtime = PyObject_GetAttr(session->device, name.runtime);
    Object *number = runtime ? PyObject_GetAttr(session->device, name.key) : 0;
    Object *earlier = number ? METHOD(name.getDevice, runtime) : 0;
    const int status = earlier ? discard(METHOD(name.setDevice, runtime, number)) : -1;
    if (!status && PyLong_AsLongLong(earlier) != PyLong_AsLongLong(number)) session->earlier_device = new_reference(earlier);
    return Py_DecRef(runtime), Py_DecRef(number), Py_DecRef(earlier), status;
}

static int cuda_open(Session *session) {
    if (select_device(session)) return -1;
    session->is_open = 1;
    if (session->guests != NONE && discard(PyObject_CallMethod(session->guests, "enter", 0))) return -1;
    Object *cuda = PyObject_GetAttr(session->device, name.cuda);
    session->stream = cuda ? METHOD(name.get_current_stream, cuda) : 0;
    const df_i64 handle = session->stream ? integer_attribute(session->stream, name.ptr) : -1;
    session->queue = (void *)handle;
    return Py_DecRef(cuda), handle < 0 ? -1 : 0;
}

/* Returns whether the caller is capturing the call in a graph, or -1. The null stream cannot be captured. */
static int is_captured(Session *session) {
    if (!session->stream || !session->queue) return 0;
    if (!session->is_capturing && !(session->is_capturing = METHOD(name.is_capturing, session->stream))) return -1;
    return PyObject_IsTrue(session->is_capturing);
}

/* A graph that the caller is capturing will run the plan's kernels whenever it is launched. */
static int note_capture(Session *session) {
    const int answer = is_captured(session);
    return answer > 0 ? discard(PyObject_CallMethod(session->plan, "note_capture", 0)) : answer;
}

static int leave_guests(Session *session) {
    return session->guests == NONE ? 0 : discard(PyObject_CallMethod(session->guests, "leave", 0));
}

static int restore_device(Session *session) {
    return session->earlier_device ? discard(PyObject_CallMethod(session->device, "leave", "(O)", session->earlier_device)) : 0;
}

/* Takes every step, and raises the first exception. */
static int cuda_close(Session *session) {
    int (*const steps[])(Session *) = {note_capture, leave_guests, restore_device};
    int status = 0;
    for (Size k = 0; k < sizeof steps / sizeof *steps; k++) {
        const Raised first = set_aside();
        status |= steps[k](session);
        raise_again(first);
    }
    return status;
}

static int cuda_submit(const void *functions, void *stream, const df_i64 *word, df_i64 size) {
    const CudaFunctions *cuda = functions;
    int status = 0;
    for (const df_i64 *end = word + size; word < end && !status;) {
        const df_i64 *head = word, count = head[3];
        const void *values[count];
        word += 4;
        for (int k = 0; k < count; k++, word = next_argument(word)) values[k] = word + 1;
        status = cuda->launch_kernel((void *)head[0], head[1], 1, 1, head[2], 1, 1, 0, stream, values, 0);
    }
    return status;
}

static Object *pointer_into(Memory *memory, df_i64 offset) {
    if (!memory || !offset) return new_reference(memory ? memory->object : NONE);
    Object *distance = PyLong_FromLongLong(offset), *pointer = distance ? PyNumber_Add(memory->object, distance) : 0;
    return Py_DecRef(distance), pointer;
}

static Object *cuda_array(Session *session, Memory *memory, df_i64 offset, const df_value *value, Dtype *dtype) {
    Object *first = pointer_into(memory, offset), *shape = first ? tuple_of(value->shape, value->rank) : 0;
    Object *strides = !shape ? 0 : memory ? tuple_of(value->strides, value->rank) : new_reference(NONE);
    Object *array = strides ? METHOD(name.array_type, session->device, shape, (Object *)dtype, first, strides) : 0;
    return Py_DecRef(first), Py_DecRef(shape), Py_DecRef(strides), array;
}

/* A graph that the caller is capturing will use the memory whenever it is launched, so the plan keeps
   that out of CuPy's pool. */
static int cuda_retire(Session *session, const Memory *memory) {
    const int answer = is_captured(session);
    return answer > 0 ? discard(PyObject_CallMethod(session->plan, "keep_for_graph", "(O)", memory->object)) : answer;
}

const Backend df_cuda_backend = {cuda_place_of, cuda_locate, cuda_handle_of, cuda_open,
                                 cuda_close,    cuda_submit, cuda_array,     cuda_retire};
