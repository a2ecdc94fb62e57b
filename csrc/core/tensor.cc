#include "core/tensor.h"

#include <ostream>

#include "core/error.h"

namespace ortnorm {

Dims Dims::ones(int rank) {
  Dims dims;
  dims.rank_ = rank;
  std::fill_n(dims.sizes_, rank, 1);
  return dims;
}

Dims Dims::of_rank(const char* op, const char* name, std::size_t rank) {
  if (rank > kMaxRank) fail(op, name, " has rank ", rank, ", but the rank must be at most ", kMaxRank);
  return ones(static_cast<int>(rank));
}

Dims Dims::slice(int first, int last) const {
  Dims dims;
  dims.assign(sizes_ + first, last - first);
  return dims;
}

Dims Dims::padded(int rank) const {
  Dims dims = ones(rank);
  std::copy(begin(), end(), dims.sizes_ + rank - rank_);
  return dims;
}

std::ostream& operator<<(std::ostream& out, const Dims& dims) {
  out << '[';
  for (int axis = 0; axis < dims.rank(); ++axis) out << (axis > 0 ? "," : "") << dims[axis];
  return out << ']';
}

std::optional<Dims> broadcast(const Dims& a, const Dims& b) {
  Dims joint = a.padded(std::max(a.rank(), b.rank()));
  const int lead = joint.rank() - b.rank();
  for (int axis = 0; axis < b.rank(); ++axis) {
    std::int64_t& size = joint[lead + axis];
    if (size == 1) size = b[axis];
    if (b[axis] != 1 && b[axis] != size) return std::nullopt;
  }
  return joint;
}

void check_size(const char* op, const Dims& result) {
  std::int64_t bytes = 8;
  for (const std::int64_t size : result) {
    if (__builtin_mul_overflow(bytes, std::max<std::int64_t>(size, 1), &bytes)) {
      fail(op, "the result would have shape ", result, ", but its sizes must multiply to less than 2^60");
    }
  }
}

}  // namespace ortnorm
