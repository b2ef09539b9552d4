/* Reads and calls the objects of CuPy and pyopencl, through their Python attributes.

   A function that returns an int gives 0 on success, and one that returns an object gives a new
   reference. After a failure they give -1 or null, with an exception set. */
extern Object *PyExc_Exception, *PyExc_KeyboardInterrupt, _Py_FalseStruct;
Object *PyObject_GetAttr(Object *, Object *), *PyErr_Occurred(void);
Object *PyObject_Vectorcall(Object *, Object *const *, __SIZE_TYPE__, Object *);
Object *PyObject_VectorcallMethod(Object *, Object *const *, __SIZE_TYPE__, Object *);
Object *PyUnicode_InternFromString(const char *), *PyList_New(df_i64), *PyNumber_Add(Object *, Object *);
Object *PySequence_Tuple(Object *), *PySequence_GetItem(Object *, df_i64), *PyDict_Copy(Object *);
int PyObject_SetAttr(Object *, Object *, Object *), PyList_Append(Object *, Object *), PyObject_IsTrue(Object *);
int PyErr_ExceptionMatches(Object *), PyContextVar_Get(Object *, Object *, Object **);
int PyDict_SetItem(Object *, Object *, Object *);
void PyErr_SetObject(void *, Object *), *PyThreadState_Get(void);
char *PyBytes_AsString(Object *);

#define NONE (&_Py_NoneStruct)

/* The attributes on the usual path, whose names are made once. */
#define NAMES(X)                                                                                      \
    X(__dict__) X(__new__) X(allocator) X(array_type) X(base_data) X(blank_array) X(cuda) X(data)     \
    X(device_id) X(dtype) X(event_type) X(events) X(from_int_ptr) X(get) X(get_current_stream)        \
    X(getDevice) X(int_ptr) X(is_capturing) X(key) X(nbytes) X(offset) X(ptr) X(queue) X(remove)      \
    X(runtime) X(setDevice) X(shape) X(size) X(strides)
#define DECLARE(word) Object *word;
#define INTERN(word) name.word = PyUnicode_InternFromString(#word);
static struct { NAMES(DECLARE) } name;

static void intern_names(void) { NAMES(INTERN) }

/* `METHOD(name.x, object, a, b)` is `object.x(a, b)`. */
#define METHOD(method, ...) \
    PyObject_VectorcallMethod(method, (Object *[]){__VA_ARGS__}, sizeof((Object *[]){__VA_ARGS__}) / sizeof(Object *), 0)

/* These two steal the reference to `result`, which is null after an error. */
static int discard(Object *result) { return Py_DecRef(result), result ? 0 : -1; }

static df_i64 as_integer(Object *result) {
    const df_i64 value = result ? PyLong_AsLongLong(result) : -1;
    return Py_DecRef(result), value;
}

/* For an attribute that is never negative. */
static df_i64 integer_attribute(Object *object, Object *attribute) { return as_integer(PyObject_GetAttr(object, attribute)); }

/* Reads a tuple of integers, as far as DF_RANK of them. Returns its length. */
static int read_integers(Object *object, Object *attribute, df_i64 *integers) {
    Object *found = PyObject_GetAttr(object, attribute), *tuple = found ? PySequence_Tuple(found) : 0;
    int count = tuple ? length_of(tuple) : -1;
    for (int k = 0; k < count && k < DF_RANK; k++)
        if ((integers[k] = PyLong_AsLongLong(at(tuple, k))) == -1 && PyErr_Occurred()) count = -1;
    return Py_DecRef(found), Py_DecRef(tuple), count;
}

/* An exception that is set aside, so that Python can be called meanwhile. */
typedef struct { Object *type, *value, *traceback; } Raised;

static Raised set_aside(void) {
    Raised raised;
    PyErr_Fetch(&raised.type, &raised.value, &raised.traceback);
    if (raised.type) PyErr_NormalizeException(&raised.type, &raised.value, &raised.traceback);
    return raised;
}

/* Raises it again, if there was one, in the place of any later exception. */
static void raise_again(Raised raised) {
    if (raised.type) PyErr_Restore(raised.type, raised.value, raised.traceback);
}
