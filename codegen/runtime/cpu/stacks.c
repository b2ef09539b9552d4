/* What the routines share: NumPy's functions for each dtype, and walks over stacks of arrays. */
#include <errno.h>

int PyGILState_Ensure(void);
void PyGILState_Release(int), *PyErr_Occurred(void);

enum { TYPES = 24 };
enum { DTYPE_OF_NUMBER = 45, FUNCTIONS_OF_DTYPE = 365 }; /* slots of NumPy 2's C API */
enum { THREADING_WORK = 60000 }; /* additions: fewer are done before a second thread has woken */

/* The start of NumPy's public `PyArray_ArrFuncs`. */
typedef struct {
    void *casts[21], *others[12];
    int (*sort[3])(void *line, df_i64 count, void *);
    int (*argsort[3])(void *line, df_i64 *order, df_i64 count, void *);
} Functions;

static struct { const Functions *functions; df_i64 size; char kind; } dtypes[TYPES];

/* Looks up the dtypes, in the table of NumPy's C API. */
void df_find_dtypes(Object *numpy_table) {
    void **numpy = PyCapsule_GetPointer(numpy_table, 0);
    for (int type = 0; type < TYPES; type++) {
        Dtype *dtype = ((Dtype * (*)(int)) numpy[DTYPE_OF_NUMBER])(type);
        dtypes[type].functions = ((Functions * (*)(Dtype *)) numpy[FUNCTIONS_OF_DTYPE])(dtype);
        dtypes[type].size = dtype->size, dtypes[type].kind = dtype->kind;
        Py_DecRef(dtype);
    }
}

static df_i64 product(const df_i64 *extents, int count) {
    df_i64 total = 1;
    for (int k = 0; k < count; k++) total *= extents[k];
    return total;
}

/* The offset of the element at a row-major position. */
static df_i64 offset_at(df_i64 position, int rank, const df_i64 *shape, const df_i64 *strides) {
    df_i64 offset = 0;
    for (int k = rank - 1; k > 0; position /= shape[k--]) offset += position % shape[k] * strides[k];
    return rank ? offset + position * strides[0] : 0;
}

#define COPY_EACH(size) \
    for (df_i64 k = 0; k < count; k++) __builtin_memcpy(to + k * to_step, from + k * from_step, size)

static void copy_line(char *to, df_i64 to_step, const char *from, df_i64 from_step, df_i64 count, df_i64 size) {
    if (to_step == size && from_step == size) __builtin_memcpy(to, from, count * size);
    else if (size == 8) COPY_EACH(8);
    else if (size == 4) COPY_EACH(4);
    else if (size == 16) COPY_EACH(16);
    else COPY_EACH(size);
}

static void fail(df_call *call, int failure, df_i64 shown) {
    int none = 0;
    if (__atomic_compare_exchange_n(&call->failure, &none, failure, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED))
        call->shown[0] = shown;
}

/* Runs a task over the items of a stack, on threads if it has that many additions to do. */
static void for_items(df_call *call, df_task *task, const void *captured, df_i64 items, double work) {
    if (items > 1 && work >= THREADING_WORK) call->parallel_for(call, task, captured, items);
    else if (items) task(call, captured, 0, items);
}
