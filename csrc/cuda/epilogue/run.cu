#include "core/broadcast.h"
#include "cuda/epilogue/run.h"
#include "cuda/runtime/activation.cuh"
#include "cuda/runtime/elementwise.cuh"

namespace ortnorm::cuda {
namespace {

constexpr int kV = kEpilogueOperands;
constexpr int kSlope = EpiloguePlan::index(EpilogueIn::kSlope);
constexpr int kFrequency = EpiloguePlan::index(EpilogueIn::kFrequency);
constexpr int kAmplitude = EpiloguePlan::index(EpilogueIn::kAmplitude);
constexpr int kScale = EpiloguePlan::index(EpilogueIn::kScale);
constexpr int kBias = EpiloguePlan::index(EpilogueIn::kBias);
constexpr int kResidual = EpiloguePlan::index(EpilogueIn::kResidual);

struct EpilogueJob {
  EpilogueConfig config;
  Broadcast<kV + 1> map;
  const void* data[kV + 1];  // the operands, then X
  DType types[kV + 1];
  Quantization x_quantization, y_quantization;
  void* y;
  DType y_type;
  std::int64_t half, count;
};

ORTNORM_DEVICE int read_byte(const void* data, DType type, std::int64_t index = 0) {
  const int bits = static_cast<const std::uint8_t*>(data)[index];
  return type == DType::kInt8 ? (bits ^ 0x80) - 0x80 : bits;
}

// sin(t)^2 = sinpi(t / pi)^2. sinpi needs no table in local memory, as sin does for a large argument.
template <class R>
ORTNORM_DEVICE R sine_squared(R t) {
  const double turns = t * 0.31830988618379067;
  const R sine = ::sinpi(static_cast<R>(turns - ::rint(turns)));
  return sine * sine;
}

template <class R>
ORTNORM_DEVICE R activated(R x, Activation activation, double alpha) {
  Pack<R, 1> pack{{x}};
  activate(pack, activation, static_cast<R>(alpha));
  return pack.at[0];
}

template <class R>
ORTNORM_DEVICE R read_x(const EpilogueJob& job, std::int64_t index) {
  const DType type = job.types[kV];
  const Quantization& quantization = job.x_quantization;
  if (quantization.scale == nullptr) return read<R>(job.data[kV], type, index);
  const int steps = read_byte(job.data[kV], type, index) - read_byte(quantization.zero_point, type);
  return static_cast<float>(steps) * *quantization.scale;
}

template <class R>
ORTNORM_DEVICE void write_y(const EpilogueJob& job, std::int64_t index, R value) {
  const Quantization& quantization = job.y_quantization;
  if (quantization.scale == nullptr) {
    return with_type<R>(
        job.y_type, [&](auto like) { static_cast<decltype(like)*>(job.y)[index] = convert<decltype(like)>(value); });
  }
  const float least = job.y_type == DType::kInt8 ? -128 : 0;
  const float steps = ::rintf(static_cast<float>(value) / *quantization.scale) +
                      static_cast<float>(read_byte(quantization.zero_point, job.y_type));
  const auto stored = static_cast<int>(::fminf(::fmaxf(steps, least), least + 255));
  static_cast<std::uint8_t*>(job.y)[index] = static_cast<std::uint8_t>(stored);
}

template <class R>
__global__ void __launch_bounds__(kElementwiseThreads) epilogue(const __grid_constant__ EpilogueJob job) {
  const EpilogueConfig& config = job.config;
  for_each_index(job.count, [&](std::int64_t index) {
    Pack<std::int64_t, kV + 1> offsets{};
    std::int64_t rest = index;
#pragma unroll 1
    for (int axis = 0; axis < job.map.rank; ++axis) {
      const std::int64_t above = axis + 1 < job.map.rank ? rest / job.map.sizes[axis] : 0;
      each<kV + 1>([&](int k) { offsets.at[k] += (rest - above * job.map.sizes[axis]) * job.map.strides[k][axis]; });
      rest = above;
    }
    const auto has = [&](int k) { return job.data[k] != nullptr; };
    const auto operand = [&](int k) { return read<R>(job.data[k], job.types[k], offsets.at[k]); };

    std::int64_t at = offsets.at[kV];
    if (job.half != 0) at += at / job.half * job.half;
    R v = read_x<R>(job, config.gate_first ? at : at + job.half);
    if (job.half != 0) {
      const R other = read_x<R>(job, config.gate_first ? at + job.half : at);
      v = config.gate == Gate::kSigmoid ? gate(other, v) : other * activated(v, config.activation, config.alpha);
    } else if (has(kSlope)) {
      v = v < 0 ? v * operand(kSlope) : v;
    } else if (has(kFrequency)) {
      v += operand(kAmplitude) * sine_squared(v * operand(kFrequency));
    } else {
      v = activated(v, config.activation, config.alpha);
    }
    if (has(kScale)) v *= operand(kScale) + static_cast<R>(config.scale_offset);
    if (has(kBias)) v += operand(kBias);
    if (has(kResidual)) v += operand(kResidual);
    write_y(job, index, activated(v, config.output_activation, config.output_alpha));
  });
}

}  // namespace

void launch_epilogue(const EpiloguePlan& plan, void* y, const Context& context) {
  const std::int64_t count = plan.shape.count();
  if (count == 0) return;
  EpilogueJob job{plan.config, {}, {}, {}, plan.x_quantization, plan.y_quantization, y, plan.y_type, plan.half, count};
  std::array<const Dims*, kV + 1> shapes{};
  for (int index = 0; index <= kV; ++index) {
    const Tensor& tensor = index < kV ? plan.operands[index] : plan.x;
    shapes[index] = index < kV ? &tensor.shape : &plan.halved;
    job.data[index] = tensor.data;
    job.types[index] = tensor.type;
  }
  job.map = Broadcast<kV + 1>::of(plan.shape, shapes);
  launch(plan.x.type == DType::kFloat64 ? epilogue<double> : epilogue<float>, elementwise_grid(count), context, job);
}

void run_epilogue(const EpiloguePlan& plan, const Outputs& outputs, const Context& context) {
  launch_epilogue(plan, outputs[{}], context);
}

}  // namespace ortnorm::cuda
