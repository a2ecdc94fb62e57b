// What a host lends to a CPU kernel.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "cpu/runtime/isa.h"
#include "cpu/runtime/pool.h"

namespace ortnorm::cpu {

// For scratch that is as large as a tensor, which a thread must not keep as it does a workspace.
struct Allocator {
  std::shared_ptr<void> (*allocate)(void* host, std::size_t bytes) = [](void* /*host*/, std::size_t bytes) {
    return std::shared_ptr<void>(::operator new(bytes), [](void* used) { ::operator delete(used); });
  };
  void* host = nullptr;

  // Uninitialized. `count` is not 0.
  std::shared_ptr<float> floats(std::int64_t count) const {
    return std::static_pointer_cast<float>(allocate(host, count * sizeof(float)));
  }
};

// A kernel is run with the instruction set that it was made with. While it is made, the pool is the calling thread.
struct Context {
  const Isa& isa;
  Pool pool;
  Allocator allocator{};
};

}  // namespace ortnorm::cpu
