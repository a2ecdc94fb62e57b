// The tensor that a norm reads: X itself, or what joining, adding and a head make of it, piece by piece.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "core/broadcast.h"
#include "cpu/norm/hook.h"
#include "cpu/norm/loops.h"
#include "cpu/norm/sweep/loops.h"
#include "cpu/runtime/scratch.h"
#include "ops/norm/plan.h"

namespace ortnorm::cpu {

// Runs of one channel that are shorter than this get coefficients element by element.
inline constexpr std::int64_t kMinRun = 16;

// A tile of Sum or Y, by the flat index of its first element.
struct Region {
  std::int64_t begin;
  std::int64_t rows;
  std::int64_t width;
  std::int64_t stride;

  static Region dense(std::int64_t begin, std::int64_t rows, std::int64_t width) { return {begin, rows, width, width}; }
  std::int64_t span() const { return (rows - 1) * stride + width; }
};

// Pieces that must be made are written to the Sum output, or else to Y, which is then normalized in place while the
// piece is still in the cache.
class Source {
 public:
  Source(const NormPlan& plan, const Outputs& outputs, const Isa& isa, const Hook* head = nullptr);

  // Whether it makes every piece, even if Sum is not wanted.
  static bool always_stages(const NormPlan& plan);

  // Each element is staged once.
  Tile stage(const Region& region) const;
  // The same again, for a region that was staged with these bounds or that lies within extent(region.begin).
  Tile view(const Region& region) const;
  // Writes elements of Sum to `to` instead. They must not have been staged yet.
  void make(std::int64_t begin, std::int64_t count, void* to) const;
  // The longest range from `begin` that needs no more copying than a shorter one.
  std::int64_t extent(std::int64_t begin) const;
  // Bytes from each staged element to the one of X that it is made from, or 0 if there is no such constant.
  std::int64_t origin() const { return origin_; }
  // For a sweep to stage the rows of `width` from `begin` on, if each summand is dense or one row. The same `width`
  // always gives the same answer as to whether.
  std::optional<Summands> summands(std::int64_t begin, std::int64_t width) const;

 private:
  struct Part {
    const void* data;
    std::int64_t begin;  // within one period of the joined tensor
    std::int64_t size;
  };
  struct Place {
    const void* data;
    std::int64_t extent;
  };

  Place locate(std::int64_t index) const;                             // in the joined tensor
  const void* in_place(std::int64_t begin, std::int64_t span) const;  // null if it must be staged
  void copy_joined(std::int64_t begin, std::int64_t count, void* to) const;
  void add(std::int64_t begin, std::int64_t count, void* to) const;

  std::int64_t element_;  // bytes
  std::int64_t count_;
  const void* x_;
  std::vector<Part> parts_;  // empty unless there are several
  std::int64_t period_ = 0;  // the parts take turns with this period
  const void* addends_[2] = {};
  Broadcast<3> map_;  // from Sum to the joined tensor and the addends
  decltype(Kernels<float>::add) add_;
  const Hook* head_;
  void* staged_;
  bool always_staged_;
  std::int64_t origin_ = 0;
  Scratch<char, 64> spare_;
};

}  // namespace ortnorm::cpu
