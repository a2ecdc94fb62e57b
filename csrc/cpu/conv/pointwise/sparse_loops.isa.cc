#include "cpu/conv/pointwise/sparse_loops.h"

#include "cpu/gemm/microkernel.h"
#include "cpu/simd/lanes.h"

namespace ortnorm::cpu {
namespace ORTNORM_ISA {
namespace {

using conv::SparsePiece;
using conv::SparseSums;

constexpr Index kPanel = kPanelVectors * kFloats;
constexpr Index kWordBits = 32;

ORTNORM_INLINE Floats load_up_to(const float* x, Index count) {
  return count >= kFloats ? load(x) : load_part(x, count);
}

float density(const float* x, const Index* offsets, Index channels, Index places) {
  constexpr Index kSamples = 32;
  constexpr Index kFirstSamples = 8;  // Without a zero in these, there was no Relu.
  const Index width = least(places, kFloats);
  Floats live{};
  for (Index i = 0; i < kSamples; ++i) {
    if (i == kFirstSamples && total<float>(live) == static_cast<float>(i * width)) return 1;
    const Index scattered = i * 13 % kSamples;
    const Floats value =
        load_up_to(x + offsets[scattered * channels / kSamples] + i * (places - width) / kSamples, width);
    live += value != 0 ? splat(1.0F) : Floats{};
  }
  return total<float>(live) / static_cast<float>(kSamples * width);
}

// A few channels at a time, each along its places, since planes may compete for the same sets of the cache.
void pack(const float* x, const Index* offsets, const float* gains, const SparsePiece& piece) {
  constexpr Index kChannels = 4;
  const auto [depth, places, values, all_masks] = piece;
  for (Index i = 0; i < 2 * whole_vectors(places); i += kFloats) store(all_masks + i, Floats{});
  const auto pack_channels = [&, depth = depth, places = places, values = values, all_masks = all_masks](
                                 Index first, auto count) ORTNORM_LAMBDA {
    float* const masks = all_masks + first / kWordBits * whole_vectors(places);
    const float* rows[count];
    Floats factors[count];
    unrolled<count>([&](auto i) ORTNORM_LAMBDA {
      rows[i] = x + offsets[first + i];
      factors[i] = splat(gains != nullptr ? gains[first + i] : 1.0F);
    });
    const Index ahead = offsets[least(first + kChannels, depth - 1)] - offsets[first];
    for (Index place = 0; place < places; place += kFloats) {
      Words mask{};
      unrolled<count>([&](auto j) ORTNORM_LAMBDA {
        constexpr int kRow = decltype(count)::value - 1 - j;
        prefetch(rows[kRow], place + ahead);
        const Floats value = load_up_to(rows[kRow] + place, places - place) * factors[kRow];
        store(values + place * depth + (first + kRow) * kFloats, value);
        mask += mask - bits_as<Words>(value != 0);
      });
      store(masks + place, bits_as<Floats>(bits_as<Words>(load(masks + place)) |
                                           mask << static_cast<std::uint32_t>(first % kWordBits)));
    }
  };
  Index first = 0;
  for (; first + kChannels <= depth; first += kChannels) pack_channels(first, std::integral_constant<int, kChannels>{});
  for (; first < depth; ++first) pack_channels(first, std::integral_constant<int, 1>{});
}

// Each multiply-add loads its weights, so those of a piece must stay in the first-level cache.
template <int Panels>
void sum_places(const SparsePiece& piece, const SparseSums& s) {
  constexpr int kVectors = Panels * kPanelVectors;
  const Index bytes = piece.k * kPanel * Index{sizeof(float)};
  const Index share = bytes / piece.places + 1;
  const Index panel_stride = s.panel_stride;
  const float* const b = s.b;
  for (Index place = 0, fetched = 0; place < piece.places; ++place) {
    const Index at = place * kVectors * kFloats;
    Floats sums[1][kVectors];
    if (const float* const resumed = s.resumed; resumed != nullptr) {
      unrolled<kVectors>([&](auto i) ORTNORM_LAMBDA { sums[0][i] = load(resumed + at + i * kFloats); });
    } else {
      unrolled<kVectors>([&](auto i) ORTNORM_LAMBDA { sums[0][i] = Floats{}; });
    }
    for (; fetched < (place + 1) * share; fetched += kLine) {
      unrolled<Panels>([&](auto i) ORTNORM_LAMBDA { prefetch_far(s.next_b + i * panel_stride, fetched / 4); });
    }
    const Index lane = place % kFloats;
    const float* const a = piece.values + (place - lane) * piece.k + lane;
    prefetch_vectors<64 / kFloats>(piece.values, (place + kFloats) * piece.k);
    const auto word = [&](Index index)
                          ORTNORM_LAMBDA { return std::uint64_t{bits_as<std::uint32_t>(piece.masks[index])}; };
    for (std::uint64_t mask = word(place) | word(whole_vectors(piece.places) + place) << kWordBits; mask != 0;
         mask &= mask - 1) {
      const Index k = trailing_zeros(mask);
      const Floats x = splat(a[k * kFloats]);
      const float* w = b + k * kPanel;
      unrolled<Panels>([&](auto panel) ORTNORM_LAMBDA {
        w = opaque(w);
        unrolled<kPanelVectors>([&](auto i) ORTNORM_LAMBDA {
          Floats& sum = sums[0][panel * kPanelVectors + i];
          sum = mul_add(x, load(w + i * kFloats), sum);
        });
        w += panel_stride;
      });
    }
    if (const float* const before = s.before; before != nullptr) {
      unrolled<kVectors>([&](auto i) ORTNORM_LAMBDA { sums[0][i] += load(before + at + i * kFloats); });
    }
    save_tile(sums, s.c + at, 0, false);
  }
}

void sum(const SparsePiece& piece, const SparseSums& s) { (s.panels == 2 ? sum_places<2> : sum_places<3>)(piece, s); }

constexpr conv::SparseLoops kSparseLoops = {density, pack, sum};

}  // namespace
}  // namespace ORTNORM_ISA

ORTNORM_DEFINE_LOOPS(conv::SparseLoops, kSparseLoops)

}  // namespace ortnorm::cpu
