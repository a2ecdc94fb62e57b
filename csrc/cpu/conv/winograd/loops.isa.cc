#include "cpu/conv/winograd/loops.h"

#include "cpu/conv/winograd/magnitudes.h"
#include "cpu/conv/winograd/transforms.h"

namespace ortnorm::cpu {
namespace ORTNORM_ISA {
namespace {

template <class Points>
constexpr conv::Transforms kSquare = Nested<Transform1d<Points, 3>, Transform1d<Points, 3>>::kTransforms;
template <int Taps>
constexpr conv::Transforms kRow = Nested<NoTransform, Transform1d<EightPoints, Taps>>::kTransforms;

constexpr conv::WinogradLoops kWinogradLoops = {
    {kSquare<SixPoints>, kSquare<FivePoints>, Nested<Strided1d<SixPoints>, Strided1d<SixPoints>>::kTransforms, kRow<3>,
     kRow<4>, kRow<5>, kRow<7>},
    measure,
    slide<true>,
    slide<false>};

}  // namespace
}  // namespace ORTNORM_ISA

ORTNORM_DEFINE_LOOPS(conv::WinogradLoops, kWinogradLoops)

}  // namespace ortnorm::cpu
