// The mean of each plane of a block's depthwise result, taken while its bands are in the cache.
#pragma once

#include <cstdint>

#include "cpu/block/bands.h"
#include "cpu/conv/sink.h"
#include "cpu/pool/loops.h"
#include "cpu/runtime/scratch.h"

namespace ortnorm::cpu::block {

class Means {
 public:
  Means(const Bands& bands, const Isa& isa);

  // Takes those of one band on their way to another sink.
  class Tap final : public conv::Sink {
   public:
    Tap(Means& means, std::int64_t sample, Range slabs, Sink& next)
        : means_(means), sample_(sample), slabs_(slabs), next_(next) {}

    gemm::Target target(Range filters, const gemm::Target& spare) override { return next_.target(filters, spare); }
    void take(Range filters, const gemm::Target& target) override;

   private:
    Means& means_;
    std::int64_t sample_;
    Range slabs_;
    Sink& next_;
  };

  // [samples][channels], once every band has been taken.
  const float* merge();

 private:
  const Bands& bands_;
  const PoolLoops& loops_;
  Scratch<float, 8192> of_slabs_;  // [samples][slabs][channels]
};

}  // namespace ortnorm::cpu::block
