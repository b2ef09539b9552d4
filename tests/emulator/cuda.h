// What CUDA gives a kernel, for g++. It is compiled with every source, so it includes little.
#include "threads.h"

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __shared__ static __attribute__((section("emulator_shared")))
#define __syncthreads() emulator::thread->barrier(__LINE__)
#define __builtin_assume(fact) ((fact) ? void() : emulator::thread->fail("a false assumption", __LINE__))
#define threadIdx emulator::thread->place
#define blockIdx emulator::thread->block
#define blockDim emulator::thread->block_size
#define gridDim emulator::thread->grid_size
#define __shfl_sync(mask, value, lane) emulator::shuffle(mask, value, lane, __LINE__)
#define __shfl_down_sync(mask, value, distance) __shfl_sync(mask, value, threadIdx.x % 32 + (distance))

template <class T> struct Same { typedef T type; };
template <class T> static inline T atomicAdd(T *place, typename Same<T>::type value) {
    const T old = *place;
    *place = old + value;
    return old;
}
template <class T> static inline void atomicMin(T *place, typename Same<T>::type value) {
    if (value < *place) *place = value;
}
template <class T> static inline void atomicMax(T *place, typename Same<T>::type value) {
    if (value > *place) *place = value;
}
template <class T>
static inline T atomicCAS(T *place, typename Same<T>::type expected, typename Same<T>::type value) {
    const T old = *place;
    if (old == expected) *place = value;
    return old;
}
static inline long long __mul64hi(long long a, long long b) { return (__int128)a * b >> 64; }

// <math.h> would take longer to compile than most kernels do.
#define UNARY(name)                                                                \
    static inline auto name(double a) { return __builtin_##name(a); }              \
    static inline auto name(float a) { return __builtin_##name##f(a); }            \
    static inline auto name##f(float a) { return __builtin_##name##f(a); }
#define BINARY(name, Double, Float)                                                \
    static inline auto name(double a, Double b) { return __builtin_##name(a, b); } \
    static inline auto name(float a, Float b) { return __builtin_##name##f(a, b); } \
    static inline auto name##f(float a, Float b) { return __builtin_##name##f(a, b); }
namespace math {
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan)
UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh)
UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(log) UNARY(log2) UNARY(log10) UNARY(log1p)
UNARY(sqrt) UNARY(cbrt) UNARY(erf) UNARY(erfc) UNARY(lgamma) UNARY(tgamma)
UNARY(fabs) UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(rint) UNARY(ilogb)
BINARY(pow, double, float) BINARY(atan2, double, float) BINARY(hypot, double, float)
BINARY(fmod, double, float) BINARY(copysign, double, float) BINARY(nextafter, double, float)
BINARY(ldexp, int, int)
static inline double fma(double a, double b, double c) { return __builtin_fma(a, b, c); }
static inline float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
static inline float fmaf(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
}  // namespace math
using namespace math;

namespace emulator {
static Thread *thread;  // the one that is running
static char never_empty __attribute__((section("emulator_shared"), used));
extern "C" char __start_emulator_shared[], __stop_emulator_shared[];

template <class T> static T shuffle(unsigned mask, T value, unsigned source, int line) {
    unsigned long long bits = 0;
    __builtin_memcpy(&bits, &value, sizeof value);
    bits = thread->shuffle(mask, bits, source, line);
    __builtin_memcpy(&value, &bits, sizeof value);
    return value;
}

template <class T> constexpr long signed_size = sizeof(T);  // negative for a pointer
template <class T> constexpr long signed_size<T *> = -(long)sizeof(T *);

template <auto kernel, class Type = decltype(kernel)> struct Adapter;
template <auto kernel, class... T> struct Adapter<kernel, void (*)(T...)> {
    static constexpr long sizes[] = {signed_size<T>..., 0};
    Adapter(T... values) { kernel(values...); }
    static void run(Thread *running, void **next) {
        thread = running;
        Adapter{*(T *)*next++...};  // braces evaluate in order
    }
};
}  // namespace emulator

#define EXPORT(name, most_threads)                                              \
    extern "C" const emulator::Kernel about_##name = {                          \
        most_threads, emulator::Adapter<name>::sizes, emulator::Adapter<name>::run, \
        emulator::__start_emulator_shared, emulator::__stop_emulator_shared};

// g++ calls these from the checks that -fsanitize adds.
struct Location { const char *file; int line; };
extern "C" void __ubsan_handle_type_mismatch_v1(void *at, void *) {
    emulator::thread->fail("a misaligned access", ((Location *)at)->line);
}
extern "C" void __ubsan_handle_out_of_bounds(void *at, void *) {
    emulator::thread->fail("an index outside a shared or private array", ((Location *)at)->line);
}
