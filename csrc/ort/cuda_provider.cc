// The CUDA kernels on the execution provider's stream and allocator.
#include <memory>
#include <vector>

#include "cuda/runtime/device.h"
#include "ort/api.h"
#include "ort/provider.h"

namespace ortnorm::ort {
namespace {

const OrtMemoryInfo* memory_of_first_input(const OrtKernelContext* kernel) {
  const OrtValue* input = nullptr;
  check(api().KernelContext_GetInput(kernel, 0, &input));
  const OrtMemoryInfo* memory = nullptr;
  check(api().GetTensorMemoryInfo(input, &memory));
  return memory;
}

int device_of(const OrtMemoryInfo* memory) {
  int id = 0;
  check(api().MemoryInfoGetId(memory, &id));
  return id;
}

// The CUDA provider selects its device for the calling thread, but its plugin form does not for a custom op.
//
// Scratch goes back to the arena as soon as the kernels are queued, as that of onnxruntime's own kernels does: the
// arena knows its stream, and hands it out again only to work that comes later.
class Device {
 public:
  explicit Device(OrtKernelContext* kernel) : kernel_(kernel) {
    check(api().KernelContext_GetGPUComputeStream(kernel_, &stream_));
  }
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  ~Device() {
    for (void* buffer : buffers_) succeeded(api().AllocatorFree(allocator_, buffer));
    if (allocator_ != nullptr) api().ReleaseAllocator(allocator_);
  }

  cuda::Context context() {
    return {stream_, [this](std::int64_t bytes) { return allocate(bytes); }};
  }

 private:
  void* allocate(std::size_t bytes) {
    if (bytes == 0) return nullptr;
    if (allocator_ == nullptr) check(api().KernelContext_GetAllocator(kernel_, memory_, &allocator_));
    buffers_.reserve(buffers_.size() + 1);
    void* buffer = nullptr;
    // GetScratchBuffer crashes some runtimes when the node has no stream.
    check(stream_ != nullptr ? api().KernelContext_GetScratchBuffer(kernel_, memory_, bytes, &buffer)
                             : api().AllocatorAlloc(allocator_, bytes, &buffer));
    if (buffer == nullptr) throw std::bad_alloc();
    return buffers_.emplace_back(buffer);
  }

  OrtKernelContext* kernel_;
  const OrtMemoryInfo* memory_ = memory_of_first_input(kernel_);
  cuda::DeviceScope scope_{device_of(memory_)};
  void* stream_ = nullptr;
  OrtAllocator* allocator_ = nullptr;
  std::vector<void*> buffers_;
};

class CudaRunner final : public Runner {
 public:
  CudaRunner(const Operator& op, const Node& node) : kernel_(op.cuda.create(node, {})) {}

  void run(Call& call, OrtKernelContext* context) const override { kernel_->run(call, Device(context).context()); }

 private:
  std::unique_ptr<Kernel<cuda::Context>> kernel_;
};

bool serves(const Operator& op) { return static_cast<bool>(op.cuda); }

std::unique_ptr<Runner> create(const Operator& op, const Node& node) { return std::make_unique<CudaRunner>(op, node); }

}  // namespace

const Provider kCudaProvider = {"CUDAExecutionProvider", false, serves, create};

}  // namespace ortnorm::ort
