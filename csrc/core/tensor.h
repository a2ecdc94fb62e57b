// Shapes, and views of dense row-major tensors.
#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <optional>

#include "core/types.h"

namespace ortnorm {

inline constexpr int kMaxRank = 32;

constexpr std::int64_t ceil_div(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }

// Sizes held inline, so that describing a call allocates nothing. Only the first rank() are ever read or copied.
class Dims {
 public:
  Dims() {}  // NOLINT(modernize-use-equals-default): "= default" would let "{}" clear all the sizes
  Dims(std::initializer_list<std::int64_t> sizes) { assign(sizes.begin(), static_cast<int>(sizes.size())); }
  Dims(const Dims& other) { assign(other.sizes_, other.rank_); }
  Dims& operator=(const Dims& other) {
    if (this != &other) assign(other.sizes_, other.rank_);
    return *this;
  }
  ~Dims() = default;

  static Dims ones(int rank);
  // Room for the sizes of tensor `name` of `op`; refuses a rank above kMaxRank.
  static Dims of_rank(const char* op, const char* name, std::size_t rank);

  int rank() const { return rank_; }
  std::int64_t& operator[](int axis) { return sizes_[axis]; }
  std::int64_t operator[](int axis) const { return sizes_[axis]; }
  std::int64_t* data() { return sizes_; }
  const std::int64_t* begin() const { return sizes_; }
  const std::int64_t* end() const { return sizes_ + rank_; }

  // Elements spanned by the axes [first, last). Wraps around in an empty tensor whose other sizes are huge.
  std::int64_t count(int first, int last) const {
    std::uint64_t product = 1;
    for (int axis = first; axis < last; ++axis) product *= static_cast<std::uint64_t>(sizes_[axis]);
    return static_cast<std::int64_t>(product);
  }
  std::int64_t count() const { return count(0, rank_); }

  Dims slice(int first, int last) const;
  // With leading ones up to `rank`, as broadcasting aligns it.
  Dims padded(int rank) const;

  bool operator==(const Dims& other) const { return std::equal(begin(), end(), other.begin(), other.end()); }
  bool operator!=(const Dims& other) const { return !(*this == other); }

 private:
  void assign(const std::int64_t* sizes, int rank) {
    rank_ = rank;
    for (int axis = 0; axis < rank; ++axis) sizes_[axis] = sizes[axis];
  }

  int rank_ = 0;
  std::int64_t sizes_[kMaxRank];
};

std::ostream& operator<<(std::ostream& out, const Dims& dims);

// The shape that a and b broadcast to together, if they do.
std::optional<Dims> broadcast(const Dims& a, const Dims& b);

// Refuses a result whose size in bytes would not fit in 63 bits.
void check_size(const char* op, const Dims& result);

// Absent when its type is undefined. `data` is on whichever device runs the op.
struct Tensor {
  DType type = DType::kUndefined;
  const void* data = nullptr;
  Dims shape;

  explicit operator bool() const { return type != DType::kUndefined; }
};

}  // namespace ortnorm
