/* Views of arrays of any dtype. `kind` is NumPy's letter, and strides count elements. */
typedef struct {
    char *data;
    char kind;
    int itemsize, rank;
    const __INT64_TYPE__ *shape, *strides;
} df_view;

/* The items of an array are its last `core` axes. The others are its stack. */
static inline df_i64 df_items(const df_view *a, int core) {
    unsigned long long count = 1;
    for (int k = 0; k < a->rank - core; k++) count *= a->shape[k];
    return count;
}

static inline df_i64 df_size(const df_view *a) { return df_items(a, 0); }

/* The stride of an axis, or 0 if no access can depend on it. */
static inline df_i64 df_stride(const df_view *a, int axis) {
    return a->shape[axis] > 1 && df_size(a) ? a->strides[axis] : 0;
}

/* The bytes from an array's lowest to just past its highest. */
typedef struct { __UINTPTR_TYPE__ low, high; } df_span;
static inline df_span df_span_of(const df_view *a) {
    const __UINTPTR_TYPE__ first = (__UINTPTR_TYPE__)a->data;
    df_span span = {first, first + (df_size(a) ? a->itemsize : 0)};
    for (int k = 0; k < a->rank; k++) {
        const df_i64 extent = (a->shape[k] - 1) * df_stride(a, k) * a->itemsize;
        *(extent < 0 ? &span.low : &span.high) += extent;
    }
    return span;
}

/* The element at a row-major position over the first `rank` axes but `skipped`. */
static inline char *df_at(const df_view *a, int rank, int skipped, df_i64 position) {
    char *place = a->data;
    for (int k = rank - 1; k >= 0; k--)
        if (k != skipped) {
            place += position % a->shape[k] * a->strides[k] * a->itemsize;
            position /= a->shape[k];
        }
    return place;
}
