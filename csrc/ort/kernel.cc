#include "ort/kernel.h"

#include <string>

#include "cpu/runtime/dispatch.h"
#include "ops/pow/plan.h"
#include "ort/api.h"

namespace ortnorm::ort {
namespace {

std::optional<AttributeValue> read_attribute(const OrtKernelInfo* info, const char* name) {
  std::int64_t integer = 0;
  if (succeeded(api().KernelInfoGetAttribute_int64(info, name, &integer))) return integer;
  float real = 0;
  if (succeeded(api().KernelInfoGetAttribute_float(info, name, &real))) return double{real};
  std::size_t size = 0;
  if (!succeeded(api().KernelInfoGetAttribute_string(info, name, nullptr, &size))) return std::nullopt;
  std::string text(size, '\0');
  check(api().KernelInfoGetAttribute_string(info, name, text.data(), &size));
  text.pop_back();
  return text;
}

const OrtValue* input(OrtKernelContext* context, std::size_t index) {
  const OrtValue* value = nullptr;
  check(api().KernelContext_GetInput(context, index, &value));
  return value;
}

OwnedInfo info_of(const OrtValue* value, std::size_t& rank) {
  Info* info = nullptr;
  check(api().GetTensorTypeAndShape(value, &info));
  OwnedInfo owned(info);
  check(api().GetDimensionsCount(info, &rank));
  return owned;
}

void* data_of(const OrtValue* value) {
  void* data = nullptr;
  check(api().GetTensorMutableData(const_cast<OrtValue*>(value), &data));
  return data;
}

DType type_of(const Info* info) {
  ElementType type{};
  check(api().GetTensorElementType(info, &type));
  return static_cast<DType>(type);
}

const OrtValue* allocate(OrtKernelContext* context, std::size_t index, const Dims& shape) {
  OrtValue* value = nullptr;
  check(api().KernelContext_GetOutput(context, index, shape.begin(), shape.rank(), &value));
  if (value == nullptr) throw std::runtime_error("ortnorm: onnxruntime gave no tensor for an output");
  return value;
}

}  // namespace

Kernel::Kernel(const Schema& schema, const Provider& provider, const OrtKernelInfo* info)
    : provider_(provider), isa_(cpu::select_isa()) {
  check(api().KernelInfo_GetInputCount(info, &inputs_));
  std::size_t listed = 0;
  check(api().KernelInfo_GetOutputCount(info, &listed));
  for (std::size_t index = 0; index < listed; ++index) {
    std::size_t size = 0;  // of the name and its terminator
    check(api().KernelInfo_GetOutputName(info, index, nullptr, &size));
    if (size > 1) outputs_.push_back(index);
  }
  if (outputs_.empty() || outputs_[0] != 0) fail(schema.name, "the first output has no name, but it is required");
  config_ = parse_config(schema, [info](const char* name) { return read_attribute(info, name); }, outputs_.size());
}

void Kernel::compute(OrtKernelContext* context) const {
  const Call call{context, isa_};
  if (config_.kind() == Kind::kShape) return shape(call);
  if (config_.kind() == Kind::kPow) return pow(call);
  norm(call);
}

void Kernel::read_inputs(OrtKernelContext* context, Inputs& inputs) const {
  for (std::size_t index = 0; index < inputs_; ++index) {
    const Slot<In>& slot = config_.schema->input(index);
    Tensor& tensor = inputs.slot(slot.role);
    const OrtValue* value = input(context, index);
    if (value == nullptr) continue;
    std::size_t rank = 0;
    const OwnedInfo info = info_of(value, rank);
    tensor.shape = Dims::of_rank(config_.op(), slot.name, rank);
    check(api().GetDimensions(info.get(), tensor.shape.data(), rank));
    tensor.type = type_of(info.get());
    tensor.data = data_of(value);
  }
}

void Kernel::norm(const Call& call) const {
  NormPlan plan;
  plan.config = config_;
  read_inputs(call.context, plan.in);
  plan_norm(plan);
  Outputs outputs;
  for (const std::size_t index : outputs_) {
    const Slot<Out>& slot = config_.schema->outputs[index];
    const OutputSpec spec = plan.output(slot.role);
    const OrtValue* value = allocate(call.context, index, spec.shape);
    if (slot.role == Out::kMean || slot.role == Out::kInvStdDev) {
      // Only their type is chosen by an attribute, which onnxruntime does not see when it picks a kernel.
      std::size_t rank = 0;
      const DType type = type_of(info_of(value, rank).get());
      if (type != spec.type) {
        fail(config_.op(), slot.name, " has type ", name_of(type), ", but stash_type asks for ", name_of(spec.type));
      }
    }
    outputs[slot.role] = data_of(value);
  }
  provider_.norm(call, plan, outputs);
}

void Kernel::pow(const Call& call) const {
  Inputs inputs;
  read_inputs(call.context, inputs);
  const Dims shape = plan_pow(inputs.x, inputs.exponent);
  provider_.pow(call, inputs.x, inputs.exponent, shape, data_of(allocate(call.context, 0, shape)));
}

void Kernel::shape(const Call& call) const {
  std::size_t rank = 0;
  const OwnedInfo info = info_of(input(call.context, 0), rank);
  std::vector<std::int64_t> sizes(rank);
  check(api().GetDimensions(info.get(), sizes.data(), rank));
  const AxisRange range = shape_slice(config_, static_cast<std::int64_t>(rank));
  provider_.sizes(call, sizes.data() + range.first, range.count, data_of(allocate(call.context, 0, {range.count})));
}

}  // namespace ortnorm::ort
