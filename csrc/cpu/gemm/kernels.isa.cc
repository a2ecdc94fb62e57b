#include "cpu/gemm/kernels.h"

#include "cpu/gemm/microkernel.h"
#include "cpu/gemm/planar_microkernel.h"
#include "cpu/simd/transpose.h"

namespace ortnorm::cpu {
namespace ORTNORM_ISA {
namespace {

template <class T>
void interleave_rows(const void* const* rows, Index at, Index count, float* to) {
  const T* from[kFloats];
  unrolled<kFloats>([&](auto i) ORTNORM_LAMBDA { from[i] = static_cast<const T*>(rows[i]) + at; });
  const auto square = [&](Index first, auto read) ORTNORM_LAMBDA {
    Floats held[kFloats];
    unrolled<kFloats>([&](auto i) ORTNORM_LAMBDA { held[i] = read(from[i] + first); });
    transpose(held);
    unrolled<kFloats>([&](auto i) ORTNORM_LAMBDA { store(to + (first + i) * kFloats, held[i]); });
  };
  if (count < kFloats) return square(0, [count](const T* p) ORTNORM_LAMBDA { return load_part(p, count); });
  for (Index first = 0; first < count; first += kFloats) {
    square(least(first, count - kFloats), [](const T* p) ORTNORM_LAMBDA { return load(p); });
  }
}

void deinterleave_rows(const float* from, Index count, float* rows, Index stride) {
  for (Index first = 0; first < count; first += kFloats) {
    Floats held[kFloats];
    unrolled<kFloats>([&](auto i) ORTNORM_LAMBDA { held[i] = load(from + (first + i) * kFloats); });
    transpose(held);
    unrolled<kFloats>([&](auto i) ORTNORM_LAMBDA { store(rows + i * stride + first, held[i]); });
  }
}

void copy_vectors(const float* from, Index from_step, Index count, float* to, Index to_step) {
  for (Index i = 0; i < count; ++i) store(to + i * to_step * kFloats, load(from + i * from_step * kFloats));
}

constexpr gemm::Kernels kGemmKernels = {kFloats,
                                        {sizeof(float), kFloats, kPanelVectors * kFloats, multiply},
                                        {sizeof(float), 1, kPlanarColumns, multiply_planar},
                                        interleave_rows<float>,
                                        interleave_rows<Half>,
                                        deinterleave_rows,
                                        copy_vectors};

}  // namespace
}  // namespace ORTNORM_ISA

ORTNORM_DEFINE_LOOPS(gemm::Kernels, kGemmKernels)

}  // namespace ortnorm::cpu
