// Scratch of megabytes, which each thread keeps between calls: fresh pages would cost more than a small layer.
#pragma once

#include <cstddef>
#include <cstdint>

namespace ortnorm::cpu {

enum class Workspace : std::uint8_t {
  kData,  // data that is rearranged before it is packed: a dilated convolution's phases, or a product's rows
  kB,     // a product's right operand, or its rounded data: one task's, or prepared once for all threads
  kA,     // its packed left operand: one task's, or that of several for all threads
  kTask,  // whatever else one step of a task needs
  kBand,  // one task's part of what a block projects, or all of a small expansion
  kWide,  // all of a block's depthwise result, if that is small
};

// The calling thread's: uninitialized, aligned to a cache line, and valid until it asks for the same one again.
float* workspace(Workspace which, std::int64_t floats);

// Asks for huge pages behind memory that has not been touched yet. They fault in faster, and a GEMM walks through more
// small pages than the processor can keep translations for.
void prefer_huge_pages(void* memory, std::size_t bytes);

// At least that many floats, as an odd number of cache lines: arrays this far apart do not compete for cache sets.
constexpr std::int64_t staggered(std::int64_t floats) { return ((floats + 15) / 16 | 1) * 16; }

}  // namespace ortnorm::cpu
