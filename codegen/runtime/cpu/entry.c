/* Calls a compiled program from Python: it checks and unpacks the arguments, releases the GIL, and
   boxes the results. */
enum { NUMPY_2_ABI = 0x02000000, TYPES = 24, FEW_VALUES = 8 };
enum { SAFEPOINT_TICKS = 10 }; /* how long an interrupt waits for a safepoint */

static void **numpy; /* the table of its C API */
static df_gufunc *matmul[TYPES];
#define NUMPY(slot, result, ...) ((result(*)(__VA_ARGS__))numpy[slot])
#define abi_version NUMPY(0, unsigned, void)
#define ARRAY_TYPE numpy[2]
#define SCALAR_TYPE numpy[10]
#define dtype_of_number NUMPY(45, Dtype *, int)
#define dtype_of_scalar NUMPY(57, Dtype *, Object *)
#define new_scalar NUMPY(60, Object *, void *, Dtype *, Object *)
#define new_array NUMPY(94, Object *, void *, Dtype *, int, df_i64 *, df_i64 *, void *, int, Object *)
#define set_base NUMPY(282, int, Object *, Object *)

/* These three mirror the structures in entry.py. */
typedef struct { int kind, dtype_kind, size, rank, written; } Parameter;
typedef struct { int first, second; } Pair;
typedef struct {
    void (*enter)(df_call *, const df_i64 *);
    Parameter *parameters;
    Pair *disjoint;
    int count, pairs, slots, values, threads;
    Object *assemble, *fail, *hosts, *host_failed;
    const struct df_routines *routines;
    void *const *generators;
} Program;

typedef struct {
    df_call call;
    Program *program;
    Object *const *given;
    const OnDevice *device; /* null for a CPU */
    void *thread;
    Object *interrupt[3]; /* the type, value and traceback of one that waits for a safepoint */
    int waited;           /* ticks since then */
} Call;
typedef struct { char *low, *high; } Span;

static int has_dtype(const Dtype *dtype, const Parameter *wanted) {
    return dtype->kind == wanted->dtype_kind && dtype->size == wanted->size && dtype->order != '>';
}

/* Checks an array against its parameter, and stores its address, shape and strides in elements.
   `span` receives the bytes that it covers. Returns 0 if a guard fails. */
static int unbox_array(const Array *array, const Parameter *wanted, df_i64 *slots, Span *span) {
    if (array->rank != wanted->rank) return 0;
    if (!has_dtype(array->dtype, wanted) || !(array->flags & ALIGNED)) return 0;
    if (array->flags & WRITEABLE ? wanted->kind == DF_READ_ONLY : wanted->written) return 0;
    int rank = array->rank, is_empty = 0, shift = __builtin_ctz(wanted->size);
    slots[0] = (df_i64)array->data;
    *span = (Span){array->data, array->data + wanted->size};
    for (int k = 0; k < rank; k++) is_empty |= !(slots[1 + k] = array->shape[k]);
    for (int k = 0; k < rank; k++) {
        df_i64 stride = array->shape[k] > 1 && !is_empty ? array->strides[k] : 0;
        if (stride & (wanted->size - 1)) return 0;
        slots[1 + rank + k] = stride >> shift;
        *(stride < 0 ? &span->low : &span->high) += stride * (array->shape[k] - 1);
    }
    if (is_empty) *span = (Span){0};
    return 1;
}

/* Checks a scalar against its parameter, and stores its bits. Returns 0 if a guard fails. */
static int unbox_scalar(Object *value, const Parameter *wanted, df_i64 *slots) {
    int fits, overflow;
    if (wanted->kind == DF_NUMPY_SCALAR) {
        if (!PyType_IsSubtype(value->type, SCALAR_TYPE)) return 0;
        Dtype *dtype = dtype_of_scalar(value);
        fits = has_dtype(dtype, wanted);
        Py_DecRef(dtype);
    } else if (wanted->dtype_kind == 'i') {
        if (value->type != &PyLong_Type) return 0;
        *slots = PyLong_AsLongLongAndOverflow(value, &overflow);
        return !overflow;
    } else {
        fits = value->type == (wanted->dtype_kind == 'f' ? &PyFloat_Type : &PyComplex_Type);
    }
    if (fits) __builtin_memcpy(slots, value + 1, wanted->size); /* the number follows the head */
    return fits;
}

static void release(void *owner) {
    df_block *block = df_block_of(owner);
    if (block && !__atomic_sub_fetch(&block->references, 1, __ATOMIC_ACQ_REL)) df_free(block);
}

static void release_capsule(Object *capsule) { release(PyCapsule_GetPointer(capsule, 0)); }

static int is_same_array(const df_value *value, const Array *array, const Dtype *dtype) {
    if (array->head.type != ARRAY_TYPE || array->data != value->data) return 0;
    return !(value->kind == DF_READ_ONLY && array->flags & WRITEABLE) && has_layout_of(value, dtype, array);
}

/* Boxes an array: as the argument itself if it is one, else as a view that keeps its owner alive. */
static Object *array_object(Call *call, df_value *value, Dtype *dtype) {
    int flags = value->kind == DF_ARRAY ? WRITEABLE : 0;
    Object *base;
    if (df_block_of(value->owner) || !value->owner) {
        base = value->owner ? PyCapsule_New(value->owner, 0, release_capsule) : new_reference(&_Py_NoneStruct);
        if (!base) return release(value->owner), (Object *)0;
    } else {
        for (int k = 0; k < call->program->count; k++)
            if (is_same_array(value, (Array *)call->given[k], dtype)) return new_reference(call->given[k]);
        base = new_reference(call->given[(df_i64)value->owner / 2]);
        flags &= ((Array *)base)->flags;
    }
    Object *array = new_array(ARRAY_TYPE, (Dtype *)new_reference(dtype), value->rank, value->shape, value->strides, value->data, flags, 0);
    if (!array) return Py_DecRef(base), (Object *)0;
    set_base(array, base);
    return array;
}

static Object *variable_object(df_value *value, Dtype *dtype) {
    Array *array = (Array *)new_array(ARRAY_TYPE, (Dtype *)new_reference(dtype), 0, 0, 0, 0, 0, 0);
    if (array) __builtin_memcpy(array->data, value->data, dtype->size);
    return (Object *)array;
}

static Object *value_object(Call *call, df_value *value) {
    Dtype *dtype = dtype_of_number(value->type);
    double parts[2];
    __builtin_memcpy(parts, value->bytes, sizeof parts);
    Object *object = value->kind <= DF_READ_ONLY     ? array_object(call, value, dtype)
                     : value->kind == DF_ON_DEVICE    ? call->device->box(call->device->session, value, dtype)
                     : value->kind == DF_VARIABLE     ? variable_object(value, dtype)
                     : value->kind == DF_NUMPY_SCALAR ? new_scalar(value->bytes, dtype, 0)
                     : dtype->kind == 'b'             ? PyBool_FromLong(*(char *)value->bytes)
                     : dtype->kind == 'i'             ? PyLong_FromLongLong(*value->bytes)
                     : dtype->kind == 'f'             ? PyFloat_FromDouble(parts[0])
                                                      : PyComplex_FromDoubles(parts[0], parts[1]);
    return Py_DecRef(dtype), object;
}

/* Boxes the program's values into a tuple. Returns that, or the result of `function(form, tuple)`. */
static Object *box_values(Call *call, Object *function) {
    Object *tuple = PyTuple_New(call->call.count);
    for (int k = 0; k < call->call.count; k++) {
        df_value *value = call->call.values + k;
        Object *object = tuple ? value_object(call, value) : 0;
        if (!tuple && value->kind <= DF_READ_ONLY) release(value->owner);
        if (object) PyTuple_SetItem(tuple, k, object);
        else Py_DecRef(tuple), tuple = 0;
    }
    return tuple && function ? PyObject_CallFunction(function, "iN", call->call.form, tuple) : tuple;
}

/* Runs Python's handlers for the signals that have come, and keeps the exception of the first that
   raises. Returns 0 if the call is to stop at once, wherever it is. */
static int handle_signals(Call *call) {
    Object **held = call->interrupt;
    if (!PyErr_CheckSignals()) return call->waited < SAFEPOINT_TICKS;
    if (held[0]) return PyErr_Clear(), 0; /* a second interrupt */
    PyErr_Fetch(held, held + 1, held + 2);
    PyErr_NormalizeException(held, held + 1, held + 2);
    call->call.is_interrupted = 1;
    return call->call.needs_safepoint;
}

static void stop_at_once(Call *call) {
    if (call->call.needs_safepoint)
        Py_DecRef(PyObject_CallMethod(call->interrupt[1], "add_note", "s", DF_HALF_WRITTEN)), PyErr_Clear();
    __atomic_store_n(&call->call.failure, DF_HOST_FAILED, __ATOMIC_RELAXED);
}

/* Shows the exception of a call to Python to the program's `host_failed`, and leaves it raised. */
static void note_host_failure(Call *call) {
    Object *error[3];
    PyErr_Fetch(error, error + 1, error + 2);
    PyErr_NormalizeException(error, error + 1, error + 2);
    Py_DecRef(PyObject_CallFunction(call->program->host_failed, "(O)", error[1]));
    PyErr_Restore(error[0], error[1], error[2]);
}

/* Runs a Python callback for the program, with the GIL held. */
static int call_host(df_call *inner) {
    Call *call = (Call *)inner;
    df_end_loan(inner);
    PyEval_RestoreThread(call->thread);
    if (inner->needs_safepoint && !inner->is_interrupted) handle_signals(call); /* else Python would */
    Object *values = box_values(call, 0);
    Object *result = values ? PyObject_CallObject(at(call->program->hosts, inner->form), values) : 0;
    for (int k = 0; result && k < inner->count; k++) {
        const Array *array = (Array *)at(values, k);
        if (inner->values[k].kind == DF_VARIABLE) __builtin_memcpy(inner->values[k].data, array->data, array->dtype->size);
    }
    Py_DecRef(values), Py_DecRef(result);
    if (!result) note_host_failure(call);
    call->thread = PyEval_SaveThread();
    inner->form = DF_NOTHING; /* those values are consumed */
    return inner->failure = result ? 0 : DF_HOST_FAILED;
}

static void poll_signals(df_call *inner) {
    Call *call = (Call *)inner;
    if (!is_main_thread() || inner->failure == DF_HOST_FAILED) return;
    df_end_loan(inner);
    PyEval_RestoreThread(call->thread);
    if (inner->is_interrupted) call->waited += ticks;
    if (!handle_signals(call)) stop_at_once(call);
    call->thread = PyEval_SaveThread();
    if (!inner->failure) restart_timer(); /* else it stays due, until every thread has stopped */
}

/* Converts what the program left in `call` to its result or its exception. */
static Object *outcome(Call *call) {
    Program *program = call->program;
    df_i64 *shown = call->call.shown;
    if (call->call.failure == DF_OTHER_ARGUMENTS) return new_reference(&_Py_NotImplementedStruct);
    if (call->call.failure && call->call.form != DF_NOTHING) /* a GPU program may fail after its return */
        for (df_value *value = call->call.values; value < call->call.values + call->call.count; value++)
            if (value->kind <= DF_READ_ONLY) release(value->owner);
    if (call->call.failure == DF_HOST_FAILED) return 0;
    if (call->call.failure) /* if it was in a kernel, it came before any exception of the host's */
        return PyErr_Clear(), PyObject_CallFunction(program->fail, "i(LLLLLL)", call->call.failure, shown[0], shown[1], shown[2], shown[3], shown[4], shown[5]);
    if (call->call.form == DF_NOTHING) return new_reference(&_Py_NoneStruct);
    if (call->call.form == DF_ONE_VALUE) return value_object(call, call->call.values);
    if (call->call.form == DF_TUPLE) return box_values(call, 0);
    if (!call->call.is_interrupted) handle_signals(call); /* no signal may cut the write-back short */
    return box_values(call, program->assemble);
}

static Object *execute(Program *program, const OnDevice *device, Object *const *given, const df_i64 *slots, df_value *values) {
    Call call = {{parallel_for, call_host, matmul, program->threads, &block_cache, values, .form = DF_NOTHING}, program, given, device};
    call.call.routines = program->routines, call.call.generators = program->generators;
    if (device) call.call.session = device->session;
    if (is_main_thread()) call.call.due = &ticks, call.call.on_poll = poll_signals;
    call.thread = PyEval_SaveThread();
    program->enter(&call.call, slots);
    df_end_loan(&call.call);
    PyEval_RestoreThread(call.thread);
    Object *result = outcome(&call);
    if (!call.call.is_interrupted) return result;
    Py_DecRef(result);
    PyErr_Restore(call.interrupt[0], call.interrupt[1], call.interrupt[2]);
    return 0;
}

/* Runs the program. Returns NotImplemented instead if the arguments do not meet the guards. */
static inline Object *run(Object *self, Object *const *given, df_i64 count, const OnDevice *device) {
    Program *program = PyLong_AsVoidPtr(at(self, 0));
    if (count != program->count) return new_reference(&_Py_NotImplementedStruct);
    df_i64 slots[program->slots + 1], *next = slots;
    Span spans[count + 1];
    for (int k = 0; k < count; k++) {
        Parameter *wanted = program->parameters + k;
        int is_array = wanted->kind <= DF_READ_ONLY;
        Array *array = given[k]->type == ARRAY_TYPE ? (Array *)given[k] : device ? device->layouts[k] : 0;
        int fits = is_array ? array && unbox_array(array, wanted, next, spans + k) : unbox_scalar(given[k], wanted, next);
        if (!fits) return new_reference(&_Py_NotImplementedStruct);
        next += is_array ? 1 + 2 * wanted->rank : 2;
    }
    for (Pair *pair = program->disjoint; pair < program->disjoint + program->pairs; pair++)
        if (spans[pair->first].low < spans[pair->second].high && spans[pair->second].low < spans[pair->first].high)
            return new_reference(&_Py_NotImplementedStruct);

    df_value few[FEW_VALUES], *values = program->values > FEW_VALUES ? malloc(program->values * sizeof *few) : few;
    Object *result = values ? execute(program, device, given, slots, values) : PyErr_NoMemory();
    if (values != few) free(values);
    return result;
}

static Object *run_on_cpu(Object *self, Object *const *given, df_i64 count) { return run(self, given, count, 0); }

static Object *box_operands(df_call *call) { return box_values((Call *)call, 0); }

const Entry df_entry = {run, box_operands};

/* Makes the Python function for a program.
   `self` is a tuple: the address of a Program, then whatever must live as long. */
Object *df_function(Object *self) {
    static Method method = {"run", run_on_cpu, METH_FASTCALL};
    return PyCFunction_NewEx(&method, self, 0);
}

int dlclose(void *);
static void unload(Object *capsule) { dlclose(PyCapsule_GetPointer(capsule, 0)); }

/* Returns a capsule whose destructor unloads a library. No finaliser can call the library after that. */
Object *df_keeper(void *library) { return PyCapsule_New(library, 0, unload); }

/* Names the first declaration of python.h that does not fit this Python and NumPy, or returns null.
   entry.py makes the samples. No pointer is followed until the fields around it have been checked. */
const char *df_abi_mismatch(Object *numpy_table, Object *samples, Object *list, Ufunc *product, char *data, int loops) {
    numpy = PyCapsule_GetPointer(numpy_table, 0);
    if (abi_version() != NUMPY_2_ABI) return "the version of NumPy's ABI";
    Array *array = (Array *)PyTuple_GetItem(samples, 0); /* float32[3, 5], transposed */
    Object *base = PyTuple_GetItem(samples, 1), *real = PyTuple_GetItem(samples, 3);
    Object *scalar = PyTuple_GetItem(samples, 4), *pair = PyTuple_GetItem(samples, 5);
    Dtype *dtype = (Dtype *)PyTuple_GetItem(samples, 2);
    if (length_of(samples) != PyObject_Size(samples) || at(samples, 1) != base) return "the layout of a tuple";
    if (length_of(list) != PyObject_Size(list) || ((List *)list)->items[1] != PyList_GetItem(list, 1))
        return "the layout of a list";
    if (real->type != &PyFloat_Type || *(double *)(real + 1) != 1.5 || *(float *)(scalar + 1) != 2.5f ||
        ((double *)(pair + 1))[1] != 3.5)
        return "the layout of a scalar";
    if (dtype->kind != 'f' || dtype->order != '=' || dtype->size != 4) return "the layout of a dtype";
    if (array->head.type != ARRAY_TYPE || array->data != data || array->rank != 2 || array->base != base ||
        array->dtype != dtype || (~array->flags & (ALIGNED | WRITEABLE)) || array->shape[0] != 5 || array->strides[1] != 20)
        return "the layout of an array";
    if (product->in != 2 || product->out != 1 || product->count != loops || __builtin_strcmp(product->name, "matmul"))
        return "the layout of a ufunc";
    return 0;
}

/* Initialises the runtime, after df_abi_mismatch.
   Matrix products go through NumPy's own loops, and so through whichever BLAS it has. */
void df_start(Ufunc *product, pthread_t python_main) {
    main_thread = python_main;
    for (int k = 0; k < product->count; k++)
        if (product->types[3 * k] < TYPES) matmul[(int)product->types[3 * k]] = product->loops[k];
}
