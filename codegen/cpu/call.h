/* What a program and its caller tell each other. */
typedef signed long long df_i64;
enum { DF_OUT_OF_MEMORY = -1, DF_HOST_FAILED = -2, DF_OTHER_ARGUMENTS = -3, DF_RANK = 64 };

/* An array, or a scalar in `bytes`. `type` is NumPy's number for the dtype. */
typedef struct {
    int kind, type, rank;
    void *owner, *data;
    df_i64 shape[DF_RANK], strides[DF_RANK], bytes[2];
} df_value;
/* An array on a device has the handle of its memory as `owner`, and an offset as `data`. For a local
   variable that takes a result, Python gets an array of its own, which is copied to `data` afterwards. */
enum { DF_ARRAY, DF_READ_ONLY, DF_NUMPY_SCALAR, DF_PYTHON_SCALAR, DF_ON_DEVICE, DF_VARIABLE };

/* Forms of result that need no description. Any other is a position in the signature. */
enum { DF_NOTHING = -1, DF_ONE_VALUE = -2, DF_TUPLE = -3 };

/* Memory that outlasts a call. Both functions give 0 if they cannot serve. */
struct df_block;
typedef struct { struct df_block *(*take)(df_i64 bytes); int (*keep)(struct df_block *); } df_block_cache;

typedef struct df_call df_call;
typedef void df_task(df_call *call, const void *captured, df_i64 begin, df_i64 end);
typedef void df_gufunc(char **operands, const df_i64 *extents, const df_i64 *strides, void *data);
struct df_call {
    /* From the caller. The functions may be null; without `host`, a call to Python fails. */
    void (*parallel_for)(df_call *call, df_task *task, const void *captured, df_i64 count);
    int (*host)(df_call *call);
    df_gufunc *const *matmul; /* by `type` */
    int threads;
    const df_block_cache *block_cache;
    df_value *values; /* room for what is returned, or passed to the host */
    const volatile int *due; /* while that is not 0, a poll calls `on_poll`. It may be null too */
    void (*on_poll)(df_call *call); /* on any of the call's threads. To stop them, it sets `failure` */
    int is_interrupted; /* `on_poll` sets it to have the program end at its next safepoint */
    const struct df_routines *routines; /* only a call from Python has these two: see routines.h */
    void *const *generators;
    /* From the program. */
    void (*end_loan)(df_call *call); /* not null while it has borrowed a random generator */
    int needs_safepoint; /* stopped anywhere else, it may leave the arguments half-written */
    int form, count; /* which result or callback the values are for, and how many there are */
    int failure;     /* 0, one of the codes above, or the number of a check */
    df_i64 shown[6];
    /* For a GPU. Only a call from Python has a session. */
    struct df_device *device;
    struct df_session *session;
};

static __attribute__((noinline, cold, unused)) int df_on_poll(df_call *call) {
    if (call->on_poll) call->on_poll(call);
    return __atomic_load_n(&call->failure, __ATOMIC_RELAXED);
}
#define DF_POLL if (__builtin_expect(*call->due, 0) && df_on_poll(call)) return

static inline void df_end_loan(df_call *call) {
    if (call->end_loan) call->end_loan(call);
}

/* Heap memory is counted, and follows this header. The owner of argument k is the odd 2k + 1. */
typedef struct df_block {
    df_i64 references, capacity;
    struct df_pool *pool;
    const df_block_cache *cache;
    void *memory;
} df_block;
enum { DF_HEADER = 64 };
static inline df_block *df_block_of(const void *owner) {
    return !owner || (__SIZE_TYPE__)owner & 1 ? 0 : (df_block *)((char *)owner - DF_HEADER);
}
void free(void *);
static inline void df_free(df_block *block) {
    if (block && !(block->cache && block->cache->keep(block))) free(block->memory);
}
