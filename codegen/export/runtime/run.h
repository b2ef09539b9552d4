/* The core of the export runtime: error reporting, and checks of the arguments. */
#ifndef DF_RUN_H
#define DF_RUN_H
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "call.h"
#include "services.h"
#include "support.h"
#include "views.h"

#define DF_RUNTIME static __attribute__((noinline, unused))

/* Conditions are joined by & and | on purpose: a loop without branches can be vectorised. */
#ifdef __has_warning
#if __has_warning("-Wbitwise-instead-of-logical")
#pragma clang diagnostic ignored "-Wbitwise-instead-of-logical"
#endif
#endif

typedef struct {
    df_call call;
    df_status status; /* with the message, if the failure is DF_HOST_FAILED */
    char message[sizeof(df_error){0}.message];
} df_run;

typedef struct { df_status status; const char *format; } df_check;

/* Records an error unless one is already set. Returns 1, which means failure in this runtime. */
DF_RUNTIME __attribute__((format(printf, 3, 4)))
int df_raise(df_call *call, df_status status, const char *format, ...) {
    df_run *run = (df_run *)call;
    if (call->failure) return 1;
    call->failure = DF_HOST_FAILED, run->status = status;
    va_list values;
    va_start(values, format);
    vsnprintf(run->message, sizeof run->message, format, values);
    va_end(values);
    return 1;
}

DF_RUNTIME int df_out_of_memory(df_call *call) {
    return df_raise(call, DF_MEMORY_ERROR, "MemoryError: an array could not be allocated");
}

DF_RUNTIME void df_locate(df_call *call, const char *place) {
    df_run *run = (df_run *)call;
    size_t used = strlen(run->message);
    snprintf(run->message + used, sizeof run->message - used, "%s", place);
}

DF_RUNTIME df_status df_needs(df_error *error, const char *what) {
    if (!error) return DF_BAD_ARGUMENTS;
    snprintf(error->message, sizeof error->message, "This program needs %s.", what);
    return error->status = DF_BAD_ARGUMENTS;
}

DF_RUNTIME df_status df_outcome(df_run *run, const df_check *checks, df_error *error) {
    const int failure = run->call.failure;
    const df_i64 *v = run->call.shown;
    if (failure > 0 || failure == DF_OUT_OF_MEMORY) run->call.failure = 0;
    if (failure == DF_OUT_OF_MEMORY) df_out_of_memory(&run->call);
    if (failure > 0 && checks) {
        const df_check check = checks[failure - 1];
        df_raise(&run->call, check.status, check.format, v[0], v[1], v[2], v[3], v[4], v[5]);
    }
    if (error) error->status = run->status, strcpy(error->message, run->message);
    return run->status;
}

/* Whether a view is a valid, aligned NumPy array whose sizes in bytes cannot overflow. */
DF_RUNTIME int df_is_array(const df_view *a) {
    double bytes = a->itemsize, extent = 0;
    for (int k = 0; k < a->rank; k++) {
        if (a->shape[k] < 0) return 0;
        bytes *= a->shape[k] ? a->shape[k] : 1;
        extent += fabs((double)df_stride(a, k)) * a->shape[k] * a->itemsize;
    }
    const int alignment = a->kind == 'c' ? a->itemsize / 2 : a->itemsize;
    return bytes < 0x1p63 && extent < 0x1p63 &&
           (!df_size(a) || (a->data && (uintptr_t)a->data % alignment == 0));
}

static inline int df_spans_overlap(df_span a, df_span b) {
    return a.low < a.high && b.low < b.high && a.low < b.high && b.low < a.high;
}

static inline int df_overlap(const df_view *a, const df_view *b) {
    return df_spans_overlap(df_span_of(a), df_span_of(b));
}

/* Makes `whole` cover some arrays, if they overlap and are one run of elements. */
DF_RUNTIME int df_join(df_view *whole, int64_t *size, const df_view **parts, int count) {
    df_span all = df_span_of(parts[0]);
    int joined = 0;
    for (int round = 0; round < count; round++) {
        joined = 0;
        for (int k = 0; k < count; k++) {
            const df_span part = df_span_of(parts[k]);
            if (!df_spans_overlap(all, part) || (part.low - all.low) % whole->itemsize) continue;
            all.low = part.low < all.low ? part.low : all.low;
            all.high = part.high > all.high ? part.high : all.high;
            joined++;
        }
    }
    whole->data = (char *)all.low, *size = (all.high - all.low) / whole->itemsize;
    return joined == count;
}
#endif
