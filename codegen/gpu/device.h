/* What the host code of a GPU program calls, in a decorated call and in an export alike.
   buffers.h and launches.h define the functions. Those that return an int give 0 on success.

   Operations happen in order, and only a download waits for the device. */
typedef struct {
    const char *name;
    int threads;    /* in a block, where the code depends on that; else 0 */
    int has_blocks; /* whether an iteration is a block, not a thread */
    int reports, can_fail;
    long private_bytes;
} df_kernel;

/* A kernel as built for one device, with the most threads in a block of it. */
typedef struct { void *handle; df_i64 threads; } df_function;

typedef struct {
    const df_kernel *kernels;
    int count;
    int threads, most_threads; /* in a block: the usual number, and the limit */
} df_plan;

/* Counted memory on the device. The host gets a copy of it only when it needs one. */
typedef struct df_buffer {
    df_call *call;
    df_i64 references;
    void *memory;            /* an address, or a buffer of OpenCL */
    df_i64 capacity;         /* 0 if the memory is borrowed from an argument on the device */
    df_i64 first, end;       /* the bytes in use */
    const df_view *argument; /* that it spans, if any */
    char *host;              /* the copy of the byte `first`, or null */
    void *host_owner;
    char *as_fetched;        /* that copy before Python had it, if the memory is borrowed */
    int is_fetched;          /* whether the device has nothing newer */
    int is_table;            /* whether the driver keeps it between calls, as a copy of `argument` */
    int duties;
    struct df_buffer *next;  /* among the spares, or among those with duties */
} df_buffer;

/* An array or a handle: the byte of a buffer at which its first element lies. */
typedef struct { df_buffer *buffer; df_i64 start; } df_array;

/* The first element of an argument. The memory is -1 for one on the host. */
typedef struct { void *memory; df_i64 offset; } df_location;

/* The state of one call. */
typedef struct df_device {
    const df_plan *plan;
    /* The driver sets these. */
    void *driver;
    df_i64 most_blocks, most_grid_threads, most_spare_bytes;
    int vector_alignment; /* in bytes, that the usual version of a kernel needs */
    const df_location *arguments; /* null unless one is on the device. Then results stay there */
    /* Null, or what gives memory that holds, from `first` on, the bytes of an argument that the
       program only reads. That gives null for one which the driver does not keep between calls. */
    void *(*kept_copy)(df_call *call, int position, const char *host, df_i64 first, df_i64 bytes);

    df_buffer *spares, *held;
    df_buffer unbound; /* empty, and what a handle refers to at first */
    df_pool host_copies;
    df_array report; /* of the first check that fails in a kernel */
    int may_have_failed, stop_flag;
    int has_lost_launches; /* whether an error or an interrupt has kept some from the device */
    unsigned iterations;
} df_device;

/* A kernel's argument. `array` is set for one in a buffer. */
enum { DF_WRITTEN = 1, DF_IN_VECTORS = 2, DF_TO_DIVIDE = 4 };
typedef struct { const void *value; df_i64 size; const df_array *array; int use; } df_argument;
#define DF_VALUE(name) {&name, sizeof name, 0, 0}
#define DF_BUFFER(name, use) {0, sizeof(void *), &name, use}
#define DF_RECIPROCAL(divisor) {&(df_i64){df_reciprocal(divisor)}, sizeof(df_i64), 0, DF_TO_DIVIDE}
#define DF_END {0, 0, 0, 0}, {0, 0, 0, 0}, {0, 0, 0, 0} /* room for what df_launch adds */

typedef struct { df_array first; df_i64 pitch; } df_rows;

/* An element that the host reads, and the variable that receives it. */
typedef struct { df_array at; void *variable; int size; } df_load;

static inline double df_magnitude(double x) { return x > 1 ? x : x < -1 ? -x : 1; }

static inline df_array df_unbound(df_call *call) { return (df_array){&call->device->unbound, 0}; }

static inline df_array df_after(df_array array, df_i64 bytes) {
    return (df_array){array.buffer, array.start + bytes};
}

/* These two are valid once the array has been fetched. */
static inline char *df_on_host(df_array a) { return a.buffer->host + (a.start - a.buffer->first); }
static inline void *df_host_owner(df_array array) { return array.buffer->host_owner; }

DF_INTERNAL int df_open(df_call *call, df_device *device);
DF_INTERNAL void df_close(df_call *call);
DF_INTERNAL df_i64 df_reciprocal(df_i64 divisor);
DF_INTERNAL int df_launch(df_call *call, int number, df_i64 iterations, double largest_index,
                          df_argument *given);
DF_INTERNAL int df_next_iteration(df_call *call);
DF_INTERNAL int df_check_report(df_call *call);
/* The driver defines this one. It submits what it has held back, as before Python runs. */
DF_INTERNAL int df_device_flush(df_call *call);

DF_INTERNAL int df_new_array(df_call *call, df_array *array, double size);
DF_INTERNAL int df_adopt(df_call *call, df_array *array, const df_view *argument, int position,
                         int is_read, int is_changed);
DF_INTERNAL void df_assign(df_array *array, df_array other);
DF_INTERNAL void df_drop(df_array *array);

DF_INTERNAL int df_fetch(df_call *call, df_array array);
DF_INTERNAL int df_move_to_host(df_call *call, df_array array);
DF_INTERNAL int df_send(df_call *call, df_array array);
DF_INTERNAL int df_read(df_call *call, df_load *elements, int count);
DF_INTERNAL int df_write(df_call *call, df_array at, const void *element, int size);
DF_INTERNAL int df_copy(df_call *call, df_rows to, df_rows from, df_i64 width, df_i64 rows);

DF_INTERNAL int df_update_kept(df_call *call);
DF_INTERNAL void df_hold_for_callback(df_array array);
DF_INTERNAL int df_send_kept(df_call *call);
