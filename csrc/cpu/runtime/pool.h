// The parallel-for that the host lends to the kernels.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <thread>

#include "core/tensor.h"

namespace ortnorm::cpu {

// Sums are split by the shapes alone, so results do not depend on the thread count.
struct Pool {
  using Task = void (*)(void* closure, std::size_t index);

  // Calls task(closure, i) for every i < count and waits for them. Null: this thread alone.
  void (*run)(void* host, Task task, std::size_t count, void* closure) = nullptr;
  void* host = nullptr;
  int threads = 0;  // 0 if the host does not say

  // Calls f(i) for every i < count. An exception from a task is thrown here, not through the host.
  template <class F>
  void for_each(std::int64_t count, const F& f) const {
    if (run == nullptr || count <= 1) {
      for (std::int64_t index = 0; index < count; ++index) f(index);
      return;
    }
    struct Closure {
      const F& f;
      std::atomic<bool> failed{false};
      std::exception_ptr error{};
    } closure{f};
    const Task task = [](void* pointer, std::size_t index) {
      auto& self = *static_cast<Closure*>(pointer);
      try {
        self.f(static_cast<std::int64_t>(index));
      } catch (...) {
        if (!self.failed.exchange(true)) self.error = std::current_exception();
      }
    };
    run(host, task, static_cast<std::size_t>(count), &closure);
    if (closure.error) std::rethrow_exception(closure.error);
  }

  // Cuts `count` items of `item_bytes` each into tasks, and calls f(first item, item count) for each.
  template <class F>
  void for_ranges(std::int64_t count, std::int64_t item_bytes, const F& f) const {
    const std::int64_t size = items_per_task(count, item_bytes);
    for_each(ceil_div(count, size), [&](std::int64_t task) { f(task * size, std::min(size, count - task * size)); });
  }

  // Handing work to another thread costs about as much as 32 KB of it. Tasks grow with the tensor, up to a size that
  // still leaves plenty for a large machine.
  static std::int64_t items_per_task(std::int64_t count, std::int64_t item_bytes) {
    const std::int64_t bytes = count * item_bytes;
    const std::int64_t tasks = bytes / std::clamp<std::int64_t>(bytes / 64, 32 << 10, 256 << 10);
    return std::max<std::int64_t>(ceil_div(count, std::max<std::int64_t>(tasks & ~1, 1)), 1);
  }

  // The most threads that could take a task.
  std::int64_t most_threads() const {
    static const std::int64_t machine = std::max(std::thread::hardware_concurrency(), 1U);
    return run == nullptr ? 1 : (threads != 0 ? threads : machine);
  }

  // items_per_task for work that takes a while to get up to speed, and whose cut has no say in its bits: a few tasks
  // for each thread, of up to 1 MB.
  std::int64_t items_per_span(std::int64_t count, std::int64_t item_bytes) const {
    const std::int64_t tasks = std::max(4 * most_threads(), count * item_bytes >> 20);
    return std::max(ceil_div(count, tasks), items_per_task(count, item_bytes));
  }
};

}  // namespace ortnorm::cpu
