#include "cpu/conv/pointwise/loops.h"

#include "cpu/conv/transposed.h"
#include "cpu/gemm/planar_microkernel.h"

namespace ortnorm::cpu {
namespace ORTNORM_ISA {
namespace {

using conv::PointwiseSums;

constexpr int kStripVectors = conv::PointwiseLoops::kStripVectors;
// Up to this K, a tile does not hide the cache misses of the one before as it stores.
constexpr Index kShortSum = 64;
constexpr Index kAhead = 4;  // tiles
constexpr int kStreams = 4;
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

// A tile's K steps from `at` on, or the last that stay within the weights.
ORTNORM_INLINE Fetch fetch_weights(const PointwiseSums& s, const float* at, Index step) {
  const float* const last = displaced(s.b_end, -step * s.k);
  return {at < last ? at : last, step};
}

// The first `lines` tiles fetch a line of each channel, from `x` on. Or one tile in `every` fetches what follows the
// box in one of the channels that are `left`. The others fetch the weights.
struct Upcoming {
  Fetch weights;
  const float* x = nullptr;
  Index lines = 0;
  Index left = 0;
  Index step = 0;
  Index every = 0;
  Index wait = 0;
};

// The filters from `row` on. `strip(k)` gives a function that reads the vectors of that channel.
template <int Vectors, class Strip>
ORTNORM_INLINE void sum_strip_tile(const PointwiseSums& s, Index place, Index row, Fetch fetch, Strip strip) {
  Floats sums[kPlanarColumns][Vectors];
  unrolled<kPlanarColumns * Vectors>([&](auto i) ORTNORM_LAMBDA { sums[i / Vectors][i % Vectors] = Floats{}; });
  const float* b = s.b + row;
  for (Index k = 0, depth = s.k, b_stride = s.b_stride; k != depth; ++k, b += b_stride) {
    prefetch(fetch.at, 0);
    fetch.at = displaced(fetch.at, fetch.step);
    multiply_add_tile<kPlanarColumns, Vectors>(sums, [&](int j) ORTNORM_LAMBDA { return splat(b[j]); }, strip(k));
  }
  float* const c = s.c + place * whole_vectors(s.filters) + row * Vectors * kFloats;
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
__attribute__((noinline)) void pack_strip(const PointwiseSums& s, Index place) {
  sum_strip_tile<Vectors>(
      s, place, 0, {s.b, 0},
      [a = s.a + place * s.k, first = s.x + place, offsets = s.offsets, gains = s.gains](Index k) ORTNORM_LAMBDA {
        return [x = first + offsets[k], to = a + k * Vectors * kFloats, gain = splat(Scales ? gains[k] : 1.0F)](int i)
                   ORTNORM_LAMBDA {
                     const Floats value = Scales ? load(x + i * kFloats) * gain : load(x + i * kFloats);
                     store(to + i * kFloats, value);
                     return value;
                   };
      });
}

// `count` tiles: down the filters of one strip, or else along the strips.
template <int Vectors, bool Along>
__attribute__((noinline)) void sum_strip_tiles(const PointwiseSums& s, Index place, Index row, Index count,
                                               Upcoming& upcoming) {
  Upcoming ahead = upcoming;
  const Index start = place;
  for (; count > 0; --count, place += Along ? Vectors * kFloats : 0, row += Along ? 0 : kPlanarColumns) {
    Fetch fetch = ahead.weights;
    if (ahead.lines > 0) {
      fetch = {ahead.x, s.x_stride * 4};
      ahead.x = displaced(ahead.x, kLine);
      --ahead.lines;
    } else if (ahead.left > 0 && --ahead.wait <= 0) {
      fetch = {s.x + s.offsets[s.k - ahead.left--] + s.places, ahead.step};
      ahead.wait = ahead.every;
    } else {
      ahead.weights = fetch_weights(s, displaced(fetch.at, fetch.step * s.k), fetch.step);
    }
    // Fetching goes on with the next filters and not past the box, which another thread may be writing.
    const auto fetch_target = [&](Index its_row, Index its_place) ORTNORM_LAMBDA {
      if (its_row + kPlanarColumns <= s.target_rows)
        prefetch_tile<kPlanarColumns, Vectors>(*s.target, its_row, its_place);
    };
    if (Along && count > kAhead) {
      fetch_target(row, place + kAhead * Vectors * kFloats);
    } else if (Along) {
      fetch_target(row + kPlanarColumns, start + (kAhead - count) * Vectors * kFloats);
    } else if (s.target != nullptr) {
      fetch_target(row, place + kLastInLine);
    }
    sum_strip_tile<Vectors>(s, place, row, fetch, [a = s.a + place * s.k](Index k) ORTNORM_LAMBDA {
      return [x = a + k * Vectors * kFloats](int i) ORTNORM_LAMBDA { return load(x + i * kFloats); };
    });
  }
  upcoming = ahead;
}

// The lines of `count` places from `x` on that did not come with the places before.
ORTNORM_INLINE void fetch_places(Upcoming& upcoming, const float* x, Index count) {
  upcoming.lines = x == nullptr ? 0 : (count * 4 + kLine - 1) / kLine;
  upcoming.x = displaced(x, (count - 1) * 4 % kLine);
}

// Strips of that many vectors, on those places.
template <int Vectors>
void sum_strips(const PointwiseSums& s, Index first, Index end, Upcoming& upcoming) {
  constexpr Index kWidth = Vectors * kFloats;
  const auto pack = s.gains != nullptr ? pack_strip<Vectors, true> : pack_strip<Vectors, false>;
  const Index first_row = s.packs ? kPlanarColumns : 0;
  if (s.k <= kShortSum && s.target != nullptr && end - first >= kAhead * kWidth) {
    // Few streams of Y are written at a time, each with what follows it fetched.
    for (Index place = first; s.packs && place < end; place += kWidth) pack(s, place);
    for (Index row = first_row; row < s.filters; row += kPlanarColumns)
      sum_strip_tiles<Vectors, true>(s, first, row, (end - first) / kWidth, upcoming);
    return;
  }
  for (Index place = first; place < end; place += kWidth) {
    if (s.packs) pack(s, place);
    if (s.packs && upcoming.step == 0) {
      const bool is_last = place + kWidth + kFloats > s.places;
      fetch_places(upcoming, is_last ? s.next_x : s.x + s.offsets[0] + place + kWidth, kStripVectors * kFloats);
    }
    sum_strip_tiles<Vectors, false>(s, place, first_row, (s.filters - first_row + kPlanarColumns - 1) / kPlanarColumns,
                                    upcoming);
  }
}

// K is cut into equal streams, which are read side by side. These are the same channels of each, and the last of them
// are followed by what the streams leave of K.
struct Channels {
  Index first;
  Index end;
  bool accumulate;
};

// `Rows` places of the tail, from `place` on. C is [places][Vectors].
template <int Streams, int Rows, int Vectors>
__attribute__((noinline)) void sum_tail_tile(const PointwiseSums& s, Index place, const Channels& channels, float* c) {
  Floats sums[Rows][Vectors];
  unrolled<Rows * Vectors>([&](auto i) ORTNORM_LAMBDA { sums[i / Vectors][i % Vectors] = Floats{}; });
  const auto multiply = [&](auto scaled) ORTNORM_LAMBDA {
    const auto add = [&, x = s.x + place, offsets = s.offsets, b = s.b, b_stride = s.b_stride](Index k) ORTNORM_LAMBDA {
      multiply_add_tile<Rows, Vectors>(
          sums, [&, row = x + offsets[k]](int j) ORTNORM_LAMBDA { return splat(scaled(row[j], k)); },
          [row = b + k * b_stride](int i) ORTNORM_LAMBDA { return load(row + i * kFloats); });
    };
    const Index length = s.k / Streams;
    for (Index k = channels.first, end = channels.end; k != end; ++k)
      unrolled<Streams>([&](auto i) ORTNORM_LAMBDA { add(k + i * length); });
    for (Index k = Streams * length; channels.end == length && k < s.k; ++k) add(k);
  };
  if (s.gains != nullptr) {
    multiply([gains = s.gains](float x, Index k) ORTNORM_LAMBDA { return x * gains[k]; });
  } else {
    multiply([](float x, Index) ORTNORM_LAMBDA { return x; });
  }
  save_tile(sums, c, Vectors * kFloats, channels.accumulate);
}

using TailTiles = std::make_integer_sequence<int, kSums>;

// The places from `first` on.
template <int Streams, int... I>
void sum_tail(const PointwiseSums& s, Index first, const Channels& channels, float* c,
              std::integer_sequence<int, I...> /*tiles*/) {
  static constexpr decltype(&sum_tail_tile<1, 1, 1>) kTiles[] = {
      sum_tail_tile<Streams, I % kTailRows + 1, I / kTailRows + 1>...};
  const Index vectors = (s.filters + kFloats - 1) / kFloats;
  for (Index place = first, rows = 0; place < s.places; place += rows, c += rows * vectors * kFloats) {
    // The last two passes are as equal as they can be, since a short one waits on its own sums.
    const Index left = s.places - place;
    rows = left <= kTailRows ? left : least(kTailRows, (left + 1) / 2);
    kTiles[(vectors - 1) * kTailRows + rows - 1](s, place, channels, c);
  }
}

// The places from `first` on. C is used up.
void finish_tail(const PointwiseSums& s, Index first, float* c) {
  const gemm::Target& target = *s.target;
  const Index filters = s.filters;
  if (const Index count = s.places - first; filters % kFloats == 0 && count >= kFloats / 2)
    return finish_blocks({c, filters / kFloats, kFloats, count, filters, first}, target);
  for (Index place = first; place < s.places; ++place, c += whole_vectors(filters)) {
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

void sum(const PointwiseSums& s) {
  const Index whole = s.places / kFloats;
  const Index end = whole * kFloats;
  if (whole > 0) {
    const Index strips = (whole + kStripVectors - 1) / kStripVectors;
    // While packing, about half of the tiles fetch weights.
    const Index tiles = strips * ((s.filters + 2 * kPlanarColumns - 1) / (2 * kPlanarColumns));
    const Index step = least((s.b_stride * 4 - 1) / (s.packs ? tiles : 2 * tiles - 1) + 1, kLine);
    Upcoming upcoming{fetch_weights(s, s.next_b, step)};
    upcoming.every = s.looks_ahead ? strips * (s.filters / kPlanarColumns - 1) / s.k : 0;
    // With too few tiles for all channels, a long sum fetches its next strip instead.
    if (s.looks_ahead && (upcoming.every > 0 || s.k <= kShortSum)) {
      upcoming.left = s.k;
      upcoming.step = s.places * 4 / s.k + 1;
    }
    // Up to two strips are a vector shorter.
    const Index middle = whole == 1 ? 0 : end - (kStripVectors * strips - whole) * 2 * kFloats;
    sum_strips<kStripVectors>(s, 0, middle, upcoming);
    (whole == 1 ? sum_strips<1> : sum_strips<2>)(s, middle, end, upcoming);
  }
  float* const c = s.c + end * whole_vectors(s.filters);
  sum_tail<1>(s, end, {0, s.k, s.accumulate}, c, TailTiles{});
  if (s.target != nullptr) finish_tail(s, end, c);
}

void stream(const PointwiseSums& s) {
  const Index block =
      s.places <= kTailRows ? 32 : 8;  // In a long one, no weights would arrive during the later passes.
  const Index quarter = s.k / kStreams;
  for (Index first = 0; first == 0 || first < quarter; first += block)
    sum_tail<kStreams>(s, 0, {first, least(first + block, quarter), first > 0}, s.c, TailTiles{});
  finish_tail(s, 0, s.c);
}

constexpr conv::PointwiseLoops kPointwiseLoops = {sum, stream};

}  // namespace
}  // namespace ORTNORM_ISA

ORTNORM_DEFINE_LOOPS(conv::PointwiseLoops, kPointwiseLoops)

}  // namespace ortnorm::cpu
