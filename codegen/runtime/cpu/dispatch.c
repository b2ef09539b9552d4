/* The fast path for a warm call of a decorated function, with no Python code on the way. It checks the
   settings, the structure of the arguments and the guards on globals by identity, and falls back to
   Python for anything else. entry.py and cache/global_guards.py make the tuples that these index. */
enum { VARIABLE, OVERRIDES, ENVIRONMENT, RAW_SETTINGS, ERROR_STATE, PASSIVE, ACTIVE, ROUTES, UNROUTED, OTHERWISE }; /* a dispatcher */
enum { RUN, LEAVES, POSITIONAL, ROWS, CAPTURED, WATCHES };    /* a route */
enum { NAME, PATTERN, DEFAULT };                              /* a row, for one parameter */
enum { GETTERS, VALUES, FUNCTIONS, TABLES, ARRAYS, UNCHANGED }; /* watches */
enum { METH_KEYWORDS = 2 };

#ifdef __APPLE__ /* where a shared library cannot link to `environ` */
char ***_NSGetEnviron(void);
#define environ (*_NSGetEnviron())
#else
extern char **environ;
#endif
extern Object *PyExc_ValueError;
Object *PyObject_Vectorcall(Object *, Object *const *, __SIZE_TYPE__, Object *);
Object *PyObject_GetIter(Object *), *PyIter_Next(Object *), *PySequence_GetItem(Object *, df_i64);
Object *PyFunction_GetCode(Object *), *PyFunction_GetDefaults(Object *), *PyFunction_GetKwDefaults(Object *);
Object *PyErr_Occurred(void);
int PyContextVar_Get(Object *, Object *, Object **), PyObject_RichCompareBool(Object *, Object *, int);
int PyErr_ExceptionMatches(Object *);
char *PyBytes_AsString(Object *);

/* A borrowed item of a list, or null past its end. Python code may replace the items of these lists,
   but never shortens them. Without a GIL that can happen meanwhile, so the list is asked. */
static Object *item(Object *list, df_i64 k) {
    if (k >= length_of(list)) return 0;
    if (!DF_FREE_THREADED) return ((List *)list)->items[k];
    Object *found = PySequence_GetItem(list, k);
    Py_DecRef(found);
    return found;
}

static int is_watched(const char *entry) {
    static const char *const prefixes[] = {DF_WATCHED_PREFIXES};
#pragma GCC unroll 8
    for (int k = 0; k < sizeof prefixes / sizeof *prefixes; k++) {
        const char *prefix = prefixes[k]; /* two letters rule out most, with no call */
        if (entry[0] == prefix[0] && entry[1] == prefix[1] && !__builtin_strncmp(entry, prefix, __builtin_strlen(prefix)))
            return 1;
    }
    return 0;
}

/* Whether the watched variables are as in `expected`: each NAME=value in order, ended by a zero. */
static int has_environment(const char *expected) {
    for (char **entry = environ; entry && *entry; entry++) {
        if (!is_watched(*entry)) continue;
        if (__builtin_strcmp(*entry, expected)) return 0;
        expected += __builtin_strlen(expected) + 1;
    }
    return !*expected;
}

static int has_settings(Object *self) {
    Object *overrides;
    if (PyContextVar_Get(at(self, VARIABLE), 0, &overrides)) return 0;
    int are_equal = PyObject_RichCompareBool(overrides, at(self, OVERRIDES), 2 /* == */) > 0;
    Py_DecRef(overrides);
    if (!are_equal) return 0;
    if (!DF_FREE_THREADED) return has_environment(PyBytes_AsString(at(self, ENVIRONMENT)));
    /* Only the GIL keeps os.putenv from changing `environ` during the scan, so Python reads it. */
    Object *now = PyObject_Vectorcall(at(self, RAW_SETTINGS), 0, 0, 0);
    are_equal = now && PyObject_RichCompareBool(at(now, 1), at(self, ENVIRONMENT), 2 /* == */) > 0;
    Py_DecRef(now);
    return are_equal;
}

/* Whether `value` is `list[k]`. It steals the reference to `value`, which is null after an error. */
static int is_item(Object *value, Object *list, df_i64 k) {
    int is_same = value && value == item(list, k);
    return Py_DecRef(value), is_same;
}

/* Whether NumPy is to do no more than warn of floating-point errors. See float_errors.py. */
static int ignores_float_errors(Object *self) {
    Object *state;
    if (PyContextVar_Get(at(self, ERROR_STATE), 0, &state)) return 0;
    if (is_item(state, at(self, PASSIVE), 0)) return 1;
    Object *modes = PyObject_Vectorcall(at(self, ACTIVE), 0, 0, 0);
    return Py_DecRef(modes), modes == &_Py_NoneStruct;
}

static int has_definition(Object *function, Object *parts) {
    return PyFunction_GetCode(function) == item(parts, 0) &&
           (PyFunction_GetDefaults(function) ?: &_Py_NoneStruct) == item(parts, 1) &&
           (PyFunction_GetKwDefaults(function) ?: &_Py_NoneStruct) == item(parts, 2);
}

static int has_items(Object *view, Object *items) {
    Object *iterator = PyObject_GetIter(view), *more;
    if (!iterator) return 0;
    df_i64 count = length_of(items), k = 0;
    while (k < count && is_item(PyIter_Next(iterator), items, k)) k++;
    int is_same = k == count && !(more = PyIter_Next(iterator));
    if (k == count) Py_DecRef(more);
    return Py_DecRef(iterator), is_same;
}

static int has_layout(Object *object, Object *layout) {
    Array *array = (Array *)object;
    if (array->rank != length_of(at(layout, 0)) || (Object *)array->dtype != at(layout, 2)) return 0;
    for (int k = 0; k < array->rank; k++)
        if (array->shape[k] != PyLong_AsLongLong(at(at(layout, 0), k)) ||
            array->strides[k] != PyLong_AsLongLong(at(at(layout, 1), k)))
            return 0;
    return 1;
}

static int all_pairs(int (*test)(Object *, Object *), Object *pairs) {
    for (df_i64 k = length_of(pairs); k--;) {
        Object *pair = item(pairs, k);
        if (!test(at(pair, 0), at(pair, 1))) return 0;
    }
    return 1;
}

static int are_identical(Object *watches) {
    Object *getters = at(watches, GETTERS), *values = at(watches, VALUES);
    for (df_i64 k = length_of(getters); k--;)
        if (!is_item(PyObject_Vectorcall(item(getters, k), 0, 0, 0), values, k)) return 0;
    return all_pairs(has_definition, at(watches, FUNCTIONS)) && all_pairs(has_items, at(watches, TABLES)) &&
           all_pairs(has_layout, at(watches, ARRAYS));
}

/* Whether the globals that a version depends on are unchanged. Negative after an error. */
static int is_current(Object *watches) {
    if (are_identical(watches)) return 1;
    if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_ValueError)) return -1;
    PyErr_Clear();
    Object *answer = PyObject_Vectorcall(at(watches, UNCHANGED), 0, 0, 0);
    if (!answer) return -1;
    int is_true = PyLong_AsLongLong(answer);
    return Py_DecRef(answer), is_true;
}

/* Flattens a pytree into `leaves`. Returns their end, or null if it has another structure. */
static Object **unpack(Object *value, Object *pattern, Object **leaves) {
    if (pattern == &_Py_NoneStruct) return *leaves = value, leaves + 1;
    if (length_of(pattern) == 1) return value == at(pattern, 0) ? leaves : 0;
    Object *items = at(pattern, 1);
    df_i64 count = length_of(items);
    if (value->type != at(pattern, 0) || length_of(value) != count) return 0;
    for (df_i64 k = 0; leaves && k < count; k++) leaves = unpack(at(value, k), at(items, k), leaves);
    return leaves;
}

/* Binds a call's arguments to a route's parameters, and flattens them. Returns 0 if they do not fit. */
static int bind(Object *route, Object *const *given, df_i64 count, Object *names, Object **leaves) {
    Object *rows = at(route, ROWS), *captured = at(route, CAPTURED);
    df_i64 named = names ? length_of(names) : 0, used = 0;
    if (count > PyLong_AsLongLong(at(route, POSITIONAL))) return 0;
    for (df_i64 k = 0, all = length_of(rows); k < all; k++) {
        Object *row = at(rows, k), *value = k < count ? given[k] : 0;
        for (df_i64 j = 0; !value && j < named; j++)
            if (at(names, j) == at(row, NAME)) value = given[count + j], used++;
        if (!value && length_of(row) > DEFAULT) value = at(row, DEFAULT);
        if (!value || !(leaves = unpack(value, at(row, PATTERN), leaves))) return 0;
    }
    for (df_i64 k = length_of(captured); k--;) leaves[k] = at(captured, k);
    return used == named;
}

static Object *dispatch(Object *self, Object *const *given, df_i64 count, Object *names) {
    Object *routes = at(self, ROUTES);
    int is_usual = has_settings(self) && ignores_float_errors(self);
    df_i64 usable = is_usual ? length_of(routes) : 0;
    for (df_i64 k = 0; k < usable; k++) {
        Object *route = at(routes, k);
        df_i64 size = PyLong_AsLongLong(at(route, LEAVES));
        Object *leaves[size + 1];
        int fits = bind(route, given, count, names, leaves) ? is_current(at(route, WATCHES)) : 0;
        if (!fits) continue;
        Object *result = fits < 0 ? 0 : PyObject_Vectorcall(at(route, RUN), leaves, size, 0);
        if (result != &_Py_NotImplementedStruct) return result;
        Py_DecRef(result);
    }
    return PyErr_Occurred() ? 0 : PyObject_Vectorcall(at(self, is_usual ? UNROUTED : OTHERWISE), given, count, names);
}

Object *df_dispatcher(Object *self) {
    static Method method = {"dispatch", dispatch, METH_FASTCALL | METH_KEYWORDS};
    return PyCFunction_NewEx(&method, self, 0);
}
