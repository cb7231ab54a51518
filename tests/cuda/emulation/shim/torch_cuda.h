// What gsplat takes from the CUDA side of torch, on top of the CPU side.
#pragma once

// These parse much faster than torch/extension.h, which also holds the whole C++ front end.
#include <ATen/ATen.h>
#include <c10/core/CPUAllocator.h>
#include <torch/csrc/utils/pybind.h>

namespace torch {

using namespace at;
constexpr auto kInt32 = kInt, kInt64 = kLong, kFloat32 = kFloat;

} // namespace torch

// Fibers switch only at barriers, so every addition is atomic.
template <class T, class Addend> void gpuAtomicAdd(T *address, Addend value) { *address += value; }

namespace at::cuda {

using CUDAStream = int;
inline CUDAStream getCurrentCUDAStream() { return 0; }

struct OptionalCUDAGuard {
    template <class Device> explicit OptionalCUDAGuard(Device) {}
};

} // namespace at::cuda

namespace c10::cuda::CUDACachingAllocator {

inline c10::Allocator *get() { return c10::GetCPUAllocator(); }

} // namespace c10::cuda::CUDACachingAllocator
