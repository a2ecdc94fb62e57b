#include "cpu/matmul/loops.h"

#include "cpu/simd/fill.h"

namespace ortnorm::cpu {
namespace ORTNORM_ISA {
namespace {

template <class T>
void normalize(const NormalizedRows& given) {
  const NormalizedRows r = given;  // a copy, which the stores below cannot alias
  const Index whole = r.x.width & -kFloats;
  for (Index row = 0; row < r.x.rows; ++row) {
    const T* const x = static_cast<const T*>(r.x.x) + row * r.x.stride;
    T* const copy = r.copy != nullptr ? static_cast<T*>(r.copy) + row * r.x.stride : nullptr;
    float* const a = r.a + row * r.a_stride;
    const Floats center = splat(r.statistics.center[row]);
    const Floats inv_std = splat(r.statistics.inv_std[row]);
    const Floats shift = -r.statistics.rest[row] * inv_std;
    const auto value = [&](auto place, Index at) ORTNORM_LAMBDA {
      return mul_add(mul_add(place(x + at) - center, inv_std, shift), place(r.scale + at), place(r.bias + at));
    };
    for (Index at = 0; at < whole; at += kFloats) {
      prefetch(x, r.ahead + at);
      const Floats y = value(Whole{0}, at);
      store(a + at, y);
      if (copy != nullptr) store(copy + at, y);
    }
    if (const Part part{r.x.width - whole}; part.count > 0) {
      const Floats y = value(part, whole);
      store(a + whole, y);
      if (copy != nullptr) store_part(copy + whole, part.count, y);
    }
  }
}

constexpr MatMulLoops kMatMulLoops = {normalize<float>, normalize<Half>};

}  // namespace
}  // namespace ORTNORM_ISA

ORTNORM_DEFINE_LOOPS(MatMulLoops, kMatMulLoops)

}  // namespace ortnorm::cpu
