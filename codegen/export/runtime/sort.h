/* Stable sorts along the last axis, in NumPy's order. */
#include "numbers.h"

typedef struct { uint64_t key; df_i64 place; } df_entry;

/* NaN is the greatest, and the two zeros are equal. */
static inline uint64_t df_real_key(double x) {
    uint64_t bits;
    x = x == 0 ? 0 : x;
    memcpy(&bits, &x, sizeof bits);
    return x != x ? UINT64_MAX : bits >> 63 ? ~bits : bits | 1ull << 63;
}

/* A complex number has three keys, from the least significant. The last is which parts are NaN. */
static inline uint64_t df_key(const df_view *a, const char *at, int which) {
    if (a->kind != 'f' && a->kind != 'c')
        return df_integer(a, at) ^ (uint64_t)(a->kind == 'i') << 63;
    const double re = creal(df_get(a, at)), im = cimag(df_get(a, at));
    if (which == 2) return 2 * (re != re) + (im != im);
    return df_real_key(a->kind == 'c' && which == 0 ? im : re);
}

/* Merge-sorts the indices of one line. `entries` holds 2n entries; the result is one half of it. */
DF_RUNTIME df_entry *df_order(const df_view *a, const char *line, df_entry *entries) {
    const df_i64 n = a->shape[a->rank - 1];
    df_entry *from = entries, *to = entries + n;
    for (df_i64 k = 0; k < n; k++) from[k].place = k;
    for (int which = 0; which < (a->kind == 'c' ? 3 : 1); which++) {
        for (df_i64 k = 0; k < n; k++)
            from[k].key = df_key(a, line + from[k].place * df_step(a, -1), which);
        for (df_i64 width = 1; width < n; width *= 2) {
            for (df_i64 start = 0; start < n; start += 2 * width) {
                const df_i64 middle = start + width < n ? start + width : n;
                const df_i64 end = middle + width < n ? middle + width : n;
                df_i64 left = start, right = middle, k = start;
                while (left < middle && right < end) {
                    const int is_right = from[right].key < from[left].key;
                    to[k++] = from[is_right ? right : left], right += is_right, left += !is_right;
                }
                memcpy(to + k, from + (left < middle ? left : right), (end - k) * sizeof *to);
            }
            df_entry *merged = to;
            to = from, from = merged;
        }
    }
    return from;
}

/* np.argsort along the last axis. If `order` is null, it sorts `a` in place. */
DF_RUNTIME int df_sort(df_call *call, const df_view *order, const df_view *a) {
    if (!df_size(a)) return 0;
    const df_i64 n = a->shape[a->rank - 1], step = df_step(a, -1);
    DF_SCRATCH(df_entry, entries, 2 * n);
    if (!entries) return df_out_of_memory(call);
    for (df_i64 row = 0; row < df_size(a) / n; row++) {
        char *line = df_at(a, a->rank - 1, -1, row);
        df_entry *sorted = df_order(a, line, entries);
        if (order) {
            char *places = df_at(order, a->rank - 1, -1, row);
            for (df_i64 k = 0; k < n; k++)
                *(df_i64 *)(places + k * df_step(order, -1)) = sorted[k].place;
            continue;
        }
        /* Any element fits in an entry. */
        for (df_i64 k = 0; k < n; k++)
            memcpy(sorted + k, line + sorted[k].place * step, a->itemsize);
        for (df_i64 k = 0; k < n; k++) memcpy(line + k * step, sorted + k, a->itemsize);
    }
    return 0;
}
