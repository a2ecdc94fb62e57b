// Where a kernel that stores its sums from the registers puts those of one box: some consecutive places of one sample.
#pragma once

#include <cstdint>

#include "cpu/conv/writer.h"

namespace ortnorm::cpu::conv {

// The filters of one target are taken before the next is asked for.
class Sink {
 public:
  // `spare` is scratch with a row for each of the filters, for a sink that has no float32 memory of its own.
  virtual gemm::Target target(Range filters, const gemm::Target& spare) = 0;
  virtual void take(Range filters, const gemm::Target& target) = 0;

 protected:
  ~Sink() = default;
};

class ToY final : public Sink {
 public:
  // The writer's geometry must be flattened.
  ToY(const Writer& writer, std::int64_t sample, Range places) : writer_(writer), sample_(sample), places_(places) {}

  gemm::Target target(Range filters, const gemm::Target& spare) override {
    return writer_.has_target() ? writer_.target(sample_, filters.first, places_.first) : spare;
  }

  void take(Range filters, const gemm::Target& target) override {
    if (writer_.has_target()) return writer_.complete(sample_, filters, places_, 1);
    writer_.write_planar(sample_, filters, places_, 1, target.y, target.stride, places_.count);
  }

 private:
  const Writer& writer_;
  std::int64_t sample_;
  Range places_;
};

}  // namespace ortnorm::cpu::conv
