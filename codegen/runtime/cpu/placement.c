/* Has NumPy allocate the result of a routine in the array that is to receive it, which saves a copy.

   Many routines have no `out`. While one runs, an allocator of ours lends it the receiving array for
   any request of just that size. The caller still assigns the result to that array, and NumPy skips an
   assignment of memory to itself. So the result is right even if a temporary took the place instead. */
enum { LEAST_PLACED = 1 << 18, C_CONTIGUOUS = 1, F_CONTIGUOUS = 2 };
#define set_handler NUMPY(304, Object *, Object *)
#define current_handler NUMPY(305, Object *, void)
#define HANDLER_NAME "mem_handler"

/* NumPy's PyDataMem_Handler, in version 1. */
typedef struct {
    char name[127];
    unsigned char version;
    void *context;
    void *(*allocate)(void *context, __SIZE_TYPE__ bytes);
    void *(*allocate_zeros)(void *context, __SIZE_TYPE__ count, __SIZE_TYPE__ size);
    void *(*resize)(void *context, void *memory, __SIZE_TYPE__ bytes);
    void (*release)(void *context, void *memory, __SIZE_TYPE__ bytes);
} Handler;

/* Each array keeps its handler alive, and so `target`: a traceback may hold one after the call. */
typedef struct {
    Handler handler;
    const Handler *usual; /* serves all other requests */
    Object *usual_capsule;
    Array *target;
    __SIZE_TYPE__ bytes;
    atomic_flag is_lent;
} Placement;

static int lends(Placement *placement, __SIZE_TYPE__ bytes) {
    return bytes == placement->bytes && !atomic_flag_test_and_set(&placement->is_lent);
}

static void *placed_allocate(void *context, __SIZE_TYPE__ bytes) {
    Placement *placement = context;
    if (lends(placement, bytes)) return placement->target->data;
    return placement->usual->allocate(placement->usual->context, bytes);
}

static void *placed_allocate_zeros(void *context, __SIZE_TYPE__ count, __SIZE_TYPE__ size) {
    Placement *placement = context;
    if (lends(placement, count * size)) return __builtin_memset(placement->target->data, 0, placement->bytes);
    return placement->usual->allocate_zeros(placement->usual->context, count, size);
}

static void placed_release(void *context, void *memory, __SIZE_TYPE__ bytes) {
    Placement *placement = context;
    if (memory == placement->target->data) atomic_flag_clear(&placement->is_lent);
    else placement->usual->release(placement->usual->context, memory, bytes);
}

static void *placed_resize(void *context, void *memory, __SIZE_TYPE__ bytes) {
    Placement *placement = context;
    const Handler *usual = placement->usual;
    if (memory != placement->target->data) return usual->resize(usual->context, memory, bytes);
    void *moved = usual->allocate(usual->context, bytes);
    if (!moved) return 0;
    __builtin_memcpy(moved, memory, bytes < placement->bytes ? bytes : placement->bytes);
    atomic_flag_clear(&placement->is_lent);
    return moved;
}

static void delete_placement(Placement *placement) {
    Py_DecRef(placement->usual_capsule), Py_DecRef(placement->target), free(placement);
}

static void delete_handler(Object *capsule) { delete_placement(PyCapsule_GetPointer(capsule, HANDLER_NAME)); }

/* Returns the capsule of a handler that lends `target`, or null with an exception. */
static Object *handler_that_lends(Array *target, df_i64 bytes) {
    Object *usual = current_handler();
    if (!usual) return 0;
    Placement *placement = malloc(sizeof *placement);
    if (!placement) return Py_DecRef(usual), PyErr_NoMemory();
    *placement = (Placement){
        {"dataflow", 1, placement, placed_allocate, placed_allocate_zeros, placed_resize, placed_release},
        PyCapsule_GetPointer(usual, HANDLER_NAME), usual, (Array *)new_reference(target), bytes, ATOMIC_FLAG_INIT};
    Object *capsule = PyCapsule_New(placement, HANDLER_NAME, delete_handler);
    if (!capsule) delete_placement(placement);
    return capsule;
}

/* The size of an array that is worth lending, else 0. It must be the program's own: a routine that
   fails is not to leave its scratch work in an argument. */
static df_i64 bytes_to_lend(const Array *array) {
    if (array->head.type != ARRAY_TYPE || !(array->flags & (C_CONTIGUOUS | F_CONTIGUOUS))) return 0;
    if (!array->base || array->base->type != &PyCapsule_Type) return 0;
    df_i64 bytes = array->dtype->size;
    for (int k = 0; k < array->rank; k++) bytes *= array->shape[k];
    return bytes < LEAST_PLACED ? 0 : bytes;
}

static Object *call_with_placement(Object *function, Object *values) {
    Array *target = (Array *)at(values, length_of(values) - 1);
    const df_i64 bytes = bytes_to_lend(target);
    if (!bytes) return PyObject_CallObject(function, values);
    Object *handler = handler_that_lends(target, bytes), *previous = handler ? set_handler(handler) : 0;
    Py_DecRef(handler);
    if (!previous) return 0;
    Object *result = PyObject_CallObject(function, values), *error[3];
    PyErr_Fetch(error, error + 1, error + 2);
    Py_DecRef(set_handler(previous)), Py_DecRef(previous);
    PyErr_Restore(error[0], error[1], error[2]);
    return result;
}

/* Wraps the callback of a pure routine that assigns its one result to its last argument. */
Object *df_with_placement(Object *function) {
    static Method method = {"routine", call_with_placement, METH_VARARGS};
    return PyCFunction_NewEx(&method, function, 0);
}
