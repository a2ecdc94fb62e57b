// The ways to compute a convolution.
//
// A call runs the norm's statistics (norm/prologue), and then the algorithm that should be the fastest for its sizes.
// Each gets X through a Reader, which applies the norm, and gives Y to a Writer, which applies the epilogue. Only those
// two know how the tensors lie in memory.
//
// A new algorithm is declared below and listed in algorithm.cc, and benchmarks/cost.py then fits its line of rates.h.
// If it needs vector code, that goes in a *.isa.cc file of its own, and another layout of the weights goes in Weights.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <optional>
#include <vector>

#include "cpu/conv/weights.h"
#include "cpu/conv/writer.h"
#include "cpu/norm/prologue/prologue.h"
#include "cpu/runtime/pool.h"

namespace ortnorm::cpu::conv {

struct Convolution {
  const Geometry& geometry;
  const Weights& weights;
  const Prologue& input;
  const Output& output;
  const Isa& isa;
  const Pool& pool;
  std::int64_t threads;  // the most that the pool is likely to have; results must not depend on it

  // Null unless the weights may be rounded.
  const RoundedFilters* rounded_filters() const {
    return weights.balance ? &weights.rounded_filters.get(weights.packed, *weights.balance, geometry, isa, pool)
                           : nullptr;
  }
};

struct Input {
  // What must be done to X: nothing, a factor for each channel, or a norm, an activation or a conversion.
  enum Steps : std::uint8_t { kPlain, kScaled, kMapped };

  Steps steps;
  bool is_rectified;  // whether it is known to have passed a Relu
};

// All that the choice may depend on. The thread count is not among it, since algorithms round differently.
struct Problem {
  const Geometry& geometry;
  const std::optional<Scheme>& scheme;
  std::int64_t lanes;
  bool may_round;
  double rounded_peak;  // as gemm::rounded_peak gives it
  Input input;

  // How many vectors that many elements take.
  double vectors(std::int64_t count) const { return static_cast<double>(ceil_div(count, lanes)); }
};

// Counts of what takes an algorithm's time: first its vector multiply-adds, then whatever else is particular to it.
using Work = std::array<double, 8>;

// A multiply-add waits for the last one into the same sum, so a register tile of fewer than 8 sums takes as long as 8.
inline double stalled(double sums) { return std::max(1.0, 8 / sums); }

struct Algorithm {
  const char* name;
  std::optional<Work> (*work)(const Problem& problem);  // none if it is not for that problem
  void (*run)(const Convolution& convolution);
  const Algorithm* unrounded = nullptr;  // if this is the form of that one for fast precision
};

extern const Algorithm kPlanar;
extern const Algorithm kDirect;
extern const Algorithm kWinograd;
extern const Algorithm kIndirect;
extern const Algorithm kDepthwise;
extern const Algorithm kGrouped;
extern const Algorithm kPointwise;
extern const Algorithm kRoundedPlanar;
extern const Algorithm kRoundedWinograd;
extern const Algorithm kRoundedPointwise;

struct Estimate {
  const Algorithm* algorithm;
  std::array<double, 13> counts;  // its Work, and what all algorithms have
  double nanoseconds;
};

// For each algorithm that is for it. There is at least one, and a node takes the first.
std::vector<Estimate> estimates(const Problem& problem);

// Picks a node's algorithm, and remembers that for the last sizes: on a small layer, estimating would take longest.
class Chooser {
 public:
  // `are_constant` says whether every call has those weights. `input` must be the same in every call.
  const Algorithm& choose(const Geometry& geometry, const Weights& weights, Input input, const Isa& isa,
                          bool are_constant) const;

 private:
  // The one that ORTNORM_CONV names, for tests and benchmarks, or null.
  static const Algorithm* read_preferred();

  // It is taken wherever it has an estimate, and rounded if that has one too.
  const Algorithm* preferred_ = read_preferred();
  mutable std::atomic<std::uint64_t> last_{0};  // the sizes, and the algorithm's index in the lowest bits
};

}  // namespace ortnorm::cpu::conv
