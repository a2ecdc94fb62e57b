#include "core/inference.h"

#include <atomic>

namespace ortnorm {
namespace {

Size broadcast(const Size& a, const Size& b) {
  if (a.value == 1) return b;
  if (b.value == 1) return a;
  if (a.known() || b.known()) return a.known() ? a : b;
  return a.name == b.name ? a : Size{};
}

}  // namespace

Sizes broadcast(Sizes a, Sizes b) {
  if (a.size() < b.size()) a.swap(b);
  const std::size_t lead = a.size() - b.size();
  for (std::size_t axis = 0; axis < b.size(); ++axis) a[lead + axis] = broadcast(a[lead + axis], b[axis]);
  return a;
}

void name_unknown_sizes(Sizes& shape) {
  static std::atomic<std::uint64_t> counter{0};
  for (Size& size : shape) {
    if (!size.known() && size.name.empty()) size.name = "ortnorm_unknown_" + std::to_string(counter++);
  }
}

}  // namespace ortnorm
