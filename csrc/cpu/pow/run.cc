#include "cpu/pow/run.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <type_traits>
#include <utility>

#include "core/broadcast.h"
#include "cpu/pow/loops.h"
#include "cpu/runtime/convert.h"
#include "ops/pow/element.h"

namespace ortnorm::cpu {
namespace {

std::optional<Power> common_power(const Tensor& exponent) {
  static constexpr std::pair<double, Power> kPowers[] = {
      {1, Power::kOne},    {2, Power::kSquare},         {3, Power::kCube},     {4, Power::kFourth},
      {0.5, Power::kRoot}, {-0.5, Power::kInverseRoot}, {-1, Power::kInverse}, {-2, Power::kInverseSquare}};
  if (exponent.shape.count() != 1) return std::nullopt;
  const double value = visit_number(exponent.type, [&](auto tag) {
    return static_cast<double>(widen(*static_cast<const decltype(tag)*>(exponent.data)));
  });
  for (const auto& [known, power] : kPowers) {
    if (value == known) return power;
  }
  return std::nullopt;
}

using Loop = void (*)(const void* base, std::int64_t base_step, const void* exponent, std::int64_t exponent_step,
                      void* result, std::int64_t count);

template <class B, class T>
void loop(const void* base, std::int64_t base_step, const void* exponent, std::int64_t exponent_step, void* result,
          std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i) {
    const auto e = static_cast<Exponent<T>>(widen(static_cast<const T*>(exponent)[i * exponent_step]));  // NOLINT
    static_cast<B*>(result)[i] = power(static_cast<const B*>(base)[i * base_step], e);
  }
}

Loop loop_for(DType base, DType exponent) {
  return visit_number(exponent, [base](auto tag) -> Loop {
    using T = decltype(tag);
    if (base == DType::kInt32) return loop<std::int32_t, T>;
    return base == DType::kInt64 ? loop<std::int64_t, T> : loop<double, T>;
  });
}

// An exponent for a float base. From 2^40 on, only its sign and parity have a say, and a double keeps those.
template <class T>
double real_exponent(T stored) {
  const auto exponent = static_cast<Exponent<T>>(widen(stored));  // NOLINT
  const auto real = static_cast<double>(exponent);
  if constexpr (std::is_integral_v<T>) {
    if (std::abs(real) > 0x1p40) return std::copysign(0x1p40 + (exponent % 2 != 0 ? 1 : 0), real);
  }
  return real;
}

// The elements [first, first + count) of the result, for a base that a float holds.
void run_blocks(const PowPlan& plan, const Broadcast<2>& map, const Isa& isa, std::int64_t first, std::int64_t count,
                void* result) {
  const DType type = plan.base.type;
  PowBlock block;
  for (std::int64_t begin = first; begin < first + count; begin += PowBlock::kSize) {
    const std::int64_t size = std::min(PowBlock::kSize, first + count - begin);
    map.for_each_run(begin, size, [&](std::int64_t done, std::int64_t run, const auto& at) {
      float* values = block.values + done;
      double* exponents = block.exponents + done;
      read_as(isa, advance(plan.base.data, at[0] * size_of(type)), type, values, map.step(0) != 0 ? run : 1);
      if (map.step(0) == 0) std::fill_n(values, run, float{values[0]});
      visit_number(plan.exponent.type, [&](auto tag) {
        using T = decltype(tag);
        const T* stored = static_cast<const T*>(plan.exponent.data) + at[1];
        if (map.step(1) == 0) {
          std::fill_n(exponents, run, real_exponent(*stored));
        } else {
          for (std::int64_t i = 0; i < run; ++i) exponents[i] = real_exponent(stored[i]);
        }
      });
    });
    loops_for<PowLoops, float>(isa, type).general_power(block, size);
    write_as(isa, block.values, advance(result, begin * size_of(type)), type, size);
  }
}

}  // namespace

void run_pow(const PowPlan& plan, const Outputs& outputs, const Context& context) {
  const Tensor& base = plan.base;
  const Tensor& exponent = plan.exponent;
  const Dims& shape = plan.shape;
  void* result = outputs[{}];
  const Isa& isa = context.isa;
  const Pool& pool = context.pool;
  const std::int64_t count = shape.count();
  if (count == 0) return;
  const std::int64_t element = size_of(base.type);
  if (const std::optional<Power> known = common_power(exponent); known && is_float(base.type)) {
    const auto kernel = base.type == DType::kFloat64 ? loops_for<ByType<PowLoops>>(isa).float64.power
                                                     : loops_for<PowLoops, float>(isa, base.type).power;
    return pool.for_ranges(count, element, [&, power = *known](std::int64_t first, std::int64_t length) {
      kernel(advance(base.data, first * element), power, advance(result, first * element), length);
    });
  }
  constexpr std::int64_t kCost = 32;  // a power takes as long as copying this many bytes, at the least
  const auto map = Broadcast<2>::of(shape, {&base.shape, &exponent.shape});
  if (is_float(base.type) && base.type != DType::kFloat64) {
    return pool.for_ranges(count, kCost, [&](std::int64_t first, std::int64_t length) {
      run_blocks(plan, map, context.isa, first, length, result);
    });
  }
  const Loop elements = loop_for(base.type, exponent.type);
  const std::int64_t exponent_size = size_of(exponent.type);
  pool.for_ranges(count, kCost, [&](std::int64_t first, std::int64_t length) {
    map.for_each_run(first, length, [&](std::int64_t done, std::int64_t run, const auto& at) {
      elements(advance(base.data, at[0] * element), map.step(0), advance(exponent.data, at[1] * exponent_size),
               map.step(1), advance(result, (first + done) * element), run);
    });
  });
}

}  // namespace ortnorm::cpu
