// Loops that are compiled once for each instruction set, behind a table of plain function pointers.
//
// A table is a struct, declared with ORTNORM_DECLARE_LOOPS in a header without function bodies. A file named *.isa.cc,
// which the build compiles once for each instruction set, fills it in with ORTNORM_DEFINE_LOOPS. loops_for() finds it.
#pragma once

#include <cstdint>

namespace ortnorm::cpu {

// Spelled as the namespaces that ORTNORM_ISA names.
enum class IsaId : std::uint8_t { baseline, avx2, avx512 };

// Floats in the widest vector.
inline constexpr std::int64_t kMaxLanes = 16;

struct Isa {
  const char* name;
  IsaId id;
};

// Extensions that the loops use where the processor has them.
extern const bool kHasAvx512Bf16;
extern const bool kHasAvx512Vnni;
extern const bool kHasAvxVnni;
// Whether two of its units multiply vectors of integers, as two do floats. Before Skylake and Zen 3, only one does.
extern const bool kHasTwoIntegerMultipliers;
// Intel's processors and AMD's want memory fetched in different ways. Others are treated as AMD's.
extern const bool kIsIntel;

template <class Loops, IsaId>
const Loops& compiled_loops();

// A table for each float type. Loops<C> computes in C.
template <template <class> class Loops>
struct ByType {
  Loops<float> float32;
  Loops<float> float16;
  Loops<float> bfloat16;
  Loops<double> float64;
};

}  // namespace ortnorm::cpu

// Both go in namespace ortnorm::cpu.
// NOLINTBEGIN(bugprone-macro-parentheses): Loops is a type
#define ORTNORM_DECLARE_LOOPS(Loops)                     \
  template <>                                            \
  const Loops& compiled_loops<Loops, IsaId::baseline>(); \
  template <>                                            \
  const Loops& compiled_loops<Loops, IsaId::avx2>();     \
  template <>                                            \
  const Loops& compiled_loops<Loops, IsaId::avx512>();

// `table` is a constant in the instruction set's own namespace.
#define ORTNORM_DEFINE_LOOPS(Loops, table)                   \
  template <>                                                \
  const Loops& compiled_loops<Loops, IsaId::ORTNORM_ISA>() { \
    return ORTNORM_ISA::table;                               \
  }
// NOLINTEND(bugprone-macro-parentheses)
