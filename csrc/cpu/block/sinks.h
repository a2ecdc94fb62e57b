// Where the sums of a block's stages go, other than to Y.
#pragma once

#include <cstdint>

#include "cpu/conv/algorithm.h"
#include "cpu/conv/depthwise/rows.h"

namespace ortnorm::cpu::block {

// Consecutive planes of `places` floats, one for each filter.
class ToPlanes final : public conv::Sink {
 public:
  ToPlanes(const conv::Convolution& convolution, float* planes, std::int64_t places)
      : convolution_(convolution), planes_(planes), places_(places) {}

  gemm::Target target(Range filters, const gemm::Target& spare) override;
  void take(Range filters, const gemm::Target& target) override;

 private:
  const conv::Convolution& convolution_;
  float* planes_;
  std::int64_t places_;
};

// Takes the expansion of the places that those rows read, and passes their depthwise sums on.
class ToDepthwise final : public conv::Sink {
 public:
  ToDepthwise(const conv::Convolution& expansion, const conv::Convolution& depthwise, const conv::Rows& rows,
              Sink& next)
      : expansion_(expansion),
        margin_(conv::row_margin(depthwise.geometry)),
        sums_(depthwise),
        rows_(rows),
        next_(next) {}

  gemm::Target target(Range filters, const gemm::Target& spare) override;
  void take(Range filters, const gemm::Target& target) override;

 private:
  const conv::Convolution& expansion_;
  std::int64_t margin_;
  conv::RowSums sums_;
  const conv::Rows& rows_;
  Sink& next_;
};

}  // namespace ortnorm::cpu::block
