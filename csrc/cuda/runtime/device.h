// The ops on a CUDA device. Callers need no CUDA header.
#pragma once

#include <cstdint>
#include <functional>

#include "core/tensor.h"
#include "ops/norm/plan.h"

namespace ortnorm::cuda {

struct Context {
  void* stream = nullptr;  // a cudaStream_t of the current device
  // Scratch on that device, aligned to 16 bytes, which must last until the work queued by this call has run.
  std::function<void*(std::int64_t bytes)> allocate;
};

// These queue work on the stream and return: they never wait for the device, so a CUDA graph can capture them.
// A launch that fails throws std::runtime_error.
void run_norm(const NormPlan& plan, const Outputs& outputs, const Context& context);
void run_pow(const Tensor& base, const Tensor& exponent, const Dims& shape, void* result, const Context& context);
void write_sizes(const std::int64_t* sizes, std::int64_t count, std::int64_t* result, const Context& context);

// 0 when there is no driver.
int device_count();

// Makes a device the calling thread's current one for a while.
class DeviceScope {
 public:
  explicit DeviceScope(int device);
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope();

 private:
  int device_;
  int previous_ = 0;
};

}  // namespace ortnorm::cuda
