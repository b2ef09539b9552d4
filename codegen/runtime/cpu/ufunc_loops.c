/* Runs the inner loops of NumPy's generalised ufuncs, which hold its FFTs and its calls to LAPACK.
   The items of a stack go to threads, and each gets the same bits as in NumPy. */
#include <fenv.h>

enum { MOST_CORE_AXES = 2, MOST_LETTERS = 3, STAGED_BYTES = 1 << 17 };
enum { LARGEST_SERIAL_ITEM = 3 * 96 * 96 }; /* elements: LAPACK has its own threads for more */

static Object *ufuncs;
void df_find_ufuncs(Object *tuple) { ufuncs = new_reference(tuple); }

typedef struct {
    const df_loop_call *given;
    df_gufunc *loop;
    void *data;
    int count, rank;                            /* of the operands, and of the stack */
    int core_ranks[DF_MOST_OPERANDS];
    df_i64 extents[1 + MOST_LETTERS];           /* as the loop takes them, after the count of items */
    df_i64 shape[DF_RANK], strides[DF_MOST_OPERANDS][DF_RANK]; /* of the stack, the densest axis last */
    df_i64 staged[DF_MOST_OPERANDS];            /* the bytes of an item that is converted, else 0 */
} Plan;

static const df_i64 *core_shape(const Plan *plan, int k) {
    return plan->given->operands[k].shape + plan->given->operands[k].rank - plan->core_ranks[k];
}

static const df_i64 *core_strides(const Plan *plan, int k) {
    return plan->given->operands[k].strides + plan->given->operands[k].rank - plan->core_ranks[k];
}

static void plan_cores(Plan *plan) {
    char letters[MOST_LETTERS + 1] = {0};
    int known = 0;
    plan->count = 0;
    for (const char *core = plan->given->core; *core; core++, plan->count++) {
        plan->core_ranks[plan->count] = __builtin_strchr(core, ',') - core;
        for (const df_i64 *extent = core_shape(plan, plan->count); *core != ','; core++, extent++)
            if (!__builtin_strchr(letters, *core)) letters[known++] = *core, plan->extents[known] = *extent;
    }
}

/* The loop goes along one axis of the stack. That is the densest, so neighbours share cache lines. */
static void plan_stack(Plan *plan) {
    const df_operand *operands = plan->given->operands, *out = operands + plan->count - 1;
    const int rank = out->rank - plan->core_ranks[plan->count - 1];
    int densest = rank - 1;
    for (int axis = rank - 2; axis >= 0; axis--)
        if (out->shape[densest] == 1 || (out->shape[axis] > 1 && out->strides[axis] < out->strides[densest]))
            densest = axis;
    plan->rank = rank ? rank : 1, plan->shape[0] = 1;
    for (int k = 0; k < plan->count; k++) plan->strides[k][0] = 0;
    for (int axis = 0; axis < rank; axis++) {
        const int place = axis == densest ? rank - 1 : axis - (axis > densest);
        plan->shape[place] = out->shape[axis];
        for (int k = 0; k < plan->count; k++) {
            const int own = axis - rank + operands[k].rank - plan->core_ranks[k];
            plan->strides[k][place] = own < 0 || operands[k].shape[own] == 1 ? 0 : operands[k].strides[own];
        }
    }
}

static void find_loop(Plan *plan) {
    const Ufunc *ufunc = (Ufunc *)at(ufuncs, plan->given->ufunc);
    for (int loop = 0; loop < ufunc->count; loop++) {
        int k = 0;
        while (k < plan->count && ufunc->types[loop * plan->count + k] == plan->given->types[k]) k++;
        if (k == plan->count) plan->loop = ufunc->loops[loop], plan->data = ufunc->data ? ufunc->data[loop] : 0;
    }
}

#define WIDEN(T) for (df_i64 k = 0; k < count; k++) to[k * parts] = *(const T *)(from + k * step)

/* Converts real numbers of any dtype but float16 to every `parts`-th double. */
static void widen(double *to, int parts, const char *from, df_i64 step, df_i64 count, char kind, df_i64 size) {
    if (kind == 'b') for (df_i64 k = 0; k < count; k++) to[k * parts] = from[k * step] != 0;
    else if (kind == 'f' && size == 8) WIDEN(double);
    else if (kind == 'f') WIDEN(float);
    else if (kind == 'i' && size == 8) WIDEN(df_i64);
    else if (kind == 'i' && size == 4) WIDEN(int);
    else if (kind == 'i' && size == 2) WIDEN(short);
    else if (kind == 'i') WIDEN(signed char);
    else if (size == 8) WIDEN(unsigned long long);
    else if (size == 4) WIDEN(unsigned);
    else if (size == 2) WIDEN(unsigned short);
    else WIDEN(unsigned char);
}

/* A loop of other dtypes than its operands works in double precision. This converts some items of
   operand k: an input into packed memory, and an output from it to single precision. */
static void convert(const Plan *plan, int k, char *first, df_i64 items, double *packed) {
    const int own = plan->given->operands[k].type, rank = plan->core_ranks[k];
    const int is_complex = dtypes[own].kind == 'c', parts = dtypes[plan->given->types[k]].size / 8;
    const df_i64 *shape = core_shape(plan, k), *strides = core_strides(plan, k), size = dtypes[own].size >> is_complex;
    const df_i64 rows = rank == 2 ? shape[0] : 1, length = rank ? shape[rank - 1] : 1;
    const df_i64 step = rank ? strides[rank - 1] : 0;
    for (df_i64 item = 0; item < items; item++, first += plan->strides[k][plan->rank - 1])
        for (df_i64 row = 0; row < rows; row++, packed += length * parts)
            for (int part = 0; part < parts; part++) {
                char *line = first + (rank == 2 ? row * strides[0] : 0) + part * size;
                if (k >= plan->given->inputs)
                    for (df_i64 j = 0; j < length; j++) *(float *)(line + j * step) = packed[j * parts + part];
                else if (part > is_complex)
                    for (df_i64 j = 0; j < length; j++) packed[j * parts + part] = 0;
                else
                    widen(packed + part, parts, line, step, length, is_complex ? 'f' : dtypes[own].kind, size);
            }
}

/* A loop tells of a lack of memory only in a Python thread, so it runs again in one. */
static int lacks_memory(const Plan *plan, char **operands, const df_i64 *extents, const df_i64 *steps) {
    const int gil = PyGILState_Ensure();
    PyErr_Clear();
    void *thread = PyEval_SaveThread();
    plan->loop(operands, extents, steps, plan->data);
    PyEval_RestoreThread(thread);
    const int has_failed = !!PyErr_Occurred();
    return PyErr_Clear(), PyGILState_Release(gil), has_failed;
}

/* Runs the loop once, on items that are neighbours in the stack. */
static void run_loop(df_call *call, const Plan *plan, df_i64 position, df_i64 items, char *const *staging) {
    const df_loop_call *given = plan->given;
    char *firsts[DF_MOST_OPERANDS], *passed[DF_MOST_OPERANDS] = {0}, *again[DF_MOST_OPERANDS];
    df_i64 extents[1 + MOST_LETTERS], steps[DF_MOST_OPERANDS * (1 + MOST_CORE_AXES)], *core = steps + plan->count;
    __builtin_memcpy(extents, plan->extents, sizeof extents);
    extents[0] = items;
    for (int k = 0; k < plan->count; k++) {
        const int rank = plan->core_ranks[k];
        firsts[k] = (char *)given->operands[k].data + offset_at(position, plan->rank, plan->shape, plan->strides[k]);
        passed[k] = plan->staged[k] ? staging[k] : firsts[k];
        steps[k] = plan->staged[k] ? plan->staged[k] : plan->strides[k][plan->rank - 1];
        for (int axis = 0; axis < rank; axis++) {
            const df_i64 packed = dtypes[given->types[k]].size * product(core_shape(plan, k) + axis + 1, rank - axis - 1);
            *core++ = plan->staged[k] ? packed : core_strides(plan, k)[axis];
        }
        if (plan->staged[k] && k < given->inputs) convert(plan, k, firsts[k], items, (double *)staging[k]);
    }
    /* LAPACK's loops report an error by this flag. */
    if (given->failure && fetestexcept(FE_INVALID)) feclearexcept(FE_INVALID);
    errno = 0;
    __builtin_memcpy(again, passed, sizeof passed); /* the loop moves its pointers */
    plan->loop(passed, extents, steps, plan->data);
    if (errno == ENOMEM && lacks_memory(plan, again, extents, steps)) return fail(call, DF_OUT_OF_MEMORY, 0);
    if (given->failure && fetestexcept(FE_INVALID)) return fail(call, given->failure, 0);
    for (int k = given->inputs; k < plan->count; k++)
        if (plan->staged[k]) convert(plan, k, firsts[k], items, (double *)staging[k]);
}

static void run_items(df_call *call, const void *captured, df_i64 begin, df_i64 end) {
    const Plan *plan = captured;
    const df_i64 length = plan->shape[plan->rank - 1];
    df_i64 each = 0, most = end - begin;
    for (int k = 0; k < plan->count; k++) each += (plan->staged[k] + 15) / 16 * 16;
    if (each && most > STAGED_BYTES / each) most = each < STAGED_BYTES ? STAGED_BYTES / each : 1;
    char *memory = each ? malloc(most * each) : 0, *staging[DF_MOST_OPERANDS] = {memory};
    if (each && !memory) return fail(call, DF_OUT_OF_MEMORY, most * each);
    for (int k = 1; k < plan->count && each; k++) staging[k] = staging[k - 1] + most * ((plan->staged[k - 1] + 15) / 16 * 16);
    for (df_i64 items; begin < end && !call->failure; begin += items) {
        items = end - begin < most ? end - begin : most;
        if (items > length - begin % length) items = length - begin % length;
        run_loop(call, plan, begin, items, staging);
    }
    free(memory);
}

static void call_loop(df_call *call, const df_loop_call *given) {
    Plan plan;
    plan.given = given;
    plan_cores(&plan), plan_stack(&plan), find_loop(&plan);
    df_i64 elements = 0;
    for (int k = 0; k < plan.count; k++) {
        const df_i64 own = product(core_shape(&plan, k), plan.core_ranks[k]);
        plan.staged[k] = given->operands[k].type == given->types[k] ? 0 : own * dtypes[given->types[k]].size;
        elements += own;
    }
    const df_i64 items = product(plan.shape, plan.rank);
    const int is_serial = given->has_own_threads && elements > LARGEST_SERIAL_ITEM;
    for_items(call, run_items, &plan, items, is_serial ? 0 : (double)items * elements * given->cost);
}
