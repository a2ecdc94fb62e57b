// ortnorm_kernel_test [CALLS [FIRST_SEED]]: the fuzz target on seeded bytes.
#include <array>
#include <cstdio>
#include <cstdlib>
#include <random>

#include "cpu/runtime/dispatch.h"
#include "fuzz.h"

int main(int argc, char** argv) {
  const long calls = argc > 1 ? std::strtol(argv[1], nullptr, 10) : 2000;
  const long first = argc > 2 ? std::strtol(argv[2], nullptr, 10) : 0;
  for (long seed = first; seed < first + calls; ++seed) {
    std::mt19937 random(seed);
    std::array<std::uint8_t, 256> bytes{};
    for (std::uint8_t& byte : bytes) byte = static_cast<std::uint8_t>(random());
    LLVMFuzzerTestOneInput(bytes.data(), bytes.size());
  }
  const ortnorm::test::Tally& tally = ortnorm::test::tally();
  for (const ortnorm::cpu::Isa* isa : ortnorm::cpu::available_isas()) std::printf("%s ", isa->name);
  std::printf("- %ld calls right, %ld refused\n", tally.right, tally.refused);
  return tally.right > tally.refused ? 0 : 1;  // a target that refuses most calls tests little
}
