#include "cpu/runtime/workspace.h"

#include <algorithm>
#include <array>
#include <memory>
#include <new>

#if defined(__linux__)
#include <sys/mman.h>
#elif defined(__MINGW32__)
#include <windows.h>
#endif

namespace ortnorm::cpu {
namespace {

constexpr std::size_t kHugePage = 2 << 20;

struct Free {
  void operator()(float* p) const { ::operator delete(p, std::align_val_t{kHugePage}); }
};

struct Buffer {
  std::unique_ptr<float, Free> data;
  std::size_t bytes = 0;
};

using Buffers = std::array<Buffer, 6>;

Buffers& of_this_thread() {
#if defined(__MINGW32__)
  // MinGW frees the memory of a thread_local before it runs the destructor.
  static const DWORD slot = FlsAlloc([](void* buffers) { delete static_cast<Buffers*>(buffers); });
  if (FlsGetValue(slot) == nullptr) {
    auto made = std::make_unique<Buffers>();
    if (FlsSetValue(slot, made.get()) == FALSE) throw std::bad_alloc();
    return *made.release();
  }
  return *static_cast<Buffers*>(FlsGetValue(slot));
#else
  thread_local Buffers buffers;
  return buffers;
#endif
}

}  // namespace

void prefer_huge_pages([[maybe_unused]] void* memory, [[maybe_unused]] std::size_t bytes) {
#if defined(__linux__)
  if (std::align(kHugePage, kHugePage, memory, bytes) != nullptr) {
    madvise(memory, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
  }
#endif
}

float* workspace(Workspace which, std::int64_t floats) {
  Buffer& buffer = of_this_thread()[static_cast<int>(which)];
  if (const std::size_t needed = floats * sizeof(float); needed > buffer.bytes) {
    const std::size_t bytes = (needed + kHugePage - 1) / kHugePage * kHugePage;
    buffer = {};
    buffer.data.reset(static_cast<float*>(::operator new(bytes, std::align_val_t{kHugePage})));
    buffer.bytes = bytes;
    prefer_huge_pages(buffer.data.get(), bytes);
    std::fill_n(buffer.data.get(), floats, 0.0F);  // Idle lanes sum what is there, and denormals would be slow.
  }
  return buffer.data.get();
}

}  // namespace ortnorm::cpu
