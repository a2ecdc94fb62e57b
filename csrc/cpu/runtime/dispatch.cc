#include "cpu/runtime/dispatch.h"

#include <strings.h>

#include <cstdlib>
#include <string>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include "core/error.h"

namespace ortnorm::cpu {

namespace {

constexpr Isa kBaseline{"baseline", IsaId::baseline};

#if defined(__x86_64__)
[[maybe_unused]] constexpr Isa kAvx2{"avx2", IsaId::avx2};
[[maybe_unused]] constexpr Isa kAvx512{"avx512", IsaId::avx512};

[[maybe_unused]] bool runs_avx2() {
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
  const bool f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) != 0 && (ecx & bit_F16C) != 0;
  __builtin_cpu_init();
  return f16c && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}

[[maybe_unused]] bool runs_avx512() {
  return runs_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
         __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
}

#endif

}  // namespace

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
  const char* wanted = std::getenv("ORTNORM_ISA");
  if (wanted == nullptr || *wanted == '\0') return *isas.front();
#if defined(__x86_64__)
  if (strcasecmp(wanted, "sse2") == 0) return kBaseline;
#elif defined(__aarch64__)
  if (strcasecmp(wanted, "neon") == 0) return kBaseline;
#endif
  std::string names;
  for (const Isa* isa : isas) {
    if (strcasecmp(wanted, isa->name) == 0) return *isa;
    names += (names.empty() ? "" : ", ") + std::string(isa->name);
  }
  fail("ortnorm", "ORTNORM_ISA is '", wanted, "', but it must be one that this processor runs: ", names);
}

}  // namespace ortnorm::cpu
