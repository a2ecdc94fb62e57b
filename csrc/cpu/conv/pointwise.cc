// A 1x1 convolution: direct sums in which the input, as it is read, is A already.
#include "cpu/conv/direct.h"

namespace ortnorm::cpu::conv {
namespace {

class Pointwise final : public Direct {
 public:
  explicit Pointwise(const Convolution& convolution)
      : Direct(convolution, convolution.geometry.flattened(), convolution.threads) {}

 private:
  void pack_a(const TileBox& box, Range blocks, std::int64_t /*part*/, float* a) override {
    for (std::int64_t block = blocks.first; block < blocks.end(); ++block) {
      for (std::int64_t sample = 0; sample < box.samples.count; ++sample) {
        Reader::ChannelBlock(reader_, box.samples.first + sample, block)
            .read(0, {0, 1}, box.tiles[kWidth], a + block * box.block_stride + sample * box.slice_rows * lanes_);
      }
    }
  }
};

}  // namespace

const Algorithm kPointwise = {[](const Convolution& convolution) { return convolution.geometry.is_pointwise(); },
                              [](const Convolution& convolution) { Pointwise(convolution).run_all_boxes(); }};

}  // namespace ortnorm::cpu::conv
