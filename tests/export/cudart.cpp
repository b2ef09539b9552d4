// As much of the CUDA runtime and cuBLAS as an export calls, with the emulator for a device.
// It is compiled against NVIDIA's headers, and ends the process at a pointer into the wrong memory.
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

cudaError_t cudaGetDeviceCount(int *count) { return *count = 1, cudaSuccess; }
cudaError_t cudaGetDevice(int *device) { return *device = 0, cudaSuccess; }
cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaSuccess; }
cudaError_t cudaGetLastError() { return cudaSuccess; }
const char *cudaGetErrorString(cudaError_t) { return "out of memory"; }

cudaError_t cudaMalloc(void **memory, size_t size) {
    if (size > 1 << 24) return cudaErrorMemoryAllocation;
    require(size && !posix_memalign(memory, 256, size), "an empty allocation");
    allocations[(char *)memset(*memory, 0xff, size)] = size;
    return cudaSuccess;
}

cudaError_t cudaFree(void *memory) {
    require(allocations.erase((char *)memory), "not an allocation");
    return free(memory), cudaSuccess;
}

cudaError_t cudaMemcpy(void *to, const void *from, size_t size, cudaMemcpyKind kind) {
    require(on_device(to, size) == (kind != cudaMemcpyDeviceToHost), "a copy to the wrong place");
    require(on_device(from, size) == (kind != cudaMemcpyHostToDevice), "from the wrong place");
    return memcpy(to, from, size), cudaSuccess;
}

cudaError_t cudaMemcpy2D(void *to, size_t pitch, const void *from, size_t step, size_t width,
                         size_t rows, cudaMemcpyKind kind) {
    require(width <= pitch && width <= step, "rows that overlap");
    for (size_t k = 0; k < rows; k++)
        cudaMemcpy((char *)to + k * pitch, (const char *)from + k * step, width, kind);
    return cudaSuccess;
}

cudaError_t cudaLaunchKernel(const void *function, dim3 grid, dim3 block, void **given, size_t,
                             cudaStream_t) {
    static void *stacks =
        mmap(0, stack_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    Dl_info symbol;
    require(dladdr(function, &symbol), "not a kernel");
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
