/* What generated code calls. support.h defines the functions that are only declared here. */
#ifdef DF_PARTS /* the program is built as several translation units */
#define DF_INTERNAL __attribute__((noinline, visibility("hidden")))
#else
#define DF_INTERNAL static __attribute__((noinline, unused))
#endif
#ifdef _OPENMP
#define DF_OPENMP(directive) _Pragma(directive)
#else
#define DF_OPENMP(directive)
#endif

/* Freed blocks wait in their function's pool, so that a loop touches no fresh pages. */
enum { DF_SPARES = 8 };
typedef struct df_pool { const df_block_cache *cache; df_block *spare[DF_SPARES]; unsigned oldest, made; } df_pool;
typedef struct { void *owner, *data; } df_handle;
#define DF_AT_EXIT(function) __attribute__((cleanup(function)))

DF_INTERNAL __attribute__((malloc, assume_aligned(64))) void *df_allocate(df_pool *pool, double size);
DF_INTERNAL void df_drain(df_pool *pool);
DF_INTERNAL void *df_retain(void *owner);
DF_INTERNAL void df_release(void **owner);
DF_INTERNAL void df_bind(df_handle *handle, void *owner, const void *data);
DF_INTERNAL void *df_hand_over(void *owner);
DF_INTERNAL void df_take_back(void *owner);
static inline void df_unbind(df_handle *handle) { df_release(&handle->owner); }

/* A size as a failure shows it: -1 if it does not fit. */
static inline df_i64 df_bytes(double size) { return size < 0x1p63 ? (df_i64)size : -1; }
DF_INTERNAL __attribute__((cold)) void df_fail(
    df_call *call, int failure, df_i64 a, df_i64 b, df_i64 c, df_i64 d, df_i64 e, df_i64 f);
DF_INTERNAL void df_parallel(df_call *call, df_task *task, const void *captured, df_i64 count, int pays);

/* Where a strip of a loop ends, if it covers at most `span`. */
static inline df_i64 df_strip_end(df_i64 from, df_i64 stop, df_i64 span) {
    const unsigned long long left = (unsigned long long)stop - from;
    return (span > 0 ? left > (unsigned long long)span : left < (unsigned long long)span) ? from + span : stop;
}

/* Extents are 1, rows, depth, columns. Strides, in bytes, are three unused ones and two for each matrix. */
#define DF_MATMUL(name, T, type)                                                                   \
    static inline void name(df_call *call, char **m, const df_i64 *extent, const df_i64 *s) {      \
        if (call->matmul && call->matmul[type]) return call->matmul[type](m, extent, s, 0);        \
        DF_OPENMP("omp parallel for if (1.0 * extent[1] * extent[2] * extent[3] > 1e6)")           \
        for (df_i64 i = 0; i < extent[1]; i++)                                                     \
            for (df_i64 first = 0; first < extent[3]; first += 64) {                               \
                __typeof__((T)0 * 1.0) sums[64] = {0}; /* a long sum of floats needs doubles */    \
                const df_i64 count = extent[3] - first < 64 ? extent[3] - first : 64;              \
                for (df_i64 k = 0; k < extent[2]; k++) {                                           \
                    const T a = *(T *)(m[0] + i * s[3] + k * s[4]);                                \
                    const T *b = (T *)(m[1] + k * s[5] + first * s[6]);                            \
                    for (df_i64 j = 0; j < count; j++) sums[j] += a * b[j * (s[6] / (int)sizeof a)]; \
                }                                                                                  \
                for (df_i64 j = 0; j < count; j++)                                                 \
                    *(T *)(m[2] + i * s[7] + (first + j) * s[8]) = sums[j];                        \
            }                                                                                      \
    }
