#include "cpu/pow/loops.h"

#include "cpu/pow/general.h"
#include "cpu/simd/fill.h"

namespace ortnorm::cpu {
namespace ORTNORM_ISA {
namespace {

template <class T>
void power(const void* base, Power power, void* result, Index count) {
  using V = Vec<T>;
  const auto map = [x = static_cast<const T*>(base), y = static_cast<T*>(result), count](auto f)
                       ORTNORM_LAMBDA { fill(y, count, [=](auto place) ORTNORM_LAMBDA { return f(place(x)); }); };
  // pow differs from sqrt at -0, which gives +0, and at -infinity, which gives +infinity.
  const auto half_power = [](V x)
                              ORTNORM_LAMBDA { return root(x == splat<Compute<T>>(-__builtin_inff()) ? -x : x + V{}); };
  const V one = splat<Compute<T>>(1);
  switch (power) {
    case Power::kOne:
      return map([](V x) ORTNORM_LAMBDA { return x; });
    case Power::kSquare:
      return map([](V x) ORTNORM_LAMBDA { return x * x; });
    case Power::kCube:
      return map([](V x) ORTNORM_LAMBDA { return x * x * x; });
    case Power::kFourth:
      return map([](V x) ORTNORM_LAMBDA { return (x * x) * (x * x); });
    case Power::kRoot:
      return map(half_power);
    case Power::kInverseRoot:
      return map([=](V x) ORTNORM_LAMBDA { return one / half_power(x); });
    case Power::kInverse:
      return map([=](V x) ORTNORM_LAMBDA { return one / x; });
    case Power::kInverseSquare:
      return map([=](V x) ORTNORM_LAMBDA { return one / x / x; });
  }
}

template <class T>
constexpr PowLoops<Compute<T>> kLoops = {power<T>, general_power};

constexpr ByType<PowLoops> kAllLoops = {kLoops<float>, kLoops<Half>, kLoops<BFloat16>, kLoops<double>};

}  // namespace
}  // namespace ORTNORM_ISA

ORTNORM_DEFINE_LOOPS(ByType<PowLoops>, kAllLoops)

}  // namespace ortnorm::cpu
