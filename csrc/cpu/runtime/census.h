// How many threads a host's pool has. onnxruntime does not say, so a kernel counts those that take its tasks.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "cpu/runtime/context.h"

namespace ortnorm::cpu {

// For cutting work where the cut has no say in the result's bits.
class Census {
 public:
  // One run of the kernel.
  class Count {
   public:
    Count(Census& census, const Context& context);
    Count(const Count&) = delete;
    Count& operator=(const Count&) = delete;
    ~Count();

    // The host's, with a pool that counts.
    const Context& context() const { return counting_; }
    // How many threads to cut for. Unless the pool says: at first the machine's, and then the most that were seen
    // lately. Now and then it is twice that, so that more can show.
    std::int64_t threads() const;

   private:
    static void run_counting(void* host, Pool::Task task, std::size_t count, void* closure);

    Census& census_;
    const Pool& pool_;
    const Context counting_;
    std::uint64_t run_;
    mutable std::array<std::atomic<std::uint64_t>, 4> seen_{};  // a bit for each thread
  };

 private:
  std::atomic<std::int64_t> most_{0};
  std::atomic<std::int64_t> lately_{0};  // the most since `most_` last decayed
  std::atomic<std::uint64_t> runs_{0};
};

}  // namespace ortnorm::cpu
