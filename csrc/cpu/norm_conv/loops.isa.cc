#include "cpu/norm_conv/loops.h"

#include "cpu/norm_conv/multiply.h"
#include "cpu/norm_conv/pixels.h"
#include "cpu/norm_conv/winograd.h"

namespace ortnorm::cpu {
namespace ORTNORM_ISA {
namespace {

template <class Points>
constexpr conv::Transforms kSquare = Nested<Filter<Points, 3>, Filter<Points, 3>>::kTransforms;
template <int Taps>
constexpr conv::Transforms kRow = Nested<NoFilter, Filter<EightPoints, Taps>>::kTransforms;

constexpr conv::Loops kConvLoops = {kLanes<float>,
                                    kBand,
                                    {read_planes<float>, write_planes<float>},
                                    {read_planes<Half>, write_planes<Half>},
                                    map_pixels,
                                    gather_pixels,
                                    scatter_pixels,
                                    multiply,
                                    {kSquare<SixPoints>, kSquare<FivePoints>, kRow<3>, kRow<5>, kRow<7>}};

}  // namespace
}  // namespace ORTNORM_ISA

ORTNORM_DEFINE_LOOPS(conv::Loops, kConvLoops)

}  // namespace ortnorm::cpu
