// Puts the CUDA provider's adapter in the CPU provider's place, where any onnxruntime will call it.
#include "ort/provider.h"

#include "device.h"
#include "ort/api.h"

namespace ortnorm {

// kCudaProvider is a constant, so it is there before this is initialized.
const ort::Provider ort::kCpuProvider = {"CPUExecutionProvider", true, kCudaProvider.serves, kCudaProvider.create};

}  // namespace ortnorm

using ortnorm::ort::Api;
using ortnorm::ort::Status;

namespace {

Api real;
void* given_stream;
int given_device;
int scratch_buffers;
int unfreed;

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

// From now on nodes seem to have this stream, or none for null, and their scratch is counted. The plugin must have been
// registered. A node on the CPU has no stream to tie scratch to, so the plain allocator stands in for that.
void pretend_stream(void* stream) {
  auto& slots = const_cast<Api&>(ortnorm::ort::api());
  if (real.AllocatorFree == nullptr) real = slots;
  given_stream = stream;
  scratch_buffers = 0;
  slots.KernelContext_GetGPUComputeStream = [](const OrtKernelContext*, void** out) {
    *out = given_stream;
    return Status{};
  };
  slots.AllocatorAlloc = [](OrtAllocator* allocator, std::size_t bytes, void** out) {
    ++unfreed;
    return real.AllocatorAlloc(allocator, bytes, out);
  };
  slots.KernelContext_GetScratchBuffer = [](const OrtKernelContext* context, const OrtMemoryInfo* memory,
                                            std::size_t bytes, void** out) {
    ++scratch_buffers;
    OrtAllocator* allocator = nullptr;
    Status status = real.KernelContext_GetAllocator(context, memory, &allocator);
    if (status == nullptr) status = ortnorm::ort::api().AllocatorAlloc(allocator, bytes, out);
    real.ReleaseAllocator(allocator);
    return status;
  };
  slots.AllocatorFree = [](OrtAllocator* allocator, void* buffer) {
    --unfreed;
    return real.AllocatorFree(allocator, buffer);
  };
  emulation::device = {};
}

// After pretend_stream: tensors seem to be on this device.
void pretend_device(int id) {
  given_device = id;
  const_cast<Api&>(ortnorm::ort::api()).MemoryInfoGetId = [](const OrtMemoryInfo*, int* out) {
    *out = given_device;
    return Status{};
  };
}

void stop_pretending() {
  if (real.AllocatorFree != nullptr) const_cast<Api&>(ortnorm::ort::api()) = real;
  emulation::device = {};
}

int count_stream_scratch() { return scratch_buffers; }
int count_unfreed() { return unfreed; }
void break_launches() { emulation::device.broken = true; }

int current_device() { return emulation::device.current; }
int device_of_last_launch() { return emulation::device.launches.back().device; }

int count_launches_on(void* stream) {
  int count = 0;
  for (const auto& launch : emulation::device.launches)
    count += launch.stream == reinterpret_cast<std::uintptr_t>(stream);
  return count;
}
}
#pragma GCC visibility pop
