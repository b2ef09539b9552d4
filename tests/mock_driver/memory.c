/* The driver's memory. It is the host's address space, mapped lazily: untouched pages cost nothing. */
#include "mock.h"

#include <pthread.h>
#include <search.h>
#include <stdlib.h>
#include <sys/mman.h>

static const size_t CAPACITY = 80UL << 30;

typedef struct { char *start; size_t size; CUmemorytype type; int device; } Allocation;
static void *allocations; /* a search tree */
static size_t used;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* Ranges that overlap compare equal. */
static int compare(const void *left, const void *right) {
    const Allocation *a = left, *b = right;
    return a->start + a->size <= b->start ? -1 : b->start + b->size <= a->start;
}

static Allocation *allocation_at(const void *address) {
    pthread_mutex_lock(&lock);
    Allocation **node = tfind(&(Allocation){(char *)address, 1}, &allocations, compare);
    Allocation *found = node ? *node : 0;
    pthread_mutex_unlock(&lock);
    return found;
}

CUmemorytype memory_at(const void *address, int *device) {
    const Allocation *found = allocation_at(address);
    if (found && device) *device = found->device;
    return found ? found->type : 0;
}

static CUresult allocate(void **address, size_t size, CUmemorytype type) {
    CUdevice device;
    TRY(cuCtxGetDevice(&device));
    TRY(require_no_strict_capture());
    if (!size) return CUDA_ERROR_INVALID_VALUE;
    if (size > CAPACITY - used) return CUDA_ERROR_OUT_OF_MEMORY;
    *address = mmap(0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (*address == MAP_FAILED) return CUDA_ERROR_OUT_OF_MEMORY;
    Allocation *made = malloc(sizeof *made);
    *made = (Allocation){*address, size, type, device};
    pthread_mutex_lock(&lock);
    tsearch(made, &allocations, compare);
    used += size;
    pthread_mutex_unlock(&lock);
    return perform(&(Action){ALLOCATE, .to = *address, .width = size});
}

static CUresult release(void *address) {
    Allocation *found = allocation_at(address);
    if (!found || found->start != address) return CUDA_ERROR_INVALID_VALUE;
    TRY(require_no_strict_capture());
    pthread_mutex_lock(&lock);
    tdelete(found, &allocations, compare);
    used -= found->size;
    pthread_mutex_unlock(&lock);
    munmap(address, found->size);
    free(found);
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t size) { return allocate((void **)address, size, CU_MEMORYTYPE_DEVICE); }
CUresult cuMemHostAlloc(void **address, size_t size, unsigned flags) { return allocate(address, size, CU_MEMORYTYPE_HOST); }
CUresult cuMemFree(CUdeviceptr address) { return release((void *)address); }
CUresult cuMemFreeHost(void *address) { return release(address); }
CUresult cuMemGetInfo(size_t *spare, size_t *total) { return *spare = CAPACITY - used, *total = CAPACITY, CUDA_SUCCESS; }

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr address) {
    const Allocation *found = allocation_at((void *)address);
    if (!found) return CUDA_ERROR_INVALID_VALUE;
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE: return *(unsigned *)value = found->type, CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: return *(int *)value = found->device, CUDA_SUCCESS;
    default: return CUDA_ERROR_NOT_SUPPORTED;
    }
}

static CUresult require_allocated(const char *start, size_t pitch, size_t width, size_t rows) {
    const Allocation *found = allocation_at(start);
    const bool fits = found && start + (rows - 1) * pitch + width <= found->start + found->size;
    return fits ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult copy(void *to, size_t to_pitch, const void *from, size_t from_pitch, size_t width,
              size_t rows, Kind kind, CUstream stream) {
    if (!width || !rows) return CUDA_SUCCESS;
    if (width > to_pitch || width > from_pitch) return CUDA_ERROR_INVALID_VALUE;
    if (kind != DOWNLOAD) TRY(require_allocated(to, to_pitch, width, rows));
    if (kind != UPLOAD) TRY(require_allocated(from, from_pitch, width, rows));
    return enqueue(&(Action){kind, .stream = stream, .to = to, .from = from, .width = width,
                             .rows = rows, .to_pitch = to_pitch, .from_pitch = from_pitch});
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t size, CUstream stream) {
    return copy((void *)to, size, from, size, size, 1, UPLOAD, stream);
}
CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t size, CUstream stream) {
    return copy(to, size, (void *)from, size, size, 1, DOWNLOAD, stream);
}
CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
    return copy((void *)to, size, (void *)from, size, size, 1, COPY, stream);
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t size, CUstream stream) {
    if (!size) return CUDA_SUCCESS;
    TRY(require_allocated((char *)to, size, size, 1));
    return enqueue(&(Action){FILL, .stream = stream, .to = (char *)to, .width = size, .rows = 1, .value = value});
}
