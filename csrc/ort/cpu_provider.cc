// The CPU kernels on the session's threads and allocator.
#include <memory>

#include "cpu/runtime/dispatch.h"
#include "ort/api.h"
#include "ort/provider.h"

namespace ortnorm::ort {
namespace {

void parallel_for(void* context, cpu::Pool::Task task, std::size_t count, void* closure) {
  check(api().KernelContext_ParallelFor(static_cast<OrtKernelContext*>(context), task, count, 0, closure));
}

std::shared_ptr<void> from_arena(void* context, std::size_t bytes) {
  static const OrtMemoryInfo* const kMemory = [] {
    OrtMemoryInfo* memory = nullptr;
    check(api().CreateCpuMemoryInfo(AllocatorType::kArena, MemoryType::kDefault, &memory));
    return memory;
  }();
  OrtAllocator* made = nullptr;
  check(api().KernelContext_GetAllocator(static_cast<OrtKernelContext*>(context), kMemory, &made));
  const std::shared_ptr<OrtAllocator> allocator(made, api().ReleaseAllocator);
  void* buffer = nullptr;
  check(api().AllocatorAlloc(made, bytes, &buffer));
  if (buffer == nullptr) throw std::bad_alloc();
  return {buffer, [allocator](void* used) { succeeded(api().AllocatorFree(allocator.get(), used)); }};
}

class CpuRunner final : public Runner {
 public:
  CpuRunner(const Operator& op, const Node& node) : kernel_(op.cpu.create(node, {isa_, {}})) {}

  void run(Call& call, OrtKernelContext* context) const override {
    kernel_->run(call, {isa_, {parallel_for, context}, {from_arena, context}});
  }

 private:
  const cpu::Isa& isa_ = cpu::select_isa();
  std::unique_ptr<Kernel<cpu::Context>> kernel_;
};

bool serves(const Operator& op) { return static_cast<bool>(op.cpu); }

std::unique_ptr<Runner> create(const Operator& op, const Node& node) { return std::make_unique<CpuRunner>(op, node); }

}  // namespace

const Provider kCpuProvider = {"CPUExecutionProvider", true, serves, create};

}  // namespace ortnorm::ort
