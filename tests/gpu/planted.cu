// Kernels for test_model.py. Each bad one differs from a good one by a single fault.
#define PLACE (blockIdx.x * blockDim.x + threadIdx.x)
#define GRID (gridDim.x * blockDim.x)
#define ARRAYS const float *__restrict__ x, float *__restrict__ y, int n
struct __align__(16) Four { float a, b, c, d; };

extern "C" __global__ void copy(ARRAYS) {
    ((Four *)y)[PLACE] = ((const Four *)x)[PLACE];
}

// Its grid decides whether it has enough threads.
extern "C" __global__ void looping_copy(ARRAYS) {
    for (int i = PLACE; i < n / 4; i += GRID)
        ((Four *)y)[i] = ((const Four *)x)[i];
}

extern "C" __global__ void narrow_copy(ARRAYS) {
    y[PLACE] = x[PLACE];
}

extern "C" __global__ void strided_copy(ARRAYS) {
    ((Four *)y)[PLACE] = ((const Four *)x)[PLACE ^ (threadIdx.x % 2 * 32)];
}

struct Unaligned { double a, b; };
extern "C" __global__ void unaligned_copy(ARRAYS) {
    ((Unaligned *)y)[PLACE] = ((const Unaligned *)x)[PLACE];
}

extern "C" __global__ void indexed_privately(ARRAYS) {
    Four v = ((const Four *)x)[PLACE];
    float own[32] = {v.a, v.b, v.c};
#pragma unroll 1
    for (int k = 0; k < n % 31; k++) own[k] += v.d;
    v.a = own[n % 32];
    ((Four *)y)[PLACE] = v;
}

extern "C" __global__ void hashing(ARRAYS) {
    Four v = ((const Four *)x)[PLACE];
    unsigned hash = PLACE;
#pragma unroll
    for (int k = 0; k < 100; k++) hash = (hash ^ hash >> 7) * n;
    v.a += hash;
    ((Four *)y)[PLACE] = v;
}

extern "C" __global__ void dividing(ARRAYS) {
    for (int i = PLACE; i < n / 4; i += GRID) {
        Four v = ((const Four *)x)[i];
        v.a += n / (i + 1);
        ((Four *)y)[i] = v;
    }
}

static __device__ __forceinline__ void transposed(ARRAYS, int pitch) {
    __shared__ float tile[32 * 33];
    const int row = threadIdx.x / 32, column = threadIdx.x % 32, first = blockIdx.x * 1024 + threadIdx.x;
#pragma unroll
    for (int k = 0; k < 32; k += 8) tile[(row + k) * pitch + column] = x[first + 32 * k];
    __syncthreads();
#pragma unroll
    for (int k = 0; k < 32; k += 8) y[first + 32 * k] = tile[column * pitch + row + k];
}
extern "C" __global__ void padded_tile(ARRAYS) { transposed(x, y, n, 33); }
extern "C" __global__ void square_tile(ARRAYS) { transposed(x, y, n, 32); }

static __device__ __forceinline__ void multiplied(ARRAYS, bool is_fused) {
    __shared__ float tile[512];
    Four v = ((const Four *)x)[PLACE];
#pragma unroll 1
    for (int step = 0; step < 4; step++) {
        tile[threadIdx.x] = v.a, tile[threadIdx.x + 256] = v.b;
        __syncthreads();
#pragma unroll 1
        for (int k = 0; k < 8; k++) {
            const float a = tile[k], b = tile[8 + threadIdx.x + k];
            v.a = is_fused ? fmaf(a, b, v.a) : a * b + v.a;
        }
        __syncthreads();
    }
    ((Four *)y)[PLACE] = v;
}
extern "C" __global__ void fused_product(ARRAYS) { multiplied(x, y, n, true); }
extern "C" __global__ void unfused_product(ARRAYS) { multiplied(x, y, n, false); }

__device__ Four incremented(Four v) { return {v.a + 1, v.b + 1, v.c + 1, v.d + 1}; }
extern "C" __global__ void increment(ARRAYS) {
    ((Four *)y)[PLACE] = incremented(((Four *)y)[PLACE]);
}
