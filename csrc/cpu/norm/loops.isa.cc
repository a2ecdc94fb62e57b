#include "cpu/norm/loops.h"

#include "cpu/norm/maps/affine.h"
#include "cpu/norm/maps/weighted.h"
#include "cpu/norm/statistics/columns.h"
#include "cpu/norm/statistics/narrow.h"

namespace ortnorm::cpu {
namespace ORTNORM_ISA {
namespace {

template <class T>
constexpr Kernels<Compute<T>> kLoops = {moments<T>,       any_row_statistics<T>, column_statistics<T>,
                                        merge_columns<T>, map_rows<T>,           map_columns<T>,
                                        weigh_rows<T>,    weigh_columns<T>,      add<T>};

constexpr ByType<Kernels> kAllLoops = {kLoops<float>, kLoops<Half>, kLoops<BFloat16>, kLoops<double>};

}  // namespace
}  // namespace ORTNORM_ISA

ORTNORM_DEFINE_LOOPS(ByType<Kernels>, kAllLoops)

}  // namespace ortnorm::cpu
