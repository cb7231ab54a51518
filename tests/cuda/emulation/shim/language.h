// The keywords, types and built-in functions of CUDA C++ that gsplat uses.
#pragma once

#include <math.h>
#include <stdlib.h>

#include <bit>
#include <optional>
#include <type_traits>

#include "launch.h"

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static // only one block exists at a time

// A GPU approximates these. Here they are exact.
#define __expf expf
#define __logf logf

#define cudaSuccess 0
#define cudaFuncSetAttribute(...) cudaSuccess // it asks for shared memory, which Launch checks

struct uint2 {
    unsigned x, y;
};
struct int2 {
    int x, y;
};
struct float2 {
    float x, y;
};
struct alignas(16) uint4 {
    unsigned x, y, z, w;
};
struct alignas(8) ushort4 {
    unsigned short x, y, z, w;
};
struct __half;
struct __nv_bfloat16;

#define __popcll std::popcount<uint64_t>
inline unsigned __float_as_uint(float x) { return std::bit_cast<unsigned>(x); }
inline float __fdiv_rn(float x, float y) { return x / y; }
inline float __fmul_rn(float x, float y) { return x * y; }
inline float __frsqrt_rn(float x) { return 1 / sqrtf(x); }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
template <class T> T rsqrt(T x) { return 1 / sqrt(x); }

// CUDA's min and max mix types, and drop a NaN where std::min may keep it.
template <class A, class B, class Common = std::common_type_t<A, B>> Common min(A a, B b) {
    if constexpr (std::is_floating_point_v<Common>) return fmin(Common(a), Common(b));
    else return std::min<Common>(a, b);
}

template <class A, class B, class Common = std::common_type_t<A, B>> Common max(A a, B b) {
    if constexpr (std::is_floating_point_v<Common>) return fmax(Common(a), Common(b));
    else return std::max<Common>(a, b);
}

inline void __syncwarp() { emulation::wait(emulation::State::AtWarpBarrier); }
inline void __syncthreads() { emulation::wait(emulation::State::AtBlockBarrier); }

inline int __syncthreads_count(int predicate) {
    return emulation::block_sum(predicate != 0, emulation::block_size);
}

inline int __syncthreads_or(int predicate) { return __syncthreads_count(predicate) > 0; }

namespace cuda {

namespace std = ::std;
template <class T> constexpr T ceil_div(T a, T b) { return (a + b - 1) / b; }

} // namespace cuda

namespace emulation {

// A GPU's conversion saturates, and takes NaN to 0. On x86 a negative number would wrap around.
inline uint32_t to_unsigned(double x) { return x > 0 ? uint32_t(std::min(x, double(UINT32_MAX))) : 0; }

} // namespace emulation
