/* Failure, threads and matrix products: the caller's where it has them, else plain C. */
static __attribute__((noinline, cold, unused)) void df_fail(
    df_call *call, int failure, df_i64 a, df_i64 b, df_i64 c, df_i64 d, df_i64 e, df_i64 f) {
    int none = 0;
    df_i64 shown[] = {a, b, c, d, e, f};
    if (__atomic_compare_exchange_n(&call->failure, &none, failure, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED))
        __builtin_memcpy(call->shown, shown, sizeof shown);
}

/* Where a stretch of a loop ends, if it covers at most `span`. */
static inline df_i64 df_stretch(df_i64 from, df_i64 stop, df_i64 span) {
    const unsigned long long left = (unsigned long long)stop - from;
    return (span > 0 ? left > (unsigned long long)span : left < (unsigned long long)span) ? from + span : stop;
}

static inline void df_parallel(df_call *call, df_task *task, const void *captured, df_i64 count, int pays) {
    if (count <= 0) return;
    if (!pays || count == 1) return task(call, captured, 0, count);
    if (call->parallel_for) return call->parallel_for(call, task, captured, count);
    df_i64 length = (count + 255) / 256;
#pragma omp parallel for
    for (df_i64 begin = 0; begin < count; begin += length)
        task(call, captured, begin, count - begin < length ? count : begin + length);
}

/* Extents are 1, rows, depth, columns. Strides, in bytes, are three zeros and two for each matrix. */
#define DF_MATMUL(name, T, type)                                                                   \
    static inline void name(df_call *call, char **m, const df_i64 *extent, const df_i64 *s) {      \
        if (call->matmul && call->matmul[type]) return call->matmul[type](m, extent, s, 0);        \
        _Pragma("omp parallel for if (1.0 * extent[1] * extent[2] * extent[3] > 1e6)")             \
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

/* A program may be built as several translation units. */
#ifdef DF_PARTS
#define DF_INTERNAL __attribute__((noinline, visibility("hidden")))
#else
#define DF_INTERNAL static __attribute__((noinline))
#endif
