/* Loads and stores elements of any dtype as complex doubles, in which the routines compute. */
#ifndef DF_NUMBERS_H
#define DF_NUMBERS_H
#include <complex.h>

#include "run.h"

typedef double _Complex df_number;

static inline df_number df_make(double re, double im) {
    df_number z = re;
    __imag__ z = im;
    return z;
}

static inline df_i64 df_integer(const df_view *a, const char *at) {
    const int is_signed = a->kind == 'i';
    switch (a->itemsize) {
    case 1: return is_signed ? *(const int8_t *)at : *(const uint8_t *)at;
    case 2: return is_signed ? *(const int16_t *)at : *(const uint16_t *)at;
    case 4: return is_signed ? (df_i64)*(const int32_t *)at : (df_i64)*(const uint32_t *)at;
    default: return *(const df_i64 *)at;
    }
}

static inline double df_real(const char *at, int itemsize) {
    if (itemsize > 2) return itemsize == 8 ? *(const double *)at : *(const float *)at;
    const int bits = *(const uint16_t *)at, exponent = bits >> 10 & 31, fraction = bits & 1023;
    const double size = exponent == 31 ? (fraction ? NAN : INFINITY)
                        : exponent     ? ldexp(1024 + fraction, exponent - 25)
                                       : ldexp(fraction, -24);
    return bits >> 15 ? -size : size;
}

static inline df_number df_get(const df_view *a, const char *at) {
    const int half = a->itemsize / 2;
    if (a->kind == 'c') return df_make(df_real(at, half), df_real(at + half, half));
    if (a->kind == 'f') return df_real(at, a->itemsize);
    if (a->kind == 'b') return *at != 0;
    return a->kind == 'u' ? (double)(uint64_t)df_integer(a, at) : (double)df_integer(a, at);
}

/* Stores an element of float32, float64 or a complex dtype. */
static inline void df_set(const df_view *a, char *at, df_number z) {
    const int parts = a->kind == 'c' ? 2 : 1;
    for (int k = 0; k < parts; k++) {
        if (a->itemsize == 8 * parts) ((double *)at)[k] = k ? cimag(z) : creal(z);
        else ((float *)at)[k] = k ? cimag(z) : creal(z);
    }
}

/* The stride of an axis in bytes. A negative axis counts from the last. */
static inline df_i64 df_step(const df_view *a, int axis) {
    return a->strides[axis < 0 ? axis + a->rank : axis] * a->itemsize;
}

/* Scratch memory is freed at the end of its scope. It is null if the allocation fails. */
static inline void df_free_scratch(void *variable) {
    void *memory;
    memcpy(&memory, variable, sizeof memory);
    free(memory);
}
#define DF_SCRATCH(type, name, count) \
    DF_AT_EXIT(df_free_scratch)       \
    type *name = (double)(count) < 0x1p44 ? calloc((count) + 1, sizeof(type)) : 0
#endif
