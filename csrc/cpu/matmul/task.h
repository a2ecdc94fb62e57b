// One task of a product: some rows by some panels.
#pragma once

#include "cpu/matmul/reader.h"
#include "cpu/matmul/weights.h"
#include "cpu/matmul/writer.h"

namespace ortnorm::cpu::matmul {

struct Job {
  const Layout& layout;
  const PackedWeights* packed;            // or null
  const gemm::RoundingKernels* rounding;  // if those are rounded
  const Reader& reader;
  const Writer& writer;
  const gemm::StripKernels& kernels;
};

void run_task(const Job& job, Range rows, Range panels);

}  // namespace ortnorm::cpu::matmul
