// What a host lends to a CUDA kernel. Callers need no CUDA header.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

namespace ortnorm::cuda {

// The widest access to device memory.
inline constexpr int kPackBytes = 16;

// Entry points queue work on the stream and return: they never wait for the device, so a CUDA graph can capture them.
// A launch that fails throws std::runtime_error.
struct Context {
  void* stream = nullptr;  // a cudaStream_t of the current device
  // Scratch on that device, aligned to 16 bytes, which must last until the work queued by this call has run.
  std::function<void*(std::int64_t bytes)> allocate;
};

// 0 when there is no driver.
int device_count();

// Why the kernels cannot run on a device, such as one that this build has no code for.
std::optional<std::string> obstacle(int device);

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
