#include "cpu/conv/loops.h"

#include "cpu/conv/transposed.h"
#include "cpu/simd/lanes.h"
#include "cpu/simd/transpose.h"

namespace ortnorm::cpu {
namespace ORTNORM_ISA {
namespace {

void zero_lanes_from(float* vectors, Index count, Index kept) {
  Words mask{};
  for (Index lane = 0; lane < kept; ++lane) mask[lane] = ~0U;
  for (Index i = 0; i < count; ++i, vectors += kFloats) {
    store(vectors, bits_as<Floats>(bits_as<Words>(load(vectors)) & mask));
  }
}

void gather(const float* from, const Index* columns, Index count, float* to) {
  for (Index i = 0; i < count; ++i) {
    store(to + i * kFloats, columns[i] == conv::kPadding ? Floats{} : load(from + columns[i] * kFloats));
  }
}

void to_blocks(const conv::ShortPlanes& given, const float* planes, float* vectors) {
  const conv::ShortPlanes s = given;  // a copy, which the stores below cannot alias
  for (Index first = 0; first < s.channels; first += kFloats, planes += kFloats * s.plane, vectors += s.block_stride) {
    Floats held[kFloats];
    unrolled<kFloats>([&](auto i) ORTNORM_LAMBDA { held[i] = load(planes + i * s.plane); });
    if (s.plane > 1) transpose(held);
    unrolled<kFloats - 1>([&](auto i) ORTNORM_LAMBDA {
      if (i < s.plane) store(vectors + i * kFloats, held[i]);
    });
  }
}

// Each plane is stored as a whole vector, and the next one overwrites the rest.
void to_planes(const conv::ShortPlanes& given, const float* vectors, const float* offsets, float* planes) {
  const conv::ShortPlanes s = given;  // a copy, which the stores below cannot alias
  for (Index first = 0; first < s.channels; first += kFloats, planes += kFloats * s.plane, vectors += s.block_stride) {
    const Floats offset =
        first + kFloats <= s.channels ? load(offsets + first) : load_part(offsets + first, s.channels - first);
    if (s.plane == 1) {
      store(planes, load(vectors) + offset);
      continue;
    }
    Floats held[kFloats];
    unrolled<kFloats>([&](auto i)
                          ORTNORM_LAMBDA { held[i] = load(vectors + least(i, s.plane - 1) * kFloats) + offset; });
    transpose(held);
    unrolled<kFloats>([&](auto i) ORTNORM_LAMBDA { store(planes + i * s.plane, held[i]); });
  }
}

// p[0], p[Step], and so on, for a power of two. Nothing past the last is read. AVX2 shuffles quickly only within halves
// of a vector, so there each half is read on its own, `Half` floats apart.
template <int Step, int Half = 4 * Step, int... I>
ORTNORM_INLINE Floats load_every(const float* p, std::integer_sequence<int, I...> lanes) {
  constexpr int kRun = kFloats == 8 ? 4 : kFloats;
  if constexpr (Step == 1) {
    return kFloats == 8 ? load_quads(p, Half) : load(p);
  } else {
    const Floats low = load_every<Step / 2, Half>(p, lanes);
    const Floats high = load_every<Step / 2, Half>(p + (kRun - 1) * Step / 2, lanes);
    return ORTNORM_SHUFFLE(low, high,
                           (I / kRun * kRun + I % kRun * 2 + (I % kRun * 2 < kRun ? 0 : kFloats - kRun + 1))...);
  }
}

// It takes no copy of `r`: loading that whole would wait for the stores of the rectangle before.
void copy_rectangle(const conv::Rectangle& __restrict r) {
  const auto rows = [&](auto copy_row) ORTNORM_LAMBDA {
    for (Index plane = 0; plane < r.planes; ++plane) {
      const float* from = r.from == nullptr ? r.to : r.from[plane] + r.at;
      float* to = r.to + plane * r.to_plane;
      for (Index row = 0; row < r.rows; ++row) copy_row(displaced(from, row * r.row_step * 4), to + row * r.to_pitch);
    }
  };
  const auto vectors = [&](auto read) ORTNORM_LAMBDA {
    rows([&](const float* from, float* to) ORTNORM_LAMBDA {
      const Index last = r.columns - kFloats;
      for (Index i = 0; i < last; i += kFloats) store(to + i, read(from, i));
      store(to + last, read(from, last));
    });
  };
  if (r.from == nullptr) {
    if (r.columns == 1) return rows([](const float*, float* to) ORTNORM_LAMBDA { *to = 0; });
    if (r.columns >= kFloats) return vectors([](const float*, Index) ORTNORM_LAMBDA { return Floats{}; });
    return rows([&](const float*, float* to) ORTNORM_LAMBDA { store_part(to, r.columns, Floats{}); });
  }
  if (r.step == 1 && r.columns >= kFloats) {
    return vectors([](const float* from, Index i) ORTNORM_LAMBDA { return load(from + i); });
  }
  if (r.step == 1) {
    return rows([&](const float* from, float* to) ORTNORM_LAMBDA { copy_short<float>(to, from, r.columns); });
  }
  const auto every = [&](auto step) ORTNORM_LAMBDA {
    vectors([](const float* from, Index i) ORTNORM_LAMBDA {
      constexpr int kStep = decltype(step)::value;
      return load_every<kStep>(from + kStep * i, std::make_integer_sequence<int, kFloats>{});
    });
  };
  if (r.step == 2 && r.columns >= kFloats) return every(std::integral_constant<int, 2>{});
  if (r.step == 4 && r.columns >= kFloats) return every(std::integral_constant<int, 4>{});
  rows([&](const float* from, float* to) ORTNORM_LAMBDA {
    for (Index i = 0; i < r.columns; ++i) to[i] = from[opaque(i) * r.step];
  });
}

constexpr conv::Loops kConvLoops = {finish_blocks, to_blocks, to_planes, copy_rectangle, zero_lanes_from, gather};

}  // namespace
}  // namespace ORTNORM_ISA

ORTNORM_DEFINE_LOOPS(conv::Loops, kConvLoops)

}  // namespace ortnorm::cpu
