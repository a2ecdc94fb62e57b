// Telling a microkernel what to prefetch.
//
// An inner loop must not keep prefetching past the end of its buffer. If the page there is not in use, no translation
// is kept, and every prefetch walks the page tables: a layer can take 30 times as long, depending on where it lies.
#pragma once

#include <cstdint>
#include <vector>

#include "core/tensor.h"
#include "cpu/gemm/kernels.h"

namespace ortnorm::cpu::gemm {

// Lengthened by what a row's first cache line may have before it, since lines are fetched at steps from its start.
inline Span span_of(const void* begin, std::int64_t bytes, std::int64_t rows = 1, std::int64_t stride = 0) {
  constexpr std::uintptr_t kLineBytes = 64;
  const auto lead = static_cast<std::int64_t>(
      stride % kLineBytes == 0 ? reinterpret_cast<std::uintptr_t>(begin) % kLineBytes : kLineBytes - 1);
  return {static_cast<const char*>(begin), bytes + lead, rows, stride};
}

// Fetches the spans in the course of that many vector multiply-adds.
inline Prefetch prefetch_during(std::vector<Span>& spans, std::int64_t work) {
  std::int64_t bytes = 0;
  for (const Span& span : spans) bytes += span.rows * span.bytes;
  return {spans.data(), spans.data() + spans.size(), 0, ceil_div(bytes << 16, work), 0};
}

// Has `product`, and those that take it over for `batches` products in all, fetch that many elements of B.
inline void prefetch_b(Product& product, const float* b, std::int64_t elements, std::int64_t batches) {
  product.next_b = reinterpret_cast<const char*>(b);
  product.next_b_rate = ceil_div(elements * std::int64_t{sizeof(*b)} * 256, batches * product.m * product.k_vectors);
}

}  // namespace ortnorm::cpu::gemm
