/* Declares the little that the runtime needs of Python's and NumPy's binary interfaces, so that no
   development headers need be installed. df_abi_mismatch in entry.c checks these declarations. */
typedef struct { char head[DF_OBJECT_HEAD - sizeof(void *)]; void *type; } Object;
typedef struct { Object head; void *scalar; char kind, code, order, unused; int number; df_i64 flags, size; } Dtype;
typedef struct { Object head; char *data; int rank; df_i64 *shape, *strides; Object *base; Dtype *dtype; int flags; } Array;
typedef struct { Object head; int in, out, all, identity; df_gufunc **loops; void **data; int count, unused; char *name, *types; } Ufunc;
typedef struct { Object head; df_i64 length; Object **items; } List; /* a tuple has its length there too */
typedef struct { const char *name; void *function; int flags; const char *doc; } Method;
enum { ALIGNED = 0x100, WRITEABLE = 0x400, METH_VARARGS = 1, METH_FASTCALL = 0x80 };

extern Object _Py_NoneStruct, _Py_NotImplementedStruct, PyFloat_Type, PyLong_Type, PyComplex_Type, PyCapsule_Type;
void Py_IncRef(void *), Py_DecRef(void *), *PyEval_SaveThread(void), PyEval_RestoreThread(void *);
Object *PyCFunction_NewEx(void *, Object *, Object *), *PyObject_CallObject(Object *, Object *);
Object *PyCapsule_New(void *, const char *, void (*)(Object *)), *PyTuple_New(df_i64);
Object *PyLong_FromLongLong(df_i64), *PyFloat_FromDouble(double), *PyBool_FromLong(long), *PyErr_NoMemory(void);
Object *PyComplex_FromDoubles(double, double), *PyObject_CallFunction(Object *, const char *, ...);
void *PyCapsule_GetPointer(Object *, const char *), *PyLong_AsVoidPtr(Object *), *malloc(__SIZE_TYPE__);
int PyTuple_SetItem(Object *, df_i64, Object *), PyType_IsSubtype(void *, void *), PyErr_CheckSignals(void);
void PyErr_Fetch(Object **, Object **, Object **), PyErr_Restore(Object *, Object *, Object *);
void PyErr_NormalizeException(Object **, Object **, Object **), PyErr_Clear(void);
Object *PyObject_CallMethod(Object *, const char *, const char *, ...);
df_i64 PyLong_AsLongLongAndOverflow(Object *, int *), PyLong_AsLongLong(Object *), PyObject_Size(Object *);
Object *PyTuple_GetItem(Object *, df_i64), *PyList_GetItem(Object *, df_i64);

static Object *at(Object *tuple, df_i64 k) { return ((Object **)((char *)tuple + DF_TUPLE_HEAD))[k]; }

static df_i64 length_of(Object *sequence) { return ((List *)sequence)->length; }

static Object *new_reference(void *object) { return Py_IncRef(object), object; }

static Object *tuple_of(const df_i64 *integers, int count) {
    Object *tuple = PyTuple_New(count);
    for (int k = 0; k < count && tuple; k++) {
        Object *item = PyLong_FromLongLong(integers[k]);
        if (item) PyTuple_SetItem(tuple, k, item);
        else Py_DecRef(tuple), tuple = 0;
    }
    return tuple;
}

/* Whether a value has an array's dtype and shape, and its strides wherever those matter. */
static int has_layout_of(const df_value *value, const Dtype *dtype, const Array *array) {
    if (array->rank != value->rank) return 0;
    int is_empty = 0, steps_alike = 1;
    for (int k = 0; k < value->rank; k++) {
        if (array->shape[k] != value->shape[k]) return 0;
        is_empty |= !value->shape[k];
        steps_alike &= value->shape[k] == 1 || array->strides[k] == value->strides[k];
    }
    return (is_empty || steps_alike) && array->dtype->kind == dtype->kind && array->dtype->size == dtype->size;
}
