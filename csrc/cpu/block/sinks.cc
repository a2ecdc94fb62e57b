#include "cpu/block/sinks.h"

#include "cpu/runtime/dispatch.h"
#include "cpu/runtime/workspace.h"

namespace ortnorm::cpu::block {
namespace {

// Only the projection has addends, so all samples have the offsets of the first.
gemm::Target target_of(const conv::Output& output, Range filters, float* planes, std::int64_t places) {
  return {planes, places, nullptr, output.offsets + filters.first,
          conv::suits_a_target(output.activation) ? output.activation : Activation::kNone};
}

void complete(const conv::Convolution& convolution, Range filters, const gemm::Target& target) {
  const conv::Output& output = convolution.output;
  if (conv::suits_a_target(output.activation)) return;
  loops_for<AllEpilogueLoops>(convolution.isa)
      .float32.activate(target.y, output.activation, output.alpha, target.y, filters.count * target.stride);
}

}  // namespace

gemm::Target ToPlanes::target(Range filters, const gemm::Target& /*spare*/) {
  return target_of(convolution_.output, filters, planes_ + filters.first * places_, places_);
}

void ToPlanes::take(Range filters, const gemm::Target& target) { complete(convolution_, filters, target); }

gemm::Target ToDepthwise::target(Range filters, const gemm::Target& /*spare*/) {
  const std::int64_t margin = staggered(margin_);
  float* const planes = workspace(Workspace::kData, filters.count * rows_.copied_floats + 2 * margin) + margin;
  return target_of(expansion_.output, filters, planes, rows_.copied_floats);
}

void ToDepthwise::take(Range filters, const gemm::Target& target) {
  complete(expansion_, filters, target);
  sums_.sum_copied(rows_, filters, target.y, next_);
}

}  // namespace ortnorm::cpu::block
