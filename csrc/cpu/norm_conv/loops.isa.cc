#include "cpu/norm_conv/loops.h"

#include "cpu/norm_conv/magnitudes.h"
#include "cpu/norm_conv/multiply.h"
#include "cpu/norm_conv/pixels.h"
#include "cpu/norm_conv/planar.h"
#include "cpu/norm_conv/winograd.h"

namespace ortnorm::cpu {
namespace ORTNORM_ISA {
namespace {

template <class Points>
constexpr conv::Transforms kSquare = Nested<Filter<Points, 3>, Filter<Points, 3>>::kTransforms;
template <int Taps>
constexpr conv::Transforms kRow = Nested<NoFilter, Filter<EightPoints, Taps>>::kTransforms;

template <class T>
constexpr conv::Planes kPlanes = {read_planes<T>, write_planes<T>, copy_planes<T>, finish_planes<T>};

constexpr conv::Loops kConvLoops = {
    kLanes<float>,   kBand,
    kSlice,          kPlanes<float>,
    kPlanes<Half>,   standardize_pixels,
    map_pixels,      trim_pixels,
    measure_pixels,  slide<true>,
    slide<false>,    gather_pixels,
    scatter_pixels,  multiply,
    multiply_planar, {kSquare<SixPoints>, kSquare<FivePoints>, kRow<3>, kRow<4>, kRow<5>, kRow<7>}};

}  // namespace
}  // namespace ORTNORM_ISA

ORTNORM_DEFINE_LOOPS(conv::Loops, kConvLoops)

}  // namespace ortnorm::cpu
