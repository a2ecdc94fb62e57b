#include "core/broadcast.h"
#include "cuda/pow/run.h"
#include "cuda/runtime/elementwise.cuh"
#include "ops/pow/element.h"

namespace ortnorm::cuda {
namespace {

struct PowJob {
  Broadcast<2> map;
  const void* base;
  const void* exponent;
  void* result;
  std::int64_t count;
  DType exponent_type;
};

// Any integer exponent but a uint64.
ORTNORM_DEVICE std::int64_t read_integer(const void* data, DType type, std::int64_t index) {
  const auto as = [&](auto like) -> std::int64_t { return static_cast<const decltype(like)*>(data)[index]; };
  switch (type) {
    case DType::kUInt8:
      return as(std::uint8_t{});
    case DType::kInt8:
      return as(std::int8_t{});
    case DType::kUInt16:
      return as(std::uint16_t{});
    case DType::kInt16:
      return as(std::int16_t{});
    case DType::kUInt32:
      return as(std::uint32_t{});
    case DType::kInt32:
      return as(std::int32_t{});
    default:
      return as(std::int64_t{});
  }
}

// f(an exponent), in the type that power() takes for it.
template <class F>
ORTNORM_DEVICE auto with_exponent(const void* data, DType type, std::int64_t index, F f) {
  switch (type) {
    case DType::kFloat64:
      return f(static_cast<const double*>(data)[index]);
    case DType::kFloat32:
    case DType::kFloat16:
    case DType::kBFloat16:
      return f(read<float>(data, type, index));
    case DType::kUInt64:
      return f(static_cast<const std::uint64_t*>(data)[index]);
    default:
      return f(read_integer(data, type, index));
  }
}

template <class B>
__device__ __noinline__ B any_power(B base, const void* exponents, DType type, std::int64_t index) {
  return with_exponent(exponents, type, index, [&](auto exponent) { return power(base, exponent); });
}

template <class B>
__global__ void __launch_bounds__(kElementwiseThreads) pow_broadcast(const __grid_constant__ PowJob job) {
  for_each_index(job.count, [&](std::int64_t index) {
    const B base = static_cast<const B*>(job.base)[job.map.offset(0, index)];
    static_cast<B*>(job.result)[index] = any_power(base, job.exponent, job.exponent_type, job.map.offset(1, index));
  });
}

// C's pow takes -0 and -infinity to the power +-0.5 as if they were positive; the roots do not.
template <class R>
ORTNORM_DEVICE R unsign_limits(R x) {
  return x == 0 || x == -R(INFINITY) ? ::fabs(x) : x;
}

ORTNORM_DEVICE float root(float x) { return ::sqrtf(x); }
ORTNORM_DEVICE double root(double x) { return ::sqrt(x); }

// One exponent for all, and aligned floats. The exponent is on the device, so the choice of formula is made here.
template <class T>
__global__ void __launch_bounds__(kElementwiseThreads) pow_scalar(const __grid_constant__ PowJob job) {
  using R = Real<T>;
  constexpr int N = kPackBytes / sizeof(T);
  const auto* base = static_cast<const T*>(job.base);
  auto* result = static_cast<T*>(job.result);
  for_each_index((job.count + N - 1) / N, [&](std::int64_t index) {
    const std::int64_t first = index * N;
    if (first + N <= job.count) {
      Pack<R, N> pack = convert_pack<R>(reinterpret_cast<const Pack<T, N>*>(base)[index]);
      const auto map = [&](auto f) {
        each<N>([&](int i) { pack.at[i] = f(pack.at[i]); });
        reinterpret_cast<Pack<T, N>*>(result)[index] = convert_pack<T>(pack);
      };
      const double exponent =
          with_exponent(job.exponent, job.exponent_type, 0, [](auto value) { return static_cast<double>(value); });
      if (exponent == 2) return map([](R x) { return x * x; });
      if (exponent == 3) return map([](R x) { return x * x * x; });
      if (exponent == -1) return map([](R x) { return 1 / x; });
      if (exponent == 0.5) return map([](R x) { return root(unsign_limits(x)); });
      if (exponent == -0.5) return map([](R x) { return 1 / root(unsign_limits(x)); });
    }
#pragma unroll 1
    for (std::int64_t at = first; at < first + N && at < job.count; ++at) {
      result[at] = any_power(base[at], job.exponent, job.exponent_type, 0);
    }
  });
}

}  // namespace

void run_pow(const PowPlan& plan, const Outputs& outputs, const Context& context) {
  const Tensor& base = plan.base;
  const Tensor& exponent = plan.exponent;
  const Dims& shape = plan.shape;
  void* result = outputs[{}];
  const std::int64_t count = shape.count();
  if (count == 0) return;
  const PowJob job{
      Broadcast<2>::of(shape, {&base.shape, &exponent.shape}), base.data, exponent.data, result, count, exponent.type};
  if (!is_float(base.type)) {
    const auto kernel = base.type == DType::kInt32 ? pow_broadcast<std::int32_t> : pow_broadcast<std::int64_t>;
    return launch(kernel, elementwise_grid(count), context, job);
  }
  visit_float(base.type, [&](auto like) {
    using T = decltype(like);
    if (exponent.shape.count() == 1 && aligned_for_packs(base.data) && aligned_for_packs(result)) {
      launch(pow_scalar<T>, elementwise_grid(ceil_div(count, kPackBytes / sizeof(T))), context, job);
    } else {
      launch(pow_broadcast<T>, elementwise_grid(count), context, job);
    }
  });
}

}  // namespace ortnorm::cuda
