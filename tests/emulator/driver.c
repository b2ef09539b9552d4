/* The stand-in's cuLaunchKernel. A callback of ctypes would swallow a Ctrl-C that came at its start. */
typedef struct Object Object;
int PyGILState_Ensure(void), PyList_Append(Object *, Object *);
void PyGILState_Release(int), Py_DecRef(Object *), PyErr_Restore(Object *, Object *, Object *);
void PyErr_Fetch(Object **, Object **, Object **), PyErr_NormalizeException(Object **, Object **, Object **);
Object *PyObject_CallFunction(Object *, const char *, ...);

static Object *launch, *faults;
static int failure;

void start(Object *function, Object *list, int status) { launch = function, faults = list, failure = status; }

int cuLaunchKernel(void *f, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                   unsigned shared, void *stream, void **params, void **extra) {
    const int state = PyGILState_Ensure();
    Object *earlier[3], *error[3];
    PyErr_Fetch(earlier, earlier + 1, earlier + 2);
    Object *result = PyObject_CallFunction(launch, "KIIIIIIIKKK", f, gx, gy, gz, bx, by, bz, shared, stream, params, extra);
    if (!result) {
        PyErr_Fetch(error, error + 1, error + 2);
        PyErr_NormalizeException(error, error + 1, error + 2);
        PyList_Append(faults, error[1]);
        for (int k = 0; k < 3; k++) Py_DecRef(error[k]);
    }
    Py_DecRef(result);
    PyErr_Restore(earlier[0], earlier[1], earlier[2]);
    PyGILState_Release(state);
    return result ? 0 : failure;
}
