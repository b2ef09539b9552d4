/* np.fft along one axis: radix 2, and Bluestein's convolution for other lengths. */
#include "numbers.h"

enum { DF_FFT, DF_IFFT, DF_RFFT, DF_IRFFT };
enum { DF_BACKWARD, DF_ORTHO, DF_FORWARD };

/* Complex multiplication without the tests for infinity that C's operator makes. */
static inline df_number df_times(df_number a, df_number b) {
    return df_make(creal(a) * creal(b) - cimag(a) * cimag(b),
                   creal(a) * cimag(b) + cimag(a) * creal(b));
}

/* exp(-2 pi i k / n) */
static inline df_number df_root(df_i64 k, df_i64 n) {
    const double angle = -6.283185307179586 * ((double)(2 * k > n ? k - n : k) / n);
    return 4 * k == n ? df_make(0, -1) : df_make(cos(angle), sin(angle));
}

/* The forward transform in place, with the first n / 2 roots. */
DF_RUNTIME void df_radix2(df_number *x, df_i64 n, const df_number *roots) {
    for (df_i64 i = 1, j = 0; i < n; i++) { /* j is i with its bits reversed */
        df_i64 bit = n / 2;
        for (; j & bit; bit /= 2) j ^= bit;
        if (i < (j |= bit)) {
            const df_number moved = x[i];
            x[i] = x[j], x[j] = moved;
        }
    }
    for (df_i64 half = 1, step = n / 2; half < n; half *= 2, step /= 2)
        for (df_number *low = x, *high = x + half; low < x + n; low += 2 * half, high += 2 * half)
            for (df_i64 k = 0; k < half; k++) {
                const df_number twiddled = k ? df_times(high[k], roots[k * step]) : high[k];
                high[k] = low[k] - twiddled, low[k] += twiddled;
            }
}

DF_RUNTIME int df_transform(
    df_call *call, int kind, const df_view *out, const df_view *a, df_i64 n, int axis, int norm) {
    if (!df_size(out)) return 0;
    axis += axis < 0 ? a->rank : 0;
    const int is_inverse = kind == DF_IFFT || kind == DF_IRFFT, is_direct = !(n & (n - 1));
    const double scale = norm == DF_ORTHO                     ? 1 / sqrt(n)
                         : (norm == DF_FORWARD) != is_inverse ? 1.0 / n
                                                              : 1;
    df_i64 size = 1;
    while (size < (is_direct ? n : 2 * n - 1)) size *= 2;
    DF_SCRATCH(df_number, x, is_direct ? 2 * size : 3 * size);
    if (!x) return df_out_of_memory(call);
    df_number *roots = x + size, *chirp = roots + size / 2, *filter = x + 2 * size;
    for (df_i64 k = 0; k < size / 2; k++) roots[k] = df_root(k, size);
    if (!is_direct) {
        for (df_i64 k = 0, square = 0; k < n; square = (square + 2 * k + 1) % (2 * n), k++) {
            chirp[k] = df_root(square, 2 * n);
            filter[k] = filter[(size - k) % size] = conj(chirp[k]) / size;
        }
        df_radix2(filter, size, roots);
    }
    const df_i64 wanted = kind == DF_IRFFT ? n / 2 + 1 : n;
    const df_i64 given = a->shape[axis] < wanted ? a->shape[axis] : wanted;
    for (df_i64 line = 0; line < df_size(out) / out->shape[axis]; line++) {
        const char *from = df_at(a, a->rank, axis, line);
        char *to = df_at(out, out->rank, axis, line);
        memset(x, 0, size * sizeof *x);
        /* The inverse is the conjugate of the conjugate's transform. */
        for (df_i64 k = 0; k < given; k++) {
            const df_number z = df_get(a, from + k * df_step(a, axis));
            x[k] = is_inverse ? conj(z) : z;
            if (kind == DF_IRFFT && 0 < 2 * k && 2 * k < n) x[n - k] = z;
            else if (kind == DF_IRFFT) x[k] = creal(z);
        }
        if (!is_direct) for (df_i64 k = 0; k < n; k++) x[k] = df_times(x[k], chirp[k]);
        df_radix2(x, size, roots);
        if (!is_direct) {
            for (df_i64 k = 0; k < size; k++) x[k] = conj(df_times(x[k], filter[k]));
            df_radix2(x, size, roots);
            for (df_i64 k = 0; k < n; k++) x[k] = df_times(conj(x[k]), chirp[k]);
        }
        for (df_i64 k = 0; k < out->shape[axis]; k++) {
            const int is_real = kind == DF_RFFT && (k == 0 || 2 * k == n);
            const df_number z = is_real ? creal(x[k]) : is_inverse ? conj(x[k]) : x[k];
            df_set(out, to + k * df_step(out, axis), z * scale);
        }
    }
    return 0;
}
