// What gsplat takes from the CUDA side of torch, on top of the CPU side.
#pragma once

// These parse much faster than torch/extension.h, which also holds the whole C++ front end.
#include <ATen/ATen.h>
#include <c10/core/CPUAllocator.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/csrc/utils/pybind.h>
#include <torch/custom_class.h>
#include <torch/library.h>

namespace torch {

using namespace at;
constexpr auto kInt32 = kInt, kInt64 = kLong, kFloat32 = kFloat;

} // namespace torch

// Fibers switch only at barriers, so every addition is atomic.
template <class T, class Addend> void gpuAtomicAdd(T *address, Addend value) { *address += value; }
#define atomicAdd_system gpuAtomicAdd

#define C10_CUDA_KERNEL_LAUNCH_CHECK() // Launch throws

// gsplat 1.6 calls CUDA's runtime only to spread one tensor over several GPUs. That code has to compile, and no more.
#define C10_CUDA_CHECK(...) TORCH_CHECK(false, "CUDA's runtime is not emulated")
#define C10_CUDA_CHECK_WARN(...)
#define CUDART_VERSION 12080
using cudaEvent_t = void *;

namespace c10::cuda {

struct CUDAStream {
    operator int() const { return 0; }
    Device device() const { return kCPU; }
};
inline CUDAStream getCurrentCUDAStream(int /*device*/ = 0) { return {}; }
inline CUDAStream getStreamFromPool(bool /*urgent*/, int /*device*/) { return {}; }
inline DeviceIndex device_count() { return 1; }

} // namespace c10::cuda

using cudaStream_t = c10::cuda::CUDAStream;

namespace at::cuda {

using namespace c10::cuda;

struct OptionalCUDAGuard {
    template <class Device> explicit OptionalCUDAGuard(Device) {}
};

} // namespace at::cuda

namespace c10::cuda::CUDACachingAllocator {

inline c10::Allocator *get() { return c10::GetCPUAllocator(); }

} // namespace c10::cuda::CUDACachingAllocator
