/* What the parts of the mock share, and what library.py mirrors.

   NVIDIA's own headers declare every function that the mock defines, so a wrong signature does not
   compile. */
#define _GNU_SOURCE
#include <cuda.h>
#include <stdbool.h>

#define TRY(call) do { const CUresult status_ = (call); if (status_) return status_; } while (0)

typedef enum { LAUNCH, UPLOAD, DOWNLOAD, COPY, FILL, LIBRARY, GRAPH, WAIT, ALLOCATE, KINDS } Kind;

enum { MOST_PARAMETERS = 1024 };
struct CUfunc_st {
    long number, most_threads, shared, registers, stack;
    long parameters, sizes[MOST_PARAMETERS];
};

/* One piece of work for the device, or one wait for it. */
typedef struct {
    long kind, is_replayed;
    CUstream stream;
    CUfunction function;
    long blocks, threads;
    void **arguments;
    char *to;
    const char *from;
    long width, rows, to_pitch, from_pitch; /* in bytes, but for the rows */
    long value;                             /* the byte of a fill, or the number of a library call */
} Action;

/* What Python sets and reads. */
extern struct Mock {
    long devices;
    long largest_copy; /* a larger copy or fill within the device is left undone */
    CUresult (*load)(const void *image, CUmodule *);
    CUresult (*find)(CUmodule, const char *name, CUfunction);
    CUresult (*observe)(const Action *); /* may be null */
    long counts[KINDS];
    const char *tape, *tape_end; /* if set, downloads read this in turn, and not the device */
} mock;

CUresult require_context(void);
CUresult perform(const Action *);  /* now */
CUresult enqueue(const Action *);  /* on its stream, which may be capturing */
CUresult require_no_strict_capture(void);

/* The kind of memory at an address, or 0 for pageable memory. */
CUmemorytype memory_at(const void *address, int *device);
CUresult copy(void *to, size_t to_pitch, const void *from, size_t from_pitch, size_t width,
              size_t rows, Kind, CUstream);
