#include "cpu/epilogue/loops.h"

#include "cpu/simd/activations.h"
#include "cpu/simd/fill.h"
#include "cpu/simd/lanes.h"

namespace ortnorm::cpu {
namespace ORTNORM_ISA {
namespace {

// An operand that does not advance is read from a vector's worth of copies.
template <class C>
class Reader {
 public:
  ORTNORM_INLINE explicit Reader(Along<C> along) : data_(along.step != 0 ? along.data : copies_), step_(along.step) {
    store(copies_, splat(*along.data));
  }
  Reader(const Reader&) = delete;
  Reader& operator=(const Reader&) = delete;
  ~Reader() = default;

  // What it returns holds no reference to this object's members, which a store could alias.
  ORTNORM_INLINE auto function() const {
    return [data = data_, step = step_](auto place) ORTNORM_LAMBDA { return place(data, step); };
  }

 private:
  C copies_[kLanes<C>];
  const C* data_;
  Index step_;
};

// As fill(), in two passes, since the whole chain is longer than the processor looks ahead.
template <class T, class Read>
ORTNORM_INLINE void fill_gelu(T* y, Index count, Read read) {
  constexpr Index kRun = 1024;
  alignas(64) float values[kRun + kFloats];
  alignas(64) float logits[kRun + kFloats];
  for (Index done = 0, size = 0; done < count; done += size) {
    size = count - done < kRun + kFloats ? count - done : kRun;
    fill<Pace::kPaired>(
        logits, size, y + done,
        [&](Whole place) ORTNORM_LAMBDA {
          const Floats value = read(Whole{done + place.at});
          store(values + place.at, value);
          return value;
        },
        [](Floats value) ORTNORM_LAMBDA { return gelu_logit(value); });
    fill(y + done, size, [&](auto place) ORTNORM_LAMBDA { return gate(place(values), place(logits)); });
  }
}

template <class C>
void activate(const C* x, Activation activation, double alpha, C* y, Index count) {
  if (count < kLanes<C>) return store_part(y, count, activated<C>(activation, alpha, load_part(x, count)));
  if constexpr (std::is_same_v<C, float>) {
    if (activation == Activation::kGelu)
      return fill_gelu(y, count, [x](Whole place) ORTNORM_LAMBDA { return place(x); });
  }
  with_activation<C>(activation, alpha, [&](auto function, auto cheap) ORTNORM_LAMBDA {
    fill<decltype(cheap)::value ? Pace::kPaired : Pace::kStaggered>(
        y, count, x + count, [x](Whole place) ORTNORM_LAMBDA { return place(x); }, function);
  });
}

template <class C>
void prelu(const C* x, Along<C> slope, C* y, Index count) {
  const Reader<C> slopes(slope);
  fill(y, count, [x, slope_at = slopes.function()](auto place) ORTNORM_LAMBDA {
    const Vector<C> v = place(x);
    return v < Vector<C>{} ? v * slope_at(place) : v;
  });
}

template <class V>
__attribute__((noinline)) V sine_by_lanes(V t) {
  for (unsigned lane = 0; lane < sizeof(V) / sizeof(t[0]); ++lane) t[lane] = __builtin_sin(t[lane]);
  return t;
}

ORTNORM_INLINE Doubles sine_up_to_sign(Doubles t) { return sine_by_lanes(t); }

// sin(t - n pi), with |t - n pi| <= pi / 2. The first two parts of pi have ten bits, so that their products with
// n < 2^13 are exact. The polynomial is fitted to within 5e-9.
ORTNORM_INLINE Floats sine_up_to_sign(Floats t) {
  constexpr float kRound = 0x1.8p23F;
  const Floats n = mul_add(t, splat(0.318309886F), splat(kRound)) - kRound;
  Floats r = mul_add(n, splat(-0x1.92p1F), t);
  r = mul_add(n, splat(-0x1.fb8p-11F), r);
  r = mul_add(n, splat(3.25841359e-7F), r);
  const Floats s = r * r;
  Floats p = mul_add(splat(2.599282027e-06F), s, splat(-1.980626718e-04F));
  p = mul_add(p, s, splat(8.333012497e-03F));
  p = mul_add(p, s, splat(-1.666665690e-01F));
  const Floats sine = mul_add(r * s, p, r);
  const auto far = t * t > 6e8F;
  return __builtin_expect(any(far), 0) ? (far ? sine_by_lanes(t) : sine) : sine;
}

template <class C>
void snake(const C* x, Along<C> frequency, Along<C> amplitude, C* y, Index count) {
  const Reader<C> frequencies(frequency);
  const Reader<C> amplitudes(amplitude);
  fill(y, count, [x, a = frequencies.function(), b = amplitudes.function()](auto place) ORTNORM_LAMBDA {
    const Vector<C> sine = sine_up_to_sign(place(x) * a(place));
    return mul_add(sine * sine, b(place), place(x));
  });
}

template <class C>
void glu(const C* x, const C* t, C* y, Index count) {
  fill(y, count, [=](auto place) ORTNORM_LAMBDA {
    const Vector<C> opening = place(t);
    // gate() makes a number of a NaN there.
    return opening != opening ? opening : gate(place(x), opening);  // NOLINT(misc-redundant-expression)
  });
}

template <class C>
void combine(const C* x, Along<C> scale, C offset, Along<C> bias, Along<C> residual, C* y, Index count) {
  const Reader<C> scales(scale);
  const Reader<C> biases(bias);
  const Reader<C> residuals(residual);
  fill(y, count,
       [x, offset, a = scales.function(), b = biases.function(), c = residuals.function()](auto place)
           ORTNORM_LAMBDA { return mul_add(place(x), a(place) + offset, b(place)) + c(place); });
}

void dequantize(const std::uint8_t* __restrict x, Quantizer quantizer, float* __restrict y, Index count) {
  for (Index i = 0; i < count; ++i)
    y[i] = static_cast<float>((x[i] ^ quantizer.flip) - quantizer.zero) * quantizer.scale;
}

// Rounds to the nearest, ties to even, and saturates. A NaN gives the least value.
void quantize(const float* x, Quantizer quantizer, std::uint8_t* __restrict y, Index count) {
  constexpr Index kBatch = 256;
  constexpr float kRound = 0x1.8p23F;  // leaves the integer in the low bits
  const Floats low = splat(static_cast<float>(-quantizer.zero));
  const Floats high = low + 255.0F;
  float rounded[kBatch];
  for (Index first = 0; first < count; first += kBatch) {
    const Index size = least(kBatch, count - first);
    fill(rounded, size, [=](auto place) ORTNORM_LAMBDA {
      const Floats q = place(x + first) / quantizer.scale;
      const Floats above = q > low ? q : low;
      return (above < high ? above : high) + kRound;
    });
    for (Index i = 0; i < size; ++i) {
      y[first + i] = static_cast<std::uint8_t>((bits_as<std::uint32_t>(rounded[i]) + quantizer.zero) ^ quantizer.flip);
    }
  }
}

template <class T>
void store_sums(const Store& given) {
  const Store runs = given;  // a copy, which the stores below cannot alias
  with_activation<float>(runs.activation, runs.alpha, [&](auto activate, auto cheap) ORTNORM_LAMBDA {
    for (Index channel = 0; channel < runs.channels; ++channel) {
      const Floats offset = splat(runs.offsets[channel]);
      const Index ahead = runs.ends_y && channel + 1 == runs.channels ? 0 : runs.channel_stride * Index{sizeof(T)};
      for (Index row = 0; row < runs.rows; ++row) {
        const Index at = channel * runs.channel_stride + row * runs.row_stride;
        const float* x = runs.sums + channel * runs.sums_stride + row * runs.sums_pitch;
        T* y = static_cast<T*>(runs.y) + at;
        const T* residual = runs.residual ? static_cast<const T*>(runs.residual) + at : nullptr;
        const auto alone = [=](auto place) ORTNORM_LAMBDA { return place(x) + offset; };
        const auto added = [=](auto place) ORTNORM_LAMBDA { return place(x) + offset + place(residual); };
        if (const Part part{runs.width}; runs.width < kFloats) {
          store_part(y, runs.width, activate(residual ? added(part) : alone(part)));
        } else if (!cheap && runs.activation == Activation::kGelu && !residual) {
          fill_gelu(y, runs.width, alone);
        } else if (residual) {
          fill<Pace::kPaired>(y, runs.width, displaced(y, ahead), added, activate);
        } else {
          fill<Pace::kPaired>(y, runs.width, displaced(y, ahead), alone, activate);
        }
      }
    }
  });
}

template <class C>
constexpr EpilogueLoops<C> kLoops = {activate<C>, prelu<C>, snake<C>, glu<C>, combine<C>};

constexpr AllEpilogueLoops kAllLoops = {kLoops<float>, kLoops<double>,    dequantize,
                                        quantize,      store_sums<float>, store_sums<Half>};

}  // namespace
}  // namespace ORTNORM_ISA

ORTNORM_DEFINE_LOOPS(AllEpilogueLoops, kAllLoops)

}  // namespace ortnorm::cpu
