#include "cpu/epilogue/epilogue.h"

#include <algorithm>
#include <type_traits>

#include "cpu/runtime/convert.h"

namespace ortnorm::cpu {
namespace {

constexpr std::int64_t kRun = 512;
constexpr std::int64_t kShortestRun = 96;
constexpr int kV = kEpilogueOperands;

template <class C>
const EpilogueLoops<C>& loops_in(const AllEpilogueLoops& all) {
  if constexpr (std::is_same_v<C, double>) {
    return all.float64;
  } else {
    return all.float32;
  }
}

Broadcast<kEpilogueOperands + 1> map_of(const EpiloguePlan& plan) {
  std::array<const Dims*, kEpilogueOperands + 1> shapes{};
  for (int index = 0; index < kEpilogueOperands; ++index) shapes[index] = &plan.operands[index].shape;
  shapes[kV] = &plan.halved;
  return Broadcast<kEpilogueOperands + 1>::of(plan.shape, shapes);
}

Quantizer quantizer_of(const Quantization& quantization, DType type) {
  const std::uint8_t flip = type == DType::kInt8 ? 0x80 : 0;
  return {*quantization.scale, *static_cast<const std::uint8_t*>(quantization.zero_point) ^ flip, flip};
}

}  // namespace

template <class C>
Epilogue<C>::Epilogue(const EpiloguePlan& plan, const Isa& isa)
    : plan_(plan),
      isa_(isa),
      all_(loops_for<AllEpilogueLoops>(isa)),
      loops_(loops_in<C>(all_)),
      map_(map_of(plan)),
      gathers_(map_.rank > 1 && map_.sizes[0] < kShortestRun && plan.keeps_places()),
      x_bytes_(size_of(plan.x.type)),
      y_bytes_(size_of(plan.y_type)) {}

template <class C>
const C* Epilogue<C>::read(const void* x, std::int64_t index, std::int64_t count, C* scratch) const {
  const DType type = plan_.x.type;
  x = advance(x, index * x_bytes_);
  if (type == kTypeOf<C>) return static_cast<const C*>(x);
  if (plan_.x_quantization.scale == nullptr) {
    read_as(isa_, x, type, scratch, count);
  } else if constexpr (std::is_same_v<C, float>) {
    all_.dequantize(static_cast<const std::uint8_t*>(x), quantizer_of(plan_.x_quantization, type), scratch, count);
  }
  return scratch;
}

template <class C>
void Epilogue<C>::write(const C* values, std::int64_t count, void* to) const {
  if (plan_.y_quantization.scale == nullptr) {
    write_as(isa_, values, to, plan_.y_type, count);
  } else if constexpr (std::is_same_v<C, float>) {
    all_.quantize(values, quantizer_of(plan_.y_quantization, plan_.y_type), static_cast<std::uint8_t*>(to), count);
  }
}

template <class C>
Along<C> Epilogue<C>::operand(EpilogueIn role, const Offsets& at, std::int64_t count, C* scratch, C absent) const {
  const Tensor& tensor = plan_[role];
  const int index = EpiloguePlan::index(role);
  if (!tensor) return {&(*scratch = absent), 0};
  const std::int64_t size = gathers_ ? tensor.shape.count() : 0;
  if (size > 1 && size != plan_.shape.count()) return gathered(index, at[index], count, scratch);
  const std::int64_t step = gathers_ ? std::int64_t{size > 1} : map_.step(index);
  const std::int64_t first = size == 1 ? 0 : at[index];
  if (tensor.type == kTypeOf<C>) return {static_cast<const C*>(tensor.data) + first, step};
  read_as(isa_, advance(tensor.data, first * size_of(tensor.type)), tensor.type, scratch, step != 0 ? count : 1);
  return {scratch, step};
}

template <class C>
Along<C> Epilogue<C>::gathered(int index, std::int64_t begin, std::int64_t count, C* scratch) const {
  const Tensor& tensor = plan_.operands[index];
  const auto map = Broadcast<1>::of(plan_.shape, {&tensor.shape});
  // A vector along the last axes comes round again, and then doubles.
  const bool repeats = map.rank == 2 && map.step(0) != 0;
  const std::int64_t own = repeats ? std::min(count, map.sizes[0]) : count;
  visit_float(tensor.type, [&](auto tag) {
    const auto* values = static_cast<const decltype(tag)*>(tensor.data);
    map.for_each_run(begin, own, [&](std::int64_t done, std::int64_t length, const auto& at) {
      const auto convert = [](auto value) { return static_cast<C>(widen(value)); };
      if (map.step(0) == 0) {
        std::fill_n(scratch + done, length, convert(values[at[0]]));
      } else {
        std::transform(values + at[0], values + at[0] + length, scratch + done, convert);
      }
    });
  });
  for (std::int64_t done = own; done < count; done *= 2)
    std::copy_n(scratch, std::min(done, count - done), scratch + done);
  return {scratch, 1};
}

// Each of the next three returns where its result is: at `y`, or where its input is if it has nothing to do.

template <class C>
template <class Loader>
const C* Epilogue<C>::gated(std::int64_t index, std::int64_t count, C* y, const Loader& load) const {
  const EpilogueConfig& config = plan_.config;
  const std::int64_t first = index + index / plan_.half * plan_.half;
  alignas(64) C scratch[2][kRun];
  const C* x = load(config.gate_first ? first + plan_.half : first, count, scratch[0]);
  const C* t = load(config.gate_first ? first : first + plan_.half, count, scratch[1]);
  if (config.gate == Gate::kSigmoid) {
    loops_.glu(x, t, y, count);
    return y;
  }
  if (config.activation != Activation::kNone) {
    loops_.activate(t, config.activation, config.alpha, scratch[1], count);
    t = scratch[1];
  }
  const C nothing = -C{0};
  loops_.combine(x, {t, 1}, nothing, {&nothing, 0}, {&nothing, 0}, y, count);
  return y;
}

template <class C>
const C* Epilogue<C>::activated(const C* x, const Offsets& at, std::int64_t count, C* y) const {
  alignas(64) C scratch[2][kRun];
  if (plan_[EpilogueIn::kSlope]) {
    loops_.prelu(x, operand(EpilogueIn::kSlope, at, count, scratch[0]), y, count);
  } else if (plan_[EpilogueIn::kFrequency]) {
    loops_.snake(x, operand(EpilogueIn::kFrequency, at, count, scratch[0]),
                 operand(EpilogueIn::kAmplitude, at, count, scratch[1]), y, count);
  } else if (plan_.config.activation != Activation::kNone) {
    loops_.activate(x, plan_.config.activation, plan_.config.alpha, y, count);
  } else {
    return x;
  }
  return y;
}

template <class C>
const C* Epilogue<C>::combined(const C* v, const Offsets& at, std::int64_t count, C* y) const {
  const EpilogueConfig& config = plan_.config;
  if (plan_.combines()) {
    alignas(64) C scratch[3][kRun];
    const C nothing = -C{0};  // adds nothing, even to -0
    loops_.combine(v, operand(EpilogueIn::kScale, at, count, scratch[0], 1),
                   plan_[EpilogueIn::kScale] ? static_cast<C>(config.scale_offset) : nothing,
                   operand(EpilogueIn::kBias, at, count, scratch[1], nothing),
                   operand(EpilogueIn::kResidual, at, count, scratch[2], nothing), y, count);
    v = y;
  }
  if (config.output_activation == Activation::kNone) return v;
  loops_.activate(v, config.output_activation, config.output_alpha, y, count);
  return y;
}

template <class C>
template <class Loader>
void Epilogue<C>::make(std::int64_t begin, std::int64_t count, void* to, const Loader& load) const {
  const bool direct = plan_.y_type == kTypeOf<C>;
  const std::int64_t longest = map_.step(kV) != 0 ? kRun : 1;
  alignas(64) C scratch[kRun];
  const auto run = [&](std::int64_t done, std::int64_t length, Offsets at) {
    for (const std::int64_t end = done + length; done < end;) {
      std::int64_t size = std::min(longest, end - done);
      if (plan_.half != 0) size = std::min(size, plan_.half - at[kV] % plan_.half);
      void* const target = advance(to, done * y_bytes_);
      C* const y = direct ? static_cast<C*>(target) : scratch;
      const C* v = plan_.half != 0 ? gated(at[kV], size, y, load) : activated(load(at[kV], size, y), at, size, y);
      v = combined(v, at, size, y);
      if (v != target) write(v, size, target);
      done += size;
      for (int index = 0; index <= kV; ++index) at[index] += gathers_ ? size : size * map_.step(index);
    }
  };
  if (!gathers_) return map_.for_each_run(begin, count, run);
  Offsets at{};
  at.fill(begin);
  run(0, count, at);
}

template <class C>
void Epilogue<C>::apply(const void* from, std::int64_t begin, std::int64_t count, void* to) const {
  make(begin, count, to, [&](std::int64_t index, std::int64_t size, C* scratch) {
    return from != nullptr ? read(from, index - begin, size, scratch) : read(plan_.x.data, index, size, scratch);
  });
}

template <class C>
void Epilogue<C>::run(void* y, const Pool& pool) const {
  run(y, pool,
      [&](std::int64_t index, std::int64_t count, C* scratch) { return read(plan_.x.data, index, count, scratch); });
}

template <class C>
void Epilogue<C>::run(void* y, const Pool& pool, const Load& load) const {
  pool.for_ranges(plan_.shape.count(), 2 * sizeof(C), [&](std::int64_t first, std::int64_t count) {
    make(first, count, advance(y, first * y_bytes_), load);
  });
}

template class Epilogue<float>;
template class Epilogue<double>;

}  // namespace ortnorm::cpu
