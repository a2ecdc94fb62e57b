#include "cpu/runtime/convert_loops.h"

#include "cpu/simd/fill.h"

namespace ortnorm::cpu {
namespace ORTNORM_ISA {
namespace {

template <class T>
void widen_all(const void* x, Compute<T>* y, Index count) {
  fill(y, count, [x](auto place) ORTNORM_LAMBDA { return place(static_cast<const T*>(x)); });
}

template <class T>
void narrow_all(const Compute<T>* x, void* y, Index count) {
  fill(static_cast<T*>(y), count, [x](auto place) ORTNORM_LAMBDA { return place(x); });
}

template <class T>
constexpr ConvertLoops<Compute<T>> kLoops = {widen_all<T>, narrow_all<T>};

constexpr ByType<ConvertLoops> kAllLoops = {kLoops<float>, kLoops<Half>, kLoops<BFloat16>, kLoops<double>};

}  // namespace
}  // namespace ORTNORM_ISA

ORTNORM_DEFINE_LOOPS(ByType<ConvertLoops>, kAllLoops)

}  // namespace ortnorm::cpu
