// As much of the CUDA runtime and cuBLAS as an export calls, with the emulator for a device.
// It is compiled against NVIDIA's headers, and ends the process at a pointer into the wrong memory.
// Once a stream has been made, so does work on any other.
#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <sys/mman.h>

#include <complex>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>

extern "C" const char *launch(const void *kernel, unsigned, unsigned, void **given, char *stacks);
extern "C" const long stack_bytes;

// For tests to read, and the last to set.
extern "C" {
int emulated_waits, emulated_mallocs, emulated_usual_launches, emulated_general_launches;
int emulated_has_pools = 1;
}

static void require(bool holds, const char *what) {
    if (!holds) fprintf(stderr, "%s\n", what), _Exit(3);
}

static struct Allocations : std::map<const char *, size_t> {
    ~Allocations() { require(empty(), "device memory was not freed"); }
} allocations;

static bool on_device(const void *start, size_t size) {
    auto found = allocations.upper_bound((const char *)start);
    if (found-- == allocations.begin()) return false;
    return (const char *)start + size <= found->first + found->second;
}

static cudaStream_t only_stream;
static bool is_capturing;

static void require_stream(cudaStream_t stream) {
    require(stream == only_stream, "work on another stream than the caller's");
}

cudaError_t cudaGetDeviceCount(int *count) { return *count = 1, cudaSuccess; }
cudaError_t cudaGetDevice(int *device) { return *device = 0, cudaSuccess; }
cudaError_t cudaGetLastError() { return cudaSuccess; }
const char *cudaGetErrorString(cudaError_t) { return "out of memory"; }

cudaError_t cudaDeviceGetAttribute(int *value, cudaDeviceAttr attribute, int) {
    require(attribute == cudaDevAttrMemoryPoolsSupported, "an unknown attribute");
    return *value = emulated_has_pools, cudaSuccess;
}

cudaError_t cudaStreamCreate(cudaStream_t *stream) {
    return *stream = only_stream = (cudaStream_t)&only_stream, cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    require_stream(stream), require(!is_capturing, "a wait during capture");
    return emulated_waits++, cudaSuccess;
}

// Captured work runs at once, like any other.
cudaError_t cudaStreamBeginCapture(cudaStream_t, cudaStreamCaptureMode) {
    return is_capturing = true, cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t, cudaGraph_t *) {
    return is_capturing = false, cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t, cudaStreamCaptureStatus *status) {
    *status = is_capturing ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
    return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes *found, const void *pointer) {
    *found = {};
    found->type = on_device(pointer, 1) ? cudaMemoryTypeDevice : cudaMemoryTypeUnregistered;
    return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t *unused, size_t *total) {
    return *unused = *total = 1 << 24, cudaSuccess;
}

cudaError_t cudaMemPoolCreate(cudaMemPool_t *pool, const cudaMemPoolProps *properties) {
    require(emulated_has_pools && properties->allocType == cudaMemAllocationTypePinned &&
                properties->location.type == cudaMemLocationTypeDevice,
            "an invalid pool");
    return *pool = (cudaMemPool_t)&allocations, cudaSuccess;
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t, cudaMemPoolAttr, void *) { return cudaSuccess; }

static cudaError_t allocate(void **memory, size_t size) {
    if (size > 1 << 24) return cudaErrorMemoryAllocation;
    require(size && !posix_memalign(memory, 256, size), "an empty allocation");
    allocations[(char *)memset(*memory, 0xff, size)] = size;
    return cudaSuccess;
}

cudaError_t cudaMalloc(void **memory, size_t size) {
    return emulated_mallocs++, allocate(memory, size);
}

cudaError_t cudaMallocFromPoolAsync(void **memory, size_t size, cudaMemPool_t pool,
                                    cudaStream_t stream) {
    require_stream(stream), require(pool, "not a pool");
    return allocate(memory, size);
}

static cudaError_t release(void *memory) {
    require(allocations.erase((char *)memory), "not an allocation");
    return free(memory), cudaSuccess;
}

cudaError_t cudaFree(void *memory) { return emulated_waits++, release(memory); }

cudaError_t cudaFreeAsync(void *memory, cudaStream_t stream) {
    require_stream(stream), require(emulated_has_pools, "no stream-ordered allocator");
    return release(memory);
}

cudaError_t cudaMemsetAsync(void *memory, int value, size_t size, cudaStream_t stream) {
    require_stream(stream), require(on_device(memory, size), "a fill outside the device");
    return memset(memory, value, size), cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size, cudaMemcpyKind kind,
                            cudaStream_t stream) {
    require_stream(stream);
    require(!is_capturing || kind == cudaMemcpyDeviceToDevice, "a transfer during capture");
    require(on_device(to, size) == (kind != cudaMemcpyDeviceToHost), "a copy to the wrong place");
    require(on_device(from, size) == (kind != cudaMemcpyHostToDevice), "from the wrong place");
    return memcpy(to, from, size), cudaSuccess;
}

cudaError_t cudaMemcpy2DAsync(void *to, size_t pitch, const void *from, size_t step, size_t width,
                              size_t rows, cudaMemcpyKind kind, cudaStream_t stream) {
    require(width <= pitch && width <= step, "rows that overlap");
    for (size_t k = 0; k < rows; k++)
        cudaMemcpyAsync((char *)to + k * pitch, (const char *)from + k * step, width, kind, stream);
    return cudaSuccess;
}

cudaError_t cudaLaunchKernel(const void *function, dim3 grid, dim3 block, void **given, size_t,
                             cudaStream_t stream) {
    require_stream(stream);
    static void *stacks =
        mmap(0, stack_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    Dl_info symbol;
    require(dladdr(function, &symbol), "not a kernel");
    ++(strstr(symbol.dli_sname, "df_general_") ? emulated_general_launches : emulated_usual_launches);
    auto kernel =
        (const long *)dlsym(RTLD_DEFAULT, (std::string("about_") + symbol.dli_sname).c_str());
    require(grid.x && block.x && block.x <= *kernel, "a block beyond the launch bounds");
    const char *fault = launch(kernel, grid.x, block.x, given, (char *)stacks);
    return require(!fault, fault), cudaSuccess;
}

cublasStatus_t cublasCreate(cublasHandle_t *handle) {
    return *handle = (cublasHandle_t)&allocations, CUBLAS_STATUS_SUCCESS;
}
cublasStatus_t cublasDestroy(cublasHandle_t) { return CUBLAS_STATUS_SUCCESS; }

static cudaStream_t cublas_stream;
cublasStatus_t cublasSetStream(cublasHandle_t, cudaStream_t stream) {
    return cublas_stream = stream, CUBLAS_STATUS_SUCCESS;
}

template <class T>
static T &element(const void *matrix, bool is_turned, int leading, int i, int j) {
    require((is_turned ? j : i) < leading, "a leading dimension is too small");
    T *place = (T *)matrix + (is_turned ? j + i * leading : i + j * leading);
    return require(on_device(place, sizeof(T)), "a matrix outside the device"), *place;
}

#define GEMM(letter, Given, T)                                                                    \
    cublasStatus_t cublas##letter##gemmStridedBatched(                                            \
        cublasHandle_t, cublasOperation_t first, cublasOperation_t second, int m, int n,          \
        int depth, const Given *alpha, const Given *a, int lda, long long next_a, const Given *b, \
        int ldb, long long next_b, const Given *beta, Given *c, int ldc, long long next_c,        \
        int count) {                                                                              \
        require_stream(cublas_stream);                                                            \
        require(*(const T *)beta == T(), "a product that adds");                                  \
        for (; count--; a += next_a, b += next_b, c += next_c)                                    \
            for (int i = 0; i < m; i++)                                                           \
                for (int j = 0; j < n; j++) {                                                     \
                    T sum = 0;                                                                    \
                    for (int k = 0; k < depth; k++)                                               \
                        sum += element<T>(a, first, lda, i, k) * element<T>(b, second, ldb, k, j); \
                    element<T>(c, false, ldc, i, j) = *(const T *)alpha * sum;                    \
                }                                                                                 \
        return CUBLAS_STATUS_SUCCESS;                                                             \
    }
GEMM(S, float, float)
GEMM(D, double, double)
GEMM(C, cuComplex, std::complex<float>)
GEMM(Z, cuDoubleComplex, std::complex<double>)
