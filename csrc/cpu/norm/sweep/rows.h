// How a sweep reads and writes its rows. See loops.h.
#pragma once

#include "cpu/norm/sweep/loops.h"
#include "cpu/simd/activations.h"
#include "cpu/simd/fill.h"

namespace ortnorm::cpu::ORTNORM_ISA {

// A sweep's activation. It is chosen by a branch, so that the loops are not compiled once for each.
class Rectifier {
 public:
  explicit Rectifier(const Sweep& sweep) : activation_(sweep.activation), alpha_(sweep.alpha) {}

  template <int Count>
  ORTNORM_INLINE void operator()(Floats (&values)[Count]) const {
    if (__builtin_expect(activation_ == Activation::kNone, 1)) return;
    const auto apply = [&](auto formula) ORTNORM_LAMBDA {
      unrolled<Count>([&](auto i) ORTNORM_LAMBDA { values[i] = formula.template apply<float>(values[i], alpha_); });
    };
    activation_ == Activation::kRelu ? apply(Formula<Activation::kRelu>{}) : apply(Formula<Activation::kLeakyRelu>{});
  }

 private:
  Activation activation_;
  float alpha_;
};

// One row of a sweep on its way in.
template <class T, bool Adds>
class RowReader {
 public:
  RowReader() = default;
  ORTNORM_INLINE RowReader(const Sweep& sweep, Index row) : x_(static_cast<const T*>(sweep.in.x) + row * sweep.width) {
    if constexpr (Adds) {
      const Summands& in = sweep.in;
      skip_ = static_cast<const T*>(in.skip.data) + row * in.skip.step;
      if (in.skip_bias.data != nullptr) bias_ = static_cast<const T*>(in.skip_bias.data) + row * in.skip_bias.step;
      sum_ = static_cast<T*>(in.sum) + row * sweep.width;
    }
  }

  // Stages a vector and gives it. Each element is staged once.
  ORTNORM_INLINE Floats operator()(Index at) const {
    if constexpr (Adds) {
      store(sum_ + at, added(Whole{0}, at));
      return load(sum_ + at);
    } else {
      return load(x_ + at);
    }
  }

  // For a loop that takes Count vectors a turn and is at `at`: what it reads and stages kReadAhead later.
  template <int Count, class Level>
  ORTNORM_INLINE void fetch(Index at, Level level) const {
    const auto from = [=](const T* p) ORTNORM_LAMBDA { prefetch_vectors<Count>(displaced(p, kReadAhead), at, level); };
    from(x_);
    if constexpr (Adds) {
      from(skip_);
      from(sum_);
    }
  }

  // Stages the elements [begin, end), and gives the row.
  ORTNORM_INLINE const T* stage(Index begin, Index end) const {
    if constexpr (Adds) {
      if (begin < end) stage_rest(*this, begin, end);
      return sum_;
    } else {
      return x_;
    }
  }

 private:
  template <class Place>
  ORTNORM_INLINE Floats added(Place place, Index at) const {
    const Floats pair = place(x_ + at) + place(skip_ + at);
    return bias_ != nullptr ? pair + place(bias_ + at) : pair;
  }

  static __attribute__((noinline)) void stage_rest(RowReader row, Index begin, Index end) {
    fill(row.sum_ + begin, end - begin, [&](auto place) ORTNORM_LAMBDA { return row.added(place, begin); });
  }

  const T* x_ = nullptr;
  const T* skip_ = nullptr;
  const T* bias_ = nullptr;
  T* sum_ = nullptr;
};

// Rows on their way out, side by side so that they share each vector of weights.
template <class T, Weighting How, bool Shifted, int Rows>
class RowWriter {
 public:
  // `affine` comes before any weights along the rows. Without `Shifted` its centers are 0, and are not read.
  ORTNORM_INLINE RowWriter(const Sweep& sweep, Index row, Affine<float> affine)
      : x_(static_cast<const T*>(sweep.in.skip.data != nullptr ? sweep.in.sum : sweep.in.x) + row * sweep.width),
        y_(static_cast<T*>(sweep.y) + row * sweep.width),
        scale_(sweep.scale),
        bias_(sweep.bias),
        width_(sweep.width),
        rectify_(sweep) {
    unrolled<Rows>([&](auto i) ORTNORM_LAMBDA {
      if constexpr (Shifted) center_[i] = splat(affine.center[i]);
      gain_[i] = splat(affine.gain[i]);
      offset_[i] = splat(affine.offset[i]);
    });
    if (width_ % kStep == 0) return;
    // The last vector goes first. Where it overlaps the one before, it leaves X, whose memory this may be.
    const Index last = width_ - kStep;
    const auto overlap = first_lanes<T>(kStep - width_ % kStep);
    put(last, [&](int i, Floats y) ORTNORM_LAMBDA { return overlap ? load(x_ + i * width_ + last) : y; });
  }

  template <class Level>
  ORTNORM_INLINE void fetch(Level level) const {
    unrolled<Rows>([&](auto i) ORTNORM_LAMBDA { prefetch(displaced(y_, kStoreAhead), i * width_ + at_, level); });
  }

  // Writes the next vector of each row.
  ORTNORM_INLINE void turn() {
    put(at_, [](int, Floats y) ORTNORM_LAMBDA { return y; });
    at_ += kStep;
  }

  ORTNORM_INLINE void finish() {
    while (at_ + kStep <= width_) turn();
  }

 private:
  static constexpr Index kStep = kLanes<T>;

  ORTNORM_INLINE Floats result(int i, Index at) const {
    Floats x = load(x_ + i * width_ + at);
    if constexpr (How == Weighting::kScale) return x * gain_[i] * load(scale_ + at);
    if constexpr (Shifted) x -= center_[i];
    x = mul_add(x, gain_[i], offset_[i]);
    return How == Weighting::kByRun ? x : mul_add(x, load(scale_ + at), load(bias_ + at));
  }

  template <class Keep>
  ORTNORM_INLINE void put(Index at, Keep keep) const {
    Floats results[Rows];
    unrolled<Rows>([&](auto i) ORTNORM_LAMBDA { results[i] = result(i, at); });
    if constexpr (How != Weighting::kScale) rectify_(results);
    unrolled<Rows>([&](auto i) ORTNORM_LAMBDA { results[i] = keep(i, results[i]); });
    unrolled<Rows / 2>([&](auto i) ORTNORM_LAMBDA {
      store_apart(y_ + 2 * i * width_ + at, results[2 * i], y_ + (2 * i + 1) * width_ + at, results[2 * i + 1]);
    });
  }

  const T* x_;
  T* y_;
  const float* scale_;
  const float* bias_;
  Index width_;
  Rectifier rectify_;
  Index at_ = 0;
  Floats center_[Rows];
  Floats gain_[Rows];
  Floats offset_[Rows];
};

// The same for one row whose runs each have their own weights.
template <class T>
class RunWriter {
 public:
  ORTNORM_INLINE RunWriter(const Sweep& sweep, Index row, Statistics<float> statistics)
      : sweep_(sweep),
        x_(static_cast<const T*>(sweep.in.x) + row * sweep.width),
        y_(static_cast<T*>(sweep.y) + row * sweep.width),
        weight_(row * (sweep.width / sweep.run)),
        center_(splat(*statistics.center)),
        rest_(*statistics.rest),
        inv_std_(*statistics.inv_std),
        rectify_(sweep) {}

  template <class Level>
  ORTNORM_INLINE void fetch(Level level) const {
    prefetch_vectors<4>(displaced(y_, kStoreAhead), at_, level);
  }

  // Writes the next four vectors. False if there are none.
  ORTNORM_INLINE bool turn() {
    if (__builtin_expect(at_ == end_, 0) && !start_run()) return false;
    Floats results[4];
    unrolled<4>([&](auto i)
                    ORTNORM_LAMBDA { results[i] = mul_add(load(x_ + at_ + i * kStep) - center_, gain_, offset_); });
    rectify_(results);
    store_pair(y_ + at_, results[0], results[1]);
    store_pair(y_ + at_ + 2 * kStep, results[2], results[3]);
    at_ += 4 * kStep;
    return true;
  }

  ORTNORM_INLINE void finish() {
    while (turn()) {
    }
  }

 private:
  static constexpr Index kStep = kLanes<T>;

  // Also writes as many of its elements as make the rest a multiple of four vectors.
  ORTNORM_INLINE bool start_run() {
    if (end_ == sweep_.width) return false;
    const float gain = inv_std_ * sweep_.scale[weight_];
    gain_ = splat(gain);
    offset_ = splat(sweep_.bias[weight_++] - rest_ * gain);
    end_ += sweep_.run;
    if (const Index odd = sweep_.run % (4 * kStep); odd != 0) {
      write_few(x_ + at_, y_ + at_, odd, center_, gain_, offset_, rectify_);
      at_ += odd;
    }
    return true;
  }

  static __attribute__((noinline)) void write_few(const T* x, T* y, Index count, Floats center, Floats gain,
                                                  Floats offset, Rectifier rectify) {
    fill(y, count, [&](auto place) ORTNORM_LAMBDA {
      Floats result[] = {mul_add(place(x) - center, gain, offset)};
      rectify(result);
      return result[0];
    });
  }

  const Sweep& sweep_;
  const T* x_;
  T* y_;
  Index weight_;
  Floats center_;
  Floats gain_{};
  Floats offset_{};
  float rest_;
  float inv_std_;
  Rectifier rectify_;
  Index at_ = 0;
  Index end_ = 0;  // of the run
};

// is_ordinary, lane by lane.
ORTNORM_INLINE auto ordinary_lanes(Floats inv_std) { return (inv_std > 0x1p-64F) & (inv_std < 0x1p64F); }

}  // namespace ortnorm::cpu::ORTNORM_ISA
