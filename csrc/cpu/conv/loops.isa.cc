#include "cpu/conv/loops.h"

#include "cpu/simd/memory.h"

namespace ortnorm::cpu {
namespace ORTNORM_ISA {
namespace {

void zero_lanes_from(float* vectors, Index count, Index kept) {
  Words mask{};
  for (Index lane = 0; lane < kept; ++lane) mask[lane] = ~0U;
  for (Index i = 0; i < count; ++i, vectors += kFloats) {
    store(vectors, bits_as<Floats>(bits_as<Words>(load(vectors)) & mask));
  }
}

void gather(const float* from, const Index* columns, Index count, float* to) {
  for (Index i = 0; i < count; ++i) {
    store(to + i * kFloats, columns[i] == conv::kPadding ? Floats{} : load(from + columns[i] * kFloats));
  }
}

void copy(const float* from, Index from_step, Index count, float* to, Index to_step) {
  for (Index i = 0; i < count; ++i) store(to + i * to_step * kFloats, load(from + i * from_step * kFloats));
}

constexpr conv::Loops kConvLoops = {zero_lanes_from, gather, copy};

}  // namespace
}  // namespace ORTNORM_ISA

ORTNORM_DEFINE_LOOPS(conv::Loops, kConvLoops)

}  // namespace ortnorm::cpu
