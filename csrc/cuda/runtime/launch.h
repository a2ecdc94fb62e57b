// Checked calls of the CUDA runtime.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "core/tensor.h"
#include "cuda/runtime/device.h"

namespace ortnorm::cuda {

inline constexpr int kWarp = 32;
inline constexpr unsigned kAllLanes = 0xffffffffU;
inline constexpr std::int64_t kMaxBlocks = 0x7fffffff;
// What a block may use on any device, without asking.
inline constexpr int kPlainSharedBytes = 48 * 1024;

void check(cudaError_t status, const char* action);

// Of the current device.
int device_attribute(cudaDeviceAttr attribute);

// The most shared memory that a block can have on the current device.
inline int shared_limit() { return device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin); }

struct Grid {
  std::int64_t blocks;
  int threads;
  int shared_bytes = 0;
  // The blocks may start before the previous launch has ended, which must be ours, and wait for it as overlap.cuh says.
  bool overlaps = false;
};

// Whether the code that the current device runs has the waits of overlap.cuh, and its driver can capture them.
bool can_overlap();

template <class Arguments>
void launch(void (*kernel)(Arguments), const Grid& grid, const Context& context, const Arguments& arguments) {
  if (grid.shared_bytes > kPlainSharedBytes) {
    // Always the same value, so that threads that launch at once do not undo each other.
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_limit()),
          "raising a kernel's shared memory");
  }
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(static_cast<unsigned>(grid.blocks));
  config.blockDim = dim3(grid.threads);
  config.dynamicSmemBytes = grid.shared_bytes;
  config.stream = static_cast<cudaStream_t>(context.stream);
  cudaLaunchAttribute overlap{};
  if (grid.overlaps && can_overlap()) {
    overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    overlap.val.programmaticStreamSerializationAllowed = 1;
    config.attrs = &overlap;
    config.numAttrs = 1;
  }
  check(cudaLaunchKernelEx(&config, kernel, arguments), "launching a kernel");
}

template <class T>
T* allocate(const Context& context, std::int64_t count) {
  return static_cast<T*>(context.allocate(count * static_cast<std::int64_t>(sizeof(T))));
}

inline bool aligned_for_packs(const void* data) { return reinterpret_cast<std::uintptr_t>(data) % 16 == 0; }

}  // namespace ortnorm::cuda
