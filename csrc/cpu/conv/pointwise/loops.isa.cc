#include "cpu/conv/pointwise/loops.h"

#include "cpu/gemm/planar_microkernel.h"

namespace ortnorm::cpu {
namespace ORTNORM_ISA {
namespace {

using conv::PointwiseSums;

constexpr int kStripVectors = conv::PointwiseLoops::kStripVectors;
constexpr Index kShortSum = 32;  // Up to this, a tile does not hide the cache misses of the one before as it stores.
constexpr int kTailRows = kSums / kPanelVectors;

// One line is fetched for each k: a burst would fill the queue of cache misses and stall the arithmetic.
struct Fetch {
  const float* at;
  Index step;  // in bytes
};

// For the filters of a last tile that is not whole.
template <int Vectors>
__attribute__((noinline)) void finish_rows(const float* c, const gemm::Target& target, Index first, Index end,
                                           Index place) {
  for (Index row = first; row < end; ++row, c += Vectors * kFloats) {
    Floats sums[1][Vectors];
    unrolled<Vectors>([&](auto i) ORTNORM_LAMBDA { sums[0][i] = load(c + i * kFloats); });
    finish_tile(sums, target, row * target.stride + place, 0,
                [&](int) ORTNORM_LAMBDA { return splat(target.offsets[row]); });
  }
}

// The filters from `row` on. `strip(k)` gives a function that reads the vectors of that channel.
template <int Vectors, class Strip>
ORTNORM_INLINE void sum_strip_tile(const PointwiseSums& s, Index place, Index row, float* c, Fetch fetch, Strip strip) {
  Floats sums[kPlanarColumns][Vectors];
  unrolled<kPlanarColumns * Vectors>([&](auto i) ORTNORM_LAMBDA { sums[i / Vectors][i % Vectors] = Floats{}; });
  if (s.k <= kShortSum && s.target != nullptr) {
    for (const float* y : {static_cast<const float*>(s.target->y), s.target->addend}) {
      if (y == nullptr) break;
      const Index stride = s.target->stride;
      y += row * stride + place + 3 * kStripVectors * kFloats;
      unrolled<kPlanarColumns>([&](auto j) ORTNORM_LAMBDA { prefetch_vectors<Vectors>(y, j * stride, Far{}); });
    }
  }
  const float* b = s.b + row;
  for (Index k = 0, depth = s.k, b_stride = s.b_stride; k != depth; ++k, b += b_stride) {
    prefetch(fetch.at, 0);
    fetch.at = displaced(fetch.at, fetch.step);
    multiply_add_tile<kPlanarColumns, Vectors>(sums, [&](int j) ORTNORM_LAMBDA { return splat(b[j]); }, strip(k));
  }
  c += row * Vectors * kFloats;
  if (s.accumulate) {
    unrolled<kPlanarColumns * Vectors>([&](auto i)
                                           ORTNORM_LAMBDA { sums[i / Vectors][i % Vectors] += load(c + i * kFloats); });
  }
  if (s.target != nullptr && row + kPlanarColumns <= s.filters) {
    const float* const offsets = s.target->offsets + row;
    const Index stride = opaque(s.target->stride);
    finish_tile(sums, *s.target, row * stride + place, stride, [&](int j) ORTNORM_LAMBDA { return splat(offsets[j]); });
  } else {
    save_tile(sums, c, Vectors * kFloats, false);
    if (s.target != nullptr) finish_rows<Vectors>(c, *s.target, row, s.filters, place);
  }
}

// The first tile reads the strip where it lies and packs it, which its arithmetic hides.
template <int Vectors, bool Scales>
__attribute__((noinline)) void pack_strip(const PointwiseSums& s, Index place, float* c) {
  sum_strip_tile<Vectors>(
      s, place, 0, c, {s.b, 0},
      [a = s.a + place * s.k, at = s.at + place, planes = s.planes, gains = s.gains](Index k) ORTNORM_LAMBDA {
        return [x = planes[k] + at, to = a + k * Vectors * kFloats, gain = splat(Scales ? gains[k] : 1.0F)](int i)
                   ORTNORM_LAMBDA {
                     const Floats value = Scales ? load(x + i * kFloats) * gain : load(x + i * kFloats);
                     store(to + i * kFloats, value);
                     return value;
                   };
      });
}

// The first tiles fetch the strip at `next_x`, and the others the weights.
template <int Vectors>
__attribute__((noinline)) const float* sum_strip(const PointwiseSums& s, Index place, float* c, const float* next_x,
                                                 Fetch weights) {
  if (s.packs) (s.gains != nullptr ? pack_strip<Vectors, true> : pack_strip<Vectors, false>)(s, place, c);
  const auto packed = [a = s.a + place * s.k](Index k) ORTNORM_LAMBDA {
    return [x = a + k * Vectors * kFloats](int i) ORTNORM_LAMBDA { return load(x + i * kFloats); };
  };
  // The last byte, in this line or a later one, has not come with the strip before.
  constexpr Index kStripBytes = kStripVectors * kBytes;
  Index byte = next_x == nullptr ? kStripBytes : (kStripBytes - 1) % kLine;
  for (Index row = s.packs ? kPlanarColumns : 0; row < s.filters; row += kPlanarColumns, byte += kLine) {
    const Fetch fetch = byte < kStripBytes ? Fetch{displaced(next_x, byte & -4), s.x_stride * 4} : weights;
    if (byte >= kStripBytes) weights.at = displaced(weights.at, weights.step * s.k);
    sum_strip_tile<Vectors>(s, place, row, c, fetch, packed);
  }
  return weights.at;
}

// `Rows` places of the tail, from `place` on. C is [places][Vectors].
template <int Rows, int Vectors>
__attribute__((noinline)) void sum_tail_tile(const PointwiseSums& s, Index place, float* c, Fetch fetch) {
  Floats sums[Rows][Vectors];
  unrolled<Rows * Vectors>([&](auto i) ORTNORM_LAMBDA { sums[i / Vectors][i % Vectors] = Floats{}; });
  const auto multiply = [&](auto scaled) ORTNORM_LAMBDA {
    const float* b = s.b;
    for (Index k = 0; k != s.k; ++k, b += s.b_stride) {
      prefetch_vectors<Vectors>(fetch.at, 0, Far{});
      fetch.at = displaced(fetch.at, fetch.step);
      const float* const x = s.planes[k] + s.at + place;
      multiply_add_tile<Rows, Vectors>(
          sums, [&](int j) ORTNORM_LAMBDA { return splat(scaled(x[j], k)); },
          [&](int i) ORTNORM_LAMBDA { return load(b + i * kFloats); });
    }
  };
  if (s.gains != nullptr) {
    multiply([&](float x, Index k) ORTNORM_LAMBDA { return x * s.gains[k]; });
  } else {
    multiply([](float x, Index) ORTNORM_LAMBDA { return x; });
  }
  save_tile(sums, c, Vectors * kFloats, s.accumulate);
}

// C is [places][`stride`], and is used up.
void finish_tail(const gemm::Target& target, Index filters, Index first, Index count, float* c, Index stride) {
  for (Index place = first; place < first + count; ++place, c += stride) {
    alignas(kBytes) float addends[kPanelVectors * kFloats];
    gemm::Target row{target.y, 0, target.addend, nullptr, target.activation};
    if (target.stride > 1) {
      row.y = c;
      row.addend = target.addend != nullptr ? addends : nullptr;
      for (Index i = 0; target.addend != nullptr && i < filters; ++i)
        addends[i] = target.addend[i * target.stride + place];
    }
    for (Index i = 0; i < filters; i += kFloats) {
      const Index part = i + kFloats <= filters ? 0 : filters - i;
      Floats sums[1][1] = {{load(c + i)}};
      const float* const offsets = target.offsets + i;
      finish_tile(
          sums, row, i, 0, [&](int) ORTNORM_LAMBDA { return part == 0 ? load(offsets) : load_part(offsets, part); },
          part);
    }
    float* y = target.y + place;
    for (Index i = 0, step = target.stride; step > 1 && i < filters; ++i, y += step) *y = c[i];
  }
}

template <int... I>
void sum_tail(const PointwiseSums& s, Index first, float* c, std::integer_sequence<int, I...> /*tiles*/) {
  static constexpr decltype(&sum_tail_tile<1, 1>) kTiles[] = {sum_tail_tile<I % kTailRows + 1, I / kTailRows + 1>...};
  const Index count = s.places - first;
  // The passes are as equal as they can be, since a short one waits on its own sums.
  const Index vectors = (s.filters + kFloats - 1) / kFloats;
  Index passes = (count + kTailRows - 1) / kTailRows;
  Fetch weights = first == 0 ? Fetch{s.next_b, s.b_stride * 4 / passes} : Fetch{s.b, 0};
  for (Index done = 0; done < count; --passes) {
    const Index rows = passes == 1 ? count - done : (count - done) / passes;
    kTiles[(vectors - 1) * kTailRows + rows - 1](s, first + done, c + done * vectors * kFloats, weights);
    weights.at = displaced(weights.at, weights.step * s.k);
    done += rows;
  }
  if (s.target != nullptr) finish_tail(*s.target, s.filters, first, count, c, vectors * kFloats);
}

void sum(const PointwiseSums& s) {
  // A strip of fewer than 8 sums would wait on them.
  const Index whole = s.places / kFloats * kPlanarColumns < 8 ? 0 : s.places / kFloats;
  const Index columns = (s.filters + kFloats - 1) / kFloats * kFloats;
  Index place = 0;
  if (whole > 0) {
    Index strips = (whole + kStripVectors - 1) / kStripVectors;
    // About half of the tiles fetch weights.
    const Index tiles = strips * ((s.filters + 2 * kPlanarColumns - 1) / (2 * kPlanarColumns));
    Fetch weights{s.next_b, least(s.b_stride * 4 / (s.packs ? tiles : 2 * tiles - 1) + 1, kLine)};
    for (Index left = whole; left > 0; --strips) {
      const Index vectors = left > 2 * strips ? kStripVectors : least(left, 2);
      const Index next = place + vectors * kFloats;
      const float* const next_x = strips == 1 ? s.next_x : s.packs ? s.planes[0] + s.at + next : nullptr;
      weights.at = (vectors == 3   ? sum_strip<3>
                    : vectors == 2 ? sum_strip<2>
                                   : sum_strip<1>)(s, place, s.c + place * columns, next_x, weights);
      left -= vectors;
      place = next;
    }
  }
  if (place < s.places) sum_tail(s, place, s.c + place * columns, std::make_integer_sequence<int, kSums>{});
}

constexpr conv::PointwiseLoops kPointwiseLoops = {sum};

}  // namespace
}  // namespace ORTNORM_ISA

ORTNORM_DEFINE_LOOPS(conv::PointwiseLoops, kPointwiseLoops)

}  // namespace ortnorm::cpu
