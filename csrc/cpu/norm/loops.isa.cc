// Compiled once for each instruction set, with ORTNORM_ISA naming it.
#include "cpu/norm/loops.h"

#include "cpu/norm/maps.h"
#include "cpu/norm/statistics.h"

#define ORTNORM_QUOTE(name) #name
#define ORTNORM_NAME(name) ORTNORM_QUOTE(name)

namespace ortnorm::cpu::ORTNORM_ISA {

template <class T>
constexpr Kernels<Compute<T>> kKernels = {moments<T>,  row_statistics<T>, column_statistics<T>, merge_columns<T>,
                                          map_rows<T>, map_columns<T>,    weigh_rows<T>,        weigh_columns<T>,
                                          add<T>,      power<T>,          widen_all<T>,         narrow_all<T>};

const Isa kIsa = {ORTNORM_NAME(ORTNORM_ISA), kKernels<float>, kKernels<Half>, kKernels<BFloat16>, kKernels<double>};

}  // namespace ortnorm::cpu::ORTNORM_ISA
