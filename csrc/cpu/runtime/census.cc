#include "cpu/runtime/census.h"

#include <algorithm>

namespace ortnorm::cpu {
namespace {

constexpr std::uint64_t kProbeEvery = 16;
constexpr std::uint64_t kDecayEvery = 4 * kProbeEvery;

// A pool's threads first come here at about the same time, so their numbers are neighbours and their bits differ.
std::atomic<unsigned> threads_met{0};
thread_local const unsigned kThreadNumber = threads_met++;

}  // namespace

Census::Count::Count(Census& census, const Context& context)
    : census_(census),
      pool_(context.pool),
      counting_{context.isa, {pool_.run == nullptr ? nullptr : run_counting, this}, context.allocator},
      run_(census.runs_++) {}

// Concurrent runs may lose an update, which the next run makes again.
Census::Count::~Count() {
  std::int64_t seen = 0;
  for (const auto& bits : seen_) seen += bits != 0 ? __builtin_popcountll(bits) : 0;
  seen = std::max<std::int64_t>(seen, 1);
  if (seen > census_.lately_) census_.lately_ = seen;
  if (seen > census_.most_) census_.most_ = seen;
  if ((run_ + 1) % kDecayEvery == 0) census_.most_ = std::max(census_.lately_.exchange(0), census_.most_ / 2);
}

void Census::Count::run_counting(void* host, Pool::Task task, std::size_t count, void* closure) {
  const Count& self = *static_cast<const Count*>(host);
  self.pool_.for_each(static_cast<std::int64_t>(count), [&](std::int64_t index) {
    std::atomic<std::uint64_t>& bits = self.seen_[kThreadNumber / 64 % self.seen_.size()];
    if (const std::uint64_t own = std::uint64_t{1} << kThreadNumber % 64; (bits & own) == 0) bits |= own;
    task(closure, index);
  });
}

std::int64_t Census::Count::threads() const {
  const std::int64_t machine = pool_.most_threads();
  if (pool_.run == nullptr || pool_.threads != 0) return machine;
  const std::int64_t most = census_.most_;
  const bool probes = run_ < 3 || run_ % kProbeEvery == 0;
  return most == 0 ? machine : std::min(probes ? 2 * most : most, machine);
}

}  // namespace ortnorm::cpu
