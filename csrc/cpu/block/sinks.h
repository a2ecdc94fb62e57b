// Where the sums of a block's stages go, other than to Y.
#pragma once

#include <cstdint>

#include "cpu/conv/algorithm.h"
#include "cpu/conv/depthwise/rows.h"
#include "cpu/runtime/workspace.h"

namespace ortnorm::cpu::block {

// Consecutive planes of `places` floats, one for each filter.
class ToPlanes final : public conv::Sink {
 public:
  ToPlanes(const conv::Writer& writer, float* planes, std::int64_t places)
      : writer_(writer), planes_(planes), places_(places) {}

  gemm::Target target(Range filters, const gemm::Target& /*spare*/) override {
    return writer_.target(planes_ + filters.first * places_, places_, filters.first);
  }
  void take(Range filters, const gemm::Target& target) override { writer_.complete(target.y, filters.count * places_); }

 private:
  const conv::Writer& writer_;
  float* planes_;
  std::int64_t places_;
};

// Takes the expansion of the places that those rows read, and passes their depthwise sums on.
class ToDepthwise final : public conv::Sink {
 public:
  ToDepthwise(const conv::Writer& expansion, const conv::Convolution& depthwise, const conv::Rows& rows, Sink& next)
      : expansion_(expansion),
        margin_(staggered(conv::row_margin(depthwise.geometry))),
        sums_(depthwise),
        rows_(rows),
        next_(next) {}

  gemm::Target target(Range filters, const gemm::Target& /*spare*/) override {
    float* const planes = workspace(Workspace::kData, filters.count * rows_.copied_floats + 2 * margin_) + margin_;
    return expansion_.target(planes, rows_.copied_floats, filters.first);
  }

  void take(Range filters, const gemm::Target& target) override {
    expansion_.complete(target.y, filters.count * rows_.copied_floats);
    sums_.sum_copied(rows_, filters, target.y, next_);
  }

 private:
  const conv::Writer& expansion_;
  std::int64_t margin_;
  conv::RowSums sums_;
  const conv::Rows& rows_;
  Sink& next_;
};

}  // namespace ortnorm::cpu::block
