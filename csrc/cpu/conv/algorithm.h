// The ways to compute a convolution.
//
// A call runs the norm's statistics (norm/prologue), and then the first algorithm in algorithm.cc that suits it. Each
// gets X through a Reader, which applies the norm, and gives Y to a Writer, which applies the epilogue. Only those two
// know how the tensors lie in memory. A new algorithm is declared below and listed in algorithm.cc. If it needs
// vector code, that goes in a *.isa.cc file of its own, and another layout of the weights goes in Weights.
#pragma once

#include <cstdint>

#include "cpu/conv/weights.h"
#include "cpu/conv/writer.h"
#include "cpu/norm/prologue/prologue.h"
#include "cpu/runtime/pool.h"

namespace ortnorm::cpu::conv {

struct Convolution {
  const Geometry& geometry;
  const Weights& weights;
  const Prologue& input;
  const Output& output;
  const Isa& isa;
  const Pool& pool;
  std::int64_t threads;  // the most that the pool is likely to have; results must not depend on it
};

struct Algorithm {
  bool (*suits)(const Convolution& convolution);
  void (*run)(const Convolution& convolution);
};

extern const Algorithm kPlanar;
extern const Algorithm kPointwise;
extern const Algorithm kWinograd;
extern const Algorithm kDirect;

void convolve(const Convolution& convolution);

}  // namespace ortnorm::cpu::conv
