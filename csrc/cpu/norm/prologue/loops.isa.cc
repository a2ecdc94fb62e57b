#include "cpu/norm/prologue/loops.h"

#include "cpu/simd/activations.h"
#include "cpu/simd/fill.h"

namespace ortnorm::cpu {
namespace ORTNORM_ISA {
namespace {

template <class T>
void copy_planes(const PlaneCopy& given) {
  const PlaneCopy copy = given;  // a copy, which the stores below cannot alias
  const auto each = [&](auto affine, auto activate, auto cheap) ORTNORM_LAMBDA {
    for (Index channel = 0; channel < copy.channels; ++channel) {
      const T* x = static_cast<const T*>(copy.planes[channel]);
      const T* next = static_cast<const T*>(copy.planes[least(channel + 2, copy.channels - 1)]);
      const auto map = affine(channel);
      const auto read = [&](auto place) ORTNORM_LAMBDA { return map(place(x), place); };
      float* to = copy.to + channel * copy.stride;
      if (copy.count < kFloats) {
        store(to, activate(read(Part{copy.count})));
        continue;
      }
      fill<decltype(cheap)::value ? Pace::kPaired : Pace::kStaggered>(
          to, copy.count, reinterpret_cast<const float*>(next), read, activate);
    }
  };
  const ChannelMap& map = copy.by_channel;
  const auto same = [](Floats x) ORTNORM_LAMBDA { return x; };
  const auto unmapped = [](Index) ORTNORM_LAMBDA { return [](Floats x, auto) ORTNORM_LAMBDA { return x; }; };
  if (map.gain == nullptr) return each(unmapped, same, std::true_type{});
  const auto affine = [&](Index channel) ORTNORM_LAMBDA {
    return [center = splat(map.center[channel]), gain = splat(map.gain[channel]), offset = splat(map.offset[channel]),
            places = copy.by_place](Floats x, auto place) ORTNORM_LAMBDA {
      if (places.inv_std != nullptr) x = (x - place(places.center) - place(places.rest)) * place(places.inv_std);
      return mul_add(x - center, gain, offset);
    };
  };
  with_activation<float>(map.activation, map.alpha,
                         [&](auto activate, auto cheap) ORTNORM_LAMBDA { each(affine, activate, cheap); });
}

void map_places(float* vectors, Index count, const PlaceMap& given) {
  const PlaceMap map = given;  // a copy, which the stores below cannot alias
  for (Index i = 0; i < count; ++i, vectors += kFloats) {
    store(vectors, (load(vectors) - map.center[i] - map.rest[i]) * map.inv_std[i]);
  }
}

void map_channels(float* vectors, Index count, const ChannelMap& map) {
  const Floats center = load(map.center);
  const Floats gain = load(map.gain);
  const Floats offset = load(map.offset);
  const auto affine = [&](Whole place) ORTNORM_LAMBDA { return mul_add(place(vectors) - center, gain, offset); };
  with_activation<float>(map.activation, map.alpha, [&](auto activate, auto cheap) ORTNORM_LAMBDA {
    fill<decltype(cheap)::value ? Pace::kPaired : Pace::kStaggered>(vectors, count * kFloats, vectors, affine,
                                                                    activate);
  });
}

constexpr PrologueLoops kPrologueLoops = {copy_planes<float>, copy_planes<Half>, map_places, map_channels};

}  // namespace
}  // namespace ORTNORM_ISA

ORTNORM_DEFINE_LOOPS(PrologueLoops, kPrologueLoops)

}  // namespace ortnorm::cpu
