// Runs an epilogue a short run at a time, so that each of its steps finds the last one's result in the first-level
// cache.
#pragma once

#include <cstdint>
#include <functional>

#include "core/broadcast.h"
#include "cpu/epilogue/loops.h"
#include "cpu/norm/hook.h"
#include "cpu/runtime/context.h"
#include "ops/epilogue/plan.h"

namespace ortnorm::cpu {

// C is the compute type. The plan's result must not be empty.
template <class C>
class Epilogue final : public Hook {
 public:
  // The elements [index, index + count) of X: where they are, or in `scratch`.
  using Load = std::function<const C*(std::int64_t index, std::int64_t count, C* scratch)>;

  Epilogue(const EpiloguePlan& plan, const Isa& isa);

  // For a plan that keeps places. `from` has X's type; if it is null, the plan's X is read.
  void apply(const void* from, std::int64_t begin, std::int64_t count, void* to) const override;

  // All of Y, from the plan's X or from `load`.
  void run(void* y, const Pool& pool) const;
  void run(void* y, const Pool& pool, const Load& load) const;

 private:
  // Of each operand, and last of V. Where operands are gathered, all are the index in Y.
  using Offsets = std::array<std::int64_t, kEpilogueOperands + 1>;

  const C* read(const void* x, std::int64_t index, std::int64_t count, C* scratch) const;
  template <class Loader>
  void make(std::int64_t begin, std::int64_t count, void* to, const Loader& load) const;
  template <class Loader>
  const C* gated(std::int64_t index, std::int64_t count, C* y, const Loader& load) const;
  const C* activated(const C* x, const Offsets& at, std::int64_t count, C* y) const;
  const C* combined(const C* v, const Offsets& at, std::int64_t count, C* y) const;
  Along<C> operand(EpilogueIn role, const Offsets& at, std::int64_t count, C* scratch, C absent = 0) const;
  Along<C> gathered(int index, std::int64_t begin, std::int64_t count, C* scratch) const;
  void write(const C* values, std::int64_t count, void* to) const;

  const EpiloguePlan& plan_;
  const Isa& isa_;
  const AllEpilogueLoops& all_;
  const EpilogueLoops<C>& loops_;
  Broadcast<kEpilogueOperands + 1> map_;
  // Where some operand's runs are short, a step goes over many at once, with that operand written out to match.
  bool gathers_;
  std::int64_t x_bytes_;  // of an element
  std::int64_t y_bytes_;
};

}  // namespace ortnorm::cpu
