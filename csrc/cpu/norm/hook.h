// Elementwise work that another family has a norm do on each piece, while that is in the cache.
#pragma once

#include <cstdint>

namespace ortnorm::cpu {

class Hook {
 public:
  virtual ~Hook() = default;

  // Makes the elements [begin, begin + count) of a tensor, at `to`, from those at `from`. The two may be equal.
  virtual void apply(const void* from, std::int64_t begin, std::int64_t count, void* to) const = 0;
};

// Either may be null.
struct Hooks {
  // From Sum to what is normalized, both in X's type. If nothing is added to X, `from` is null, and it reads X itself.
  const Hook* head = nullptr;
  // From the result in the compute type to Y.
  const Hook* epilogue = nullptr;
};

}  // namespace ortnorm::cpu
