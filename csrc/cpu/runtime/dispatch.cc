#include "cpu/runtime/dispatch.h"

#include <algorithm>
#include <cctype>
#include <string>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include "core/error.h"
#include "core/system.h"

namespace ortnorm::cpu {

namespace {

constexpr Isa kBaseline{"baseline", IsaId::baseline};

#if defined(__x86_64__)
[[maybe_unused]] constexpr Isa kAvx2{"avx2", IsaId::avx2};
[[maybe_unused]] constexpr Isa kAvx512{"avx512", IsaId::avx512};

// Whether the processor has these features of cpuid's leaf 7, and the system saves these registers. The compilers' own
// test needs a runtime library that clang-cl does not link.
bool runs(unsigned features, unsigned registers) noexcept {
  constexpr unsigned kBasics = bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C;
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
  if (__get_cpuid(1, &eax, &ebx, &ecx, &edx) == 0 || (ecx & kBasics) != kBasics) return false;
  if (__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) == 0 || (ebx & features) != features) return false;
  asm volatile("xgetbv" : "=a"(eax), "=d"(edx) : "c"(0));
  return (eax & registers) == registers;
}

[[maybe_unused]] bool runs_avx2() { return runs(bit_AVX2, 0x06); }

[[maybe_unused]] bool runs_avx512() {
  return runs(bit_AVX2 | bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL, 0xe6);
}

// A bit of cpuid's leaf 7: of ecx in its first part, or of eax in its second.
bool has_extension(unsigned part, unsigned bit) noexcept {
  unsigned eax = 0;
  unsigned ecx = 0;
  unsigned unused = 0;
  return __get_cpuid_count(7, part, &eax, &unused, &ecx, &unused) != 0 && ((part == 0 ? ecx : eax) >> bit & 1) != 0;
}

bool is_intel() noexcept {
  unsigned vendor = 0;
  __get_cpuid_max(0, &vendor);
  return vendor == signature_INTEL_ebx;
}

// cpuid does not say. But Skylake brought CLFLUSHOPT, and Zen 3 VAES.
bool has_two_integer_multipliers() noexcept { return is_intel() ? runs(bit_CLFLUSHOPT, 0) : has_extension(0, 9); }

#else

bool has_extension(unsigned /*part*/, unsigned /*bit*/) noexcept { return false; }

bool is_intel() noexcept { return false; }

bool has_two_integer_multipliers() noexcept { return false; }

#endif

}  // namespace

const bool kHasAvx512Bf16 = has_extension(1, 5);
const bool kHasAvx512Vnni = has_extension(0, 11);
const bool kHasAvxVnni = has_extension(1, 4);
const bool kHasTwoIntegerMultipliers = has_two_integer_multipliers();
const bool kIsIntel = is_intel();

std::vector<const Isa*> available_isas() {
  std::vector<const Isa*> isas;
#if defined(ORTNORM_WITH_AVX512)
  if (runs_avx512()) isas.push_back(&kAvx512);
#endif
#if defined(ORTNORM_WITH_AVX2)
  if (runs_avx2()) isas.push_back(&kAvx2);
#endif
  isas.push_back(&kBaseline);
  return isas;
}

const Isa& select_isa() {
  static const auto& isas = *new std::vector<const Isa*>(available_isas());
  const std::string wanted = environment_variable("ORTNORM_ISA");
  if (wanted.empty()) return *isas.front();
  std::string name = wanted;
  std::transform(name.begin(), name.end(), name.begin(), [](unsigned char letter) { return std::tolower(letter); });
#if defined(__x86_64__)
  if (name == "sse2") return kBaseline;
#elif defined(__aarch64__)
  if (name == "neon") return kBaseline;
#endif
  std::string names;
  for (const Isa* isa : isas) {
    if (name == isa->name) return *isa;
    names += (names.empty() ? "" : ", ") + std::string(isa->name);
  }
  fail("ortnorm", "ORTNORM_ISA is '", wanted, "', but it must be one that this processor runs: ", names);
}

bool streams_backwards(const void* x, const void* y) {
  return kIsIntel && (reinterpret_cast<std::uintptr_t>(y) - reinterpret_cast<std::uintptr_t>(x) - 1) % 4096 < 256;
}

}  // namespace ortnorm::cpu
