/* The fast path for a warm call of a decorated function, with no Python code on the way. It checks the
   settings, the structure of the arguments and the guards on globals by identity, and falls back to
   Python for anything else. routes.py, calling/kinds.py and cache/global_guards.py make the tuples
   that these index. */
enum { VARIABLE, OVERRIDES, ENVIRONMENT, RAW_SETTINGS, ERROR_STATE, PASSIVE, ACTIVE, /* a dispatcher */
       ROUTES, REFUSED, FALLBACK, UNROUTED, OTHERWISE };
enum { RUN, LEAVES, POSITIONAL, ROWS, CAPTURED, WATCHES, LENDS }; /* a route */
enum { NAME, PATTERN, DEFAULT };                              /* a row, for one parameter */
enum { GETTERS, VALUES, FUNCTIONS, TABLES, ARRAYS, UNCHANGED }; /* watches */
enum { KEYWORDS, GUARDS };                                    /* a kind of call */
enum { METH_KEYWORDS = 2 };

#ifdef __APPLE__ /* where a shared library cannot link to `environ` */
char ***_NSGetEnviron(void);
#define environ (*_NSGetEnviron())
#else
extern char **environ;
#endif
extern Object *PyExc_ValueError;
Object *PyObject_GetIter(Object *), *PyIter_Next(Object *), *PySequence_GetItem(Object *, df_i64);
Object *PyFunction_GetCode(Object *), *PyFunction_GetDefaults(Object *), *PyFunction_GetKwDefaults(Object *);
Object *PyErr_Occurred(void), *PyList_New(df_i64);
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

/* Binds a call's arguments to a route's parameters, and flattens them. Returns 0 if they do not fit. */
static int bind(Object *route, Object *const *given, df_i64 count, Object *names, Flat *flat) {
    Object *rows = at(route, ROWS), *captured = at(route, CAPTURED);
    df_i64 named = names ? length_of(names) : 0, used = 0;
    if (count > PyLong_AsLongLong(at(route, POSITIONAL))) return 0;
    for (df_i64 k = 0, all = length_of(rows); k < all; k++) {
        Object *row = at(rows, k), *value = k < count ? given[k] : 0;
        for (df_i64 j = 0; !value && j < named; j++)
            if (at(names, j) == at(row, NAME)) value = given[count + j], used++;
        if (!value && length_of(row) > DEFAULT) value = at(row, DEFAULT);
        if (!value || !unpack(value, at(row, PATTERN), flat)) return 0;
    }
    for (df_i64 k = 0; k < length_of(captured); k++) *flat->next++ = new_reference(at(captured, k));
    return used == named;
}

/* Calls the code at the end of a route. Returns NotImplemented if the call does not fit. */
static Object *follow(Object *route, Object *const *given, df_i64 count, Object *names) {
    Object *passed[PyLong_AsLongLong(at(route, LEAVES)) + 1];
    Flat flat = {passed};
    if (at(route, LENDS) == &_Py_TrueStruct) {
        *flat.next++ = flat.objects = PyList_New(0), flat.stores = PyList_New(0);
        if (!flat.objects || !flat.stores) return Py_DecRef(flat.objects), Py_DecRef(flat.stores), (Object *)0;
    }
    int fits = bind(route, given, count, names, &flat) ? is_current(at(route, WATCHES)) : -!!PyErr_Occurred();
    Object *result = fits > 0 ? PyObject_Vectorcall(at(route, RUN), passed, flat.next - passed, 0)
                     : fits   ? 0
                              : new_reference(&_Py_NotImplementedStruct);
    while (flat.next > passed) Py_DecRef(*--flat.next);
    return Py_DecRef(flat.stores), result;
}

static int meets(Object *value, Object *guard) {
    if (value->type != at(guard, 0)) return 0;
    if (length_of(guard) == 1) return 1;
    Object *detail = PyObject_Vectorcall(at(guard, 1), &value, 1, 0);
    int is_equal = detail && PyObject_RichCompareBool(detail, at(guard, 2), 2 /* == */) > 0;
    return Py_DecRef(detail), is_equal;
}

static int is_of_kind(Object *kind, Object *const *given, df_i64 count, Object *names) {
    Object *keywords = at(kind, KEYWORDS), *guards = at(kind, GUARDS);
    df_i64 named = names ? length_of(names) : 0;
    if (length_of(keywords) != named || length_of(guards) != count + named) return 0;
    for (df_i64 k = 0; k < named; k++)
        if (at(names, k) != at(keywords, k)) return 0;
    for (df_i64 k = 0; k < count + named; k++)
        if (!meets(given[k], at(guards, k))) return 0;
    return 1;
}

/* Returns a new reference to the function for a call that no route has served. */
static Object *callee_without_route(Object *self, Object *const *given, df_i64 count, Object *names) {
    Object *refused = at(self, REFUSED);
    for (df_i64 k = 0; k < length_of(refused); k++) {
        if (!is_of_kind(at(refused, k), given, count, names)) continue;
        Object *fallback = PySequence_GetItem(at(self, FALLBACK), 0); /* a function and its watches */
        Object *callee = new_reference(are_identical(at(fallback, 1)) ? at(fallback, 0) : at(self, UNROUTED));
        return Py_DecRef(fallback), callee;
    }
    return new_reference(at(self, UNROUTED));
}

static Object *dispatch(Object *self, Object *const *given, df_i64 count, Object *names) {
    Object *routes = at(self, ROUTES);
    int is_usual = has_settings(self) && ignores_float_errors(self);
    for (df_i64 k = 0; is_usual && k < length_of(routes); k++) {
        Object *result = follow(at(routes, k), given, count, names);
        if (result != &_Py_NotImplementedStruct) return result;
        Py_DecRef(result);
    }
    Object *callee = is_usual ? callee_without_route(self, given, count, names) : new_reference(at(self, OTHERWISE));
    Object *result = PyErr_Occurred() ? 0 : PyObject_Vectorcall(callee, given, count, names);
    return Py_DecRef(callee), result;
}

Object *df_dispatcher(Object *self) {
    static Method method = {"dispatch", dispatch, METH_FASTCALL | METH_KEYWORDS};
    return PyCFunction_NewEx(&method, self, 0);
}
