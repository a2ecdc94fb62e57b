#pragma once

#include <cstddef>
#include <cstdint>

namespace ortnorm::test {

// How many calls gave right results, and how many were refused with an error.
struct Tally {
  long right = 0;
  long refused = 0;
};

Tally& tally();

}  // namespace ortnorm::test

// Reads the bytes as one call of one op. Aborts unless it is refused, or right on every instruction set.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size);
