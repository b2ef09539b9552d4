/* The state of a call on a device, and the operations in which cuda.c and opencl.c differ. */
typedef struct Backend Backend;
typedef __SIZE_TYPE__ Size;

/* It mirrors the structure in session.py. */
typedef struct {
    const Backend *backend;
    const void *functions;      /* a table of the library's own, which each backend declares */
    Object *pool;               /* a capsule, or None if the library pools memory */
    df_i64 memory;              /* bytes */
    df_i64 launches_per_graph;  /* the fewest in a batch that is worth a graph; 0 if there are none */
    df_i64 launches_per_pause;  /* after which `pause` is called, counted across calls; 0 for never */
    df_i64 process;             /* on OpenCL, the only one that may use it */
    df_i64 launches;            /* so far */
} Device;

/* An array of the device's library among the arguments. */
typedef struct {
    Object *array, *memory; /* the memory is null if there are no elements */
    df_i64 handle, offset;  /* of the first element. The offset of an empty array is its identity */
    Array layout;           /* as the guards read it */
    df_i64 shape[DF_RANK], strides[DF_RANK];
    Object *events, *earlier_events; /* on OpenCL: its list, and a tuple of what that held at the start */
} Argument;

typedef enum { CALLERS, TEMPORARY, TABLE } Owner; /* the caller owns arguments and results */

typedef struct {
    Object *object; /* a pointer of CuPy or a buffer of pyopencl */
    df_i64 handle, size;
    Owner owner;
    Object *events; /* on OpenCL, the list that the results in it share */
} Memory;

/* The fields of `Counts` in counts.py. */
typedef struct { df_i64 launches, widest, replayed, copies, library_calls, uploads, downloads, waits; } Counts;

typedef struct {
    df_session for_driver;
    const Backend *backend;
    Device *native;
    Object *device, *plan; /* of device.py and plan.py */
    Object *tables;        /* the plan's */
    Object *guests;        /* of guests.py, or None */
    void *thread, *queue;  /* Python's state of this thread; the stream or queue that the work goes on */
    int is_open, is_lending;

    Argument *arguments;
    int argument_count;
    Memory *memories; /* all that the call refers to by a handle */
    int memory_count, memory_room;
    df_i64 report, report_size; /* of failed checks. After it come the scalars that are read with it */

    Counts counts;
    df_i64 queued;    /* actions since the host last waited */
    Object *throttle; /* of throttle.py, once there have been many */

    /* On CUDA. */
    Object *stream, *earlier_device;
    Object *is_capturing; /* null until that has been asked */
    /* On OpenCL. */
    Object *result_queue, *other_queues;
} Session;

struct Backend {
    /* What tells apart the places that work on an array can go: a device's number or a queue's handle. */
    df_i64 (*place_of)(Object *array);
    /* Finds the memory of an argument whose layout is known. */
    int (*locate)(Session *session, Argument *argument, int is_empty);
    df_i64 (*handle_of)(Object *memory);
    /* Orders the call after the caller's earlier work, and sets `queue`. If it leaves anything for `close`
       to undo, it sets `is_open`. */
    int (*open)(Session *session);
    /* Orders the caller's later work after the call. */
    int (*close)(Session *session);
    /* It needs no GIL, and gives the library's status, which is 0 on success. */
    int (*submit)(const void *functions, void *queue, const df_i64 *words, df_i64 size);
    /* Makes an array of the library. `memory` is null if there is none. */
    Object *(*array)(Session *session, Memory *memory, df_i64 offset, const df_value *value, Dtype *dtype);
    /* Called before the session drops memory that is not the caller's. */
    int (*retire)(Session *session, const Memory *memory);
};

static Pool *pool_of(const Session *session) {
    return session->native->pool == NONE ? 0 : PyCapsule_GetPointer(session->native->pool, 0);
}

/* Raises the error for a status of the library's, unless that is 0. */
static int require_success(Session *session, int status) {
    return status ? discard(PyObject_CallMethod(session->device, "raise_status", "i", status)) : 0;
}

/* Steps over an argument of a launch. */
static const df_i64 *next_argument(const df_i64 *argument) { return argument + 1 + (*argument + 7) / 8; }
