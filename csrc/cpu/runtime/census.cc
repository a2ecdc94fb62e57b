#include "cpu/runtime/census.h"

#include <algorithm>

namespace ortnorm::cpu {
namespace {

constexpr std::uint64_t kProbeEvery = 16;

std::atomic<std::uint64_t> serials{0};
thread_local std::uint64_t counted_in = 0;

}  // namespace

Census::Count::Count(Census& census, const Pool& pool)
    : census_(census), pool_(pool), serial_(++serials), run_(census.runs_++) {}

Census::Count::~Count() {
  const std::int64_t seen = std::max<std::int64_t>(seen_, 1);
  if (seen > census_.most_) census_.most_ = seen;
}

Pool Census::Count::pool() {
  if (pool_.run == nullptr) return {};
  return {[](void* host, Pool::Task task, std::size_t count, void* closure) {
            Count& self = *static_cast<Count*>(host);
            self.pool_.for_each(static_cast<std::int64_t>(count), [&](std::int64_t index) {
              if (counted_in != self.serial_) ++self.seen_;
              counted_in = self.serial_;
              task(closure, index);
            });
          },
          this};
}

std::int64_t Census::Count::threads() const {
  const std::int64_t machine = pool_.most_threads();
  if (pool_.run == nullptr || pool_.threads != 0) return machine;
  const std::int64_t most = census_.most_;
  const bool probes = run_ < 3 || run_ % kProbeEvery == 0;
  return most == 0 ? machine : std::min(probes ? 2 * most : most, machine);
}

}  // namespace ortnorm::cpu
