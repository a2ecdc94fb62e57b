// A tile's way from shared memory to Y.
#pragma once

#include "cuda/norm/scaling.cuh"
#include "cuda/norm/tile.cuh"
#include "cuda/runtime/activation.cuh"

namespace ortnorm::cuda {

// Multiplies this thread's packs where the scaling is marked, and takes the marks off.
template <class T, int N, int M>
ORTNORM_DEVICE void prescale(const Walk<N>& walk, Pack<T, N>* slots, Scaling<float, M>& scaling) {
  bool marked = false;
  each<M>([&](int i) { marked |= scaling.factor.at[i] < 0; });
  if (!marked) return;
  walk.run([&](int slot) {
    each<N>([&](int i) {
      const float factor = scaling.factor.at[i % M];
      T& element = slots[slot].at[i];
      if (factor < 0) element = convert<T>(convert<float>(element) * (factor < -0x1p30F ? kGrow : kShrink));
    });
  });
  each<M>([&](int i) { scaling.factor.at[i] = ::fabsf(scaling.factor.at[i]); });
}

// values = f(values, the parameter's next pack), for a parameter of any type.
template <class T, int N, class F>
ORTNORM_DEVICE void combine(Pack<Real<T>, N>& values, Cursor& parameter, F f) {
  using R = Real<T>;
  if (!parameter) return;
  char* address = parameter.next();
  if (N > 1 && parameter.varies()) {
    with_type<T>(parameter.type(), [&](auto like) {
      const Pack<R, N> pack = convert_pack<R>(pack_at<decltype(like), N>(address));
      each<N>([&](int i) { values.at[i] = f(values.at[i], pack.at[i]); });
    });
  } else {
    const R value = read<R>(address, parameter.type());
    each<N>([&](int i) { values.at[i] = f(values.at[i], value); });
  }
}

// (z * scale + bias) * mod_scale + mod_bias, at the packs of a walk in turn.
template <class T>
class Parameters {
 public:
  using R = Real<T>;

  template <int N>
  ORTNORM_DEVICE Parameters(const Job& job, const Walk<N>& walk)
      : scale_(job.scale, walk),
        bias_(job.bias, walk),
        mod_scale_(job.mod_scale, walk),
        mod_bias_(job.mod_bias, walk) {}

  template <int N>
  ORTNORM_DEVICE void apply(Pack<R, N>& values) {
    const auto times = [](R a, R b) { return a * b; };
    const auto plus = [](R a, R b) { return a + b; };
    combine<T>(values, scale_, times);
    combine<T>(values, bias_, plus);
    combine<T>(values, mod_scale_, times);
    combine<T>(values, mod_bias_, plus);
  }

 private:
  Cursor scale_, bias_, mod_scale_, mod_bias_;
};

// The parameters of a steady job as one map z * gain + bias, with M values to a pack. They are read while the tile is
// on its way.
template <class T, int M>
struct Affine {
  using R = Real<T>;
  Pack<R, M> gain, bias;

  template <int N>
  ORTNORM_DEVICE Affine(const Job& job, const Walk<N>& walk) {
    each<M>([&](int i) {
      gain.at[i] = 1;
      bias.at[i] = -R(0);  // adds nothing, even to -0
    });
    if (!job.steady || walk.idle()) return;
    const auto times = [](R a, R b) { return a * b; };
    const auto plus = [](R a, R b) { return a + b; };
    const auto take = [&](Pack<R, M>& values, const Operand& operand, auto f) {
      Cursor parameter(operand, walk);
      combine<T>(values, parameter, f);
    };
    take(gain, job.scale, times);
    take(bias, job.bias, plus);
    take(gain, job.mod_scale, times);
    take(bias, job.mod_scale, times);
    take(bias, job.mod_bias, plus);
  }
};

// Writes this thread's packs of Y. The scaling and the map have a value for each element of a pack, or one for all.
template <class T, int N, int M>
ORTNORM_DEVICE void write_tile(const Job& job, const Walk<N>& walk, Pack<T, N>* slots, Scaling<Real<T>, M> scaling,
                               const Affine<T, M>& affine) {
  using R = Real<T>;
  if constexpr (kMayLeaveRange<T>) prescale(walk, slots, scaling);
  Cursor y(job.y, walk);
  const auto alpha = static_cast<R>(job.alpha);
  const auto write = [&](auto apply_parameters) {
    walk.run([&](int slot) {
      Pack<R, N> values = convert_pack<R>(slots[slot]);
      each<N>([&](int i) { values.at[i] = scaling.standardize(values.at[i], i % M); });
      apply_parameters(values);
      activate(values, job.activation, alpha);
      char* address = y.next();
      with_type<T>(y.type(), [&](auto like) {
        using Y = decltype(like);
        pack_at<Y, N>(address) = convert_pack<Y>(values);
      });
    });
  };
  if (job.steady) {
    write([&](Pack<R, N>& values) {
      each<N>([&](int i) { values.at[i] = values.at[i] * affine.gain.at[i % M] + affine.bias.at[i % M]; });
    });
  } else {
    Parameters<T> parameters(job, walk);
    write([&](Pack<R, N>& values) { parameters.apply(values); });
  }
}

}  // namespace ortnorm::cuda
