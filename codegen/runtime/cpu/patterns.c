/* Flattens an argument into leaves, if it has the structure that a pattern describes. routes.py makes
   the patterns. Another thread may change a list or a dict whenever Python code runs, so each item is
   owned while it is looked at, and each leaf until the call ends. */
enum { LEAF, UNREAD, CONSTANT, ALIAS, ENCODED, GROUP };            /* the tag, which is item 0 */
enum { VALUE = 1, IS_SAME };                                       /* a constant */
enum { PLACE = 1 };                                                /* an alias */
enum { ENCODE = 1, ENCODING };                                     /* an encoded value */
enum { CLASS = 1, IS_MUTABLE, ITEMS, SLOTS, ENTRIES };             /* a group */

extern Object PyDict_Type, PyList_Type, _Py_TrueStruct;
Object *PyObject_Vectorcall(Object *, Object *const *, __SIZE_TYPE__, Object *);
Object *PyObject_GenericGetDict(Object *, void *);
int PyDict_Next(Object *, df_i64 *, Object **, Object **), PyList_Append(Object *, Object *);

typedef struct {
    Object **next;   /* leaf */
    Object *objects; /* a list of the mutable groups so far, in pre-order, or null if none is wanted */
    Object *stores;  /* for each of those, the dict that holds its members, or else itself */
} Flat;

static int unpack(Object *value, Object *pattern, Flat *flat);

/* Like unpack, but it steals the reference to `value`, which is null after an error. */
static int unpack_owned(Object *value, Object *pattern, Flat *flat) {
    int fits = value && unpack(value, pattern, flat);
    return Py_DecRef(value), fits;
}

static int is_constant(Object *value, Object *pattern) {
    Object *pair[] = {value, at(pattern, VALUE)};
    if (pair[0] == pair[1]) return 1;
    if (pair[0]->type != pair[1]->type) return 0;
    Object *answer = PyObject_Vectorcall(at(pattern, IS_SAME), pair, 2, 0);
    return Py_DecRef(answer), answer == &_Py_TrueStruct;
}

static int unpack_items(Object *sequence, Object *patterns, Flat *flat) {
    df_i64 count = length_of(patterns), k = 0;
    for (; k < count && length_of(sequence) == count; k++) {
        Object *each = sequence->type == &PyList_Type ? ((List *)sequence)->items[k] : at(sequence, k);
        if (!unpack_owned(new_reference(each), at(patterns, k), flat)) return 0;
    }
    return k == count && length_of(sequence) == count;
}

/* Each of `entries` is a pair of patterns, for a key and for its value. */
static int unpack_entries(Object *dict, Object *entries, Flat *flat) {
    df_i64 position = 0, k = 0;
    for (Object *key, *value; PyDict_Next(dict, &position, &key, &value); k++) {
        if (k == length_of(entries)) return 0;
        Py_IncRef(value);
        int has_key = unpack_owned(new_reference(key), at(at(entries, k), 0), flat);
        if (!has_key) return Py_DecRef(value), 0;
        if (!unpack_owned(value, at(at(entries, k), 1), flat)) return 0;
    }
    return k == length_of(entries);
}

/* Numbers a mutable group. It does not fit if an earlier one has the same store, since only an alias
   may repeat. */
static int note_object(Object *value, Object *store, Flat *flat) {
    for (df_i64 k = length_of(flat->stores); k--;)
        if (((List *)flat->stores)->items[k] == store) return 0;
    return !PyList_Append(flat->objects, value) && !PyList_Append(flat->stores, store);
}

static int unpack_slots(Object *value, Object *slots, Flat *flat) {
    for (df_i64 k = 0; k < length_of(slots); k++) { /* each is a getter and a pattern */
        Object *held = PyObject_Vectorcall(at(at(slots, k), 0), &value, 1, 0);
        if (!held) PyErr_Clear(); /* it is not set */
        if (!unpack_owned(held, at(at(slots, k), 1), flat)) return 0;
    }
    return 1;
}

static int unpack_group(Object *value, Object *pattern, Flat *flat) {
    if (value->type != at(pattern, CLASS)) return 0;
    Object *items = at(pattern, ITEMS), *entries = at(pattern, ENTRIES), *none = &_Py_NoneStruct;
    Object *store = entries == none || value->type == &PyDict_Type ? new_reference(value) : PyObject_GenericGetDict(value, 0);
    int is_numbered = flat->objects && at(pattern, IS_MUTABLE) == &_Py_TrueStruct;
    int fits = store && (!is_numbered || note_object(value, store, flat)) &&
               (items == none || unpack_items(value, items, flat)) && unpack_slots(value, at(pattern, SLOTS), flat) &&
               (entries == none || unpack_entries(store, entries, flat));
    return Py_DecRef(store), fits;
}

/* Returns 0 if the value has another structure, or after an error. */
static int unpack(Object *value, Object *pattern, Flat *flat) {
    switch (PyLong_AsLongLong(at(pattern, 0))) {
    case LEAF: return *flat->next++ = new_reference(value), 1;
    case UNREAD: return 1;
    case CONSTANT: return is_constant(value, pattern);
    case ALIAS: return value == ((List *)flat->objects)->items[PyLong_AsLongLong(at(pattern, PLACE))];
    case ENCODED: return unpack_owned(PyObject_Vectorcall(at(pattern, ENCODE), &value, 1, 0), at(pattern, ENCODING), flat);
    default: return unpack_group(value, pattern, flat);
    }
}
