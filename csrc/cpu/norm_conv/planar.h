// A 1x1 convolution whose vectors run along the planes. Its weights are broadcast, so nothing is transposed.
#pragma once

#include "cpu/norm_conv/multiply.h"
#include "cpu/simd/activations.h"
#include "cpu/simd/fill.h"

namespace ortnorm::cpu::ORTNORM_ISA {

// The output channels of a register tile. They divide a group.
constexpr int kSlice = kLanes<float> == 16 ? 8 : 4;

template <class T>
void copy_planes(const conv::Copy& given) {
  const conv::Copy copy = given;  // a copy, which the stores below cannot alias
  const auto each = [&](auto affine, auto activate, auto cheap) ORTNORM_LAMBDA {
    for (Index channel = 0; channel < copy.channels; ++channel) {
      const T* x = static_cast<const T*>(copy.planes[channel]);
      const T* next = static_cast<const T*>(copy.planes[least(channel + 2, copy.channels - 1)]);
      const auto map = affine(channel);
      const auto read = [&](auto place) ORTNORM_LAMBDA { return map(place(x), place); };
      float* to = copy.to + channel * copy.stride;
      if (copy.count < kLanes<float>) {
        store(to, activate(read(Part{copy.count})));
        continue;
      }
      fill<decltype(cheap)::value ? Pace::kPaired : Pace::kStaggered>(
          to, copy.count, reinterpret_cast<const float*>(next), read, activate);
    }
  };
  const auto same = [](Floats x) ORTNORM_LAMBDA { return x; };
  const auto unmapped = [](Index) ORTNORM_LAMBDA { return [](Floats x, auto) ORTNORM_LAMBDA { return x; }; };
  if (copy.map.gain == nullptr) return each(unmapped, same, std::true_type{});
  const auto affine = [&](Index channel) ORTNORM_LAMBDA {
    return [center = splat(copy.map.center[channel]), gain = splat(copy.map.gain[channel]),
            offset = splat(copy.map.offset[channel]), places = copy.places](Floats x, auto place) ORTNORM_LAMBDA {
      if (places.inv_std != nullptr) x = (x - place(places.center) - place(places.rest)) * place(places.inv_std);
      return mul_add(x - center, gain, offset);
    };
  };
  with_activation<float>(copy.map.activation, copy.map.alpha,
                         [&](auto activate, auto cheap) ORTNORM_LAMBDA { each(affine, activate, cheap); });
}

template <int Vectors>
__attribute__((noinline)) void multiply_planar_pass(conv::PlanarProduct& product, Index first) {
  constexpr Index kStep = kLanes<float>;
  constexpr Index kTurns = 4;  // for each piece that is fetched
  constexpr Index kTurn = conv::kPlanarTurn;
  constexpr int kLines = kBytes / 16;  // fetched in a turn
  const Index x_stride = product.x_stride;
  const Index w_stride = product.w_stride;
  const float* x = product.x + first * kStep;
  const float* w = product.w;
  Floats sums[kSlice][Vectors];
  unrolled<kSlice * Vectors>([&](auto i) ORTNORM_LAMBDA { sums[i / Vectors][i % Vectors] = Floats{}; });
  Index left = product.channels / kTurn;
  do {
    auto [data, bytes] = next_piece(product.ahead, kTurns * kTurn * kSlice * Vectors, kTurns * kLines * kLine, w);
    const Index data_step = bytes / (kTurns * kLines);
    Index turns = least(left, kTurns);
    do {
      for (int line = 0; line < kLines; ++line, data = displaced(data, data_step)) prefetch_far(data, 0);
      unrolled<kTurn>([&](auto) ORTNORM_LAMBDA {
        Floats held[Vectors];
        unrolled<Vectors>([&](auto i) ORTNORM_LAMBDA { held[i] = load(x + i * kStep); });
        unrolled<kSlice>([&](auto j) ORTNORM_LAMBDA {
          const Floats weight = splat(w[j]);
          unrolled<Vectors>([&](auto i) ORTNORM_LAMBDA { add_product(sums[j][i], held[i], weight); });
        });
        x += x_stride;
        w += w_stride;
      });
    } while (--turns > 0);
  } while ((left -= kTurns) > 0);
  float* const y = product.y + first * kStep;
  const Index y_stride = product.y_stride;
  unrolled<kSlice * Vectors>([&](auto i) ORTNORM_LAMBDA {
    store(y + i / Vectors * y_stride + i % Vectors * kStep, sums[i / Vectors][i % Vectors]);
  });
}

template <int... I>
void multiply_planar(conv::PlanarProduct& product, std::integer_sequence<int, I...> /*vectors, less 1*/) {
  static constexpr decltype(&multiply_planar_pass<1>) kPasses[] = {multiply_planar_pass<I + 1>...};
  constexpr Index kMost = sizeof...(I);
  for (Index first = 0, size = 0; first < product.vectors; first += size) {
    const Index left = product.vectors - first;
    size = left <= kMost ? left : (left < 2 * kMost ? (left + 1) / 2 : kMost);  // A short pass waits on its own sums.
    kPasses[size - 1](product, first);
  }
}

inline void multiply_planar(conv::PlanarProduct& product) {
  multiply_planar(product, std::make_integer_sequence<int, kSums / kSlice>{});
}

}  // namespace ortnorm::cpu::ORTNORM_ISA
