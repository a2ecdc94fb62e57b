#include "ort/node.h"

#include <algorithm>
#include <string>
#include <vector>

#include "ort/api.h"
#include "ort/pages.h"

namespace ortnorm::ort {
namespace {

std::optional<AttributeValue> read_attribute(const OrtKernelInfo* info, const char* name) {
  std::int64_t integer = 0;
  if (succeeded(api().KernelInfoGetAttribute_int64(info, name, &integer))) return integer;
  float real = 0;
  if (succeeded(api().KernelInfoGetAttribute_float(info, name, &real))) return double{real};
  std::size_t size = 0;
  if (succeeded(api().KernelInfoGetAttribute_string(info, name, nullptr, &size))) {
    std::string text(size, '\0');
    check(api().KernelInfoGetAttribute_string(info, name, text.data(), &size));
    text.pop_back();
    return text;
  }
  // An attribute of any other type reads as an empty list.
  if (!succeeded(api().KernelInfoGetAttributeArray_int64(info, name, nullptr, &size))) return std::nullopt;
  Integers list(size);
  if (size > 0) check(api().KernelInfoGetAttributeArray_int64(info, name, list.data(), &size));
  return list;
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

// Absent for null.
Tensor tensor_of(const Schema& schema, std::size_t index, const OrtValue* value) {
  Tensor tensor;
  if (value == nullptr) return tensor;
  std::size_t rank = 0;
  // The older way allocates, which a single row's time shows.
  if (const auto describe = api().GetTensorElementTypeAndShapeDataReference) {
    ElementType type{};
    const std::int64_t* sizes = nullptr;
    check(describe(value, &type, &sizes, &rank));
    tensor.shape = Dims::of_rank(schema.name, schema.input(index).name, rank);
    std::copy_n(sizes, rank, tensor.shape.data());
    tensor.type = static_cast<DType>(type);
  } else {
    const OwnedInfo info = info_of(value, rank);
    tensor.shape = Dims::of_rank(schema.name, schema.input(index).name, rank);
    check(api().GetDimensions(info.get(), tensor.shape.data(), rank));
    tensor.type = type_of(info.get());
  }
  tensor.data = data_of(value);
  return tensor;
}

class SessionCall final : public Call {
 public:
  SessionCall(const Schema& schema, std::size_t inputs, const std::vector<std::size_t>& wanted,
              OrtKernelContext* context)
      : Call(inputs, wanted), schema_(schema), context_(context) {}

  Tensor input(std::size_t index) override { return tensor_of(schema_, index, value(index)); }

  Integers input_sizes(std::size_t index) override {
    std::size_t rank = 0;
    const OwnedInfo info = info_of(value(index), rank);
    Integers sizes(rank);
    check(api().GetDimensions(info.get(), sizes.data(), rank));
    return sizes;
  }

  void* output(std::size_t index, const OutputSpec& spec) override {
    OrtValue* value = nullptr;
    check(api().KernelContext_GetOutput(context_, index, spec.shape.begin(), spec.shape.rank(), &value));
    if (value == nullptr) throw std::runtime_error("ortnorm: onnxruntime gave no tensor for an output");
    const Slot& slot = schema_.outputs[index];
    if (slot.type == TypeVariable::kStash) {
      // onnxruntime does not see the attribute when it picks a kernel.
      std::size_t rank = 0;
      const DType type = type_of(info_of(value, rank).get());
      if (type != spec.type) {
        fail(schema_.name, slot.name, " has type ", name_of(type), ", but stash_type asks for ", name_of(spec.type));
      }
    }
    return data_of(value);
  }

 private:
  const OrtValue* value(std::size_t index) const {
    const OrtValue* value = nullptr;
    check(api().KernelContext_GetInput(context_, index, &value));
    return value;
  }

  const Schema& schema_;
  OrtKernelContext* context_;
};

}  // namespace

SessionNode::SessionNode(const Operator& op, const Provider& provider, const OrtKernelInfo* info) : schema_(op.schema) {
  check(api().KernelInfo_GetInputCount(info, &inputs_));
  std::size_t listed = 0;
  check(api().KernelInfo_GetOutputCount(info, &listed));
  for (std::size_t index = 0; index < listed; ++index) {
    std::size_t size = 0;  // of the name and its terminator
    check(api().KernelInfo_GetOutputName(info, index, nullptr, &size));
    if (size > 1) outputs_.push_back(index);
  }
  if (outputs_.empty() || outputs_[0] != 0) fail(schema_.name, "the first output has no name, but it is required");
  const auto attribute = [info](const char* name) { return read_attribute(info, name); };
  std::vector<Tensor> constants;
  const auto constant = [&](std::size_t index) {
    int is_constant = 0;
    const OrtValue* value = nullptr;
    if (index < inputs_) check(api().KernelInfoGetConstantInput_tensor(info, index, &is_constant, &value));
    return constants.emplace_back(tensor_of(schema_, index, is_constant != 0 ? value : nullptr));
  };
  runner_ = provider.create(op, {schema_, attribute, outputs_.size(), constant});
  // A kernel asks for a constant in order to pack or fold it, and onnxruntime keeps the original all the same.
  for (const Tensor& tensor : constants) {
    if (!is_float(tensor.type)) continue;
    release_file_pages(tensor.data, static_cast<std::size_t>(tensor.shape.count() * size_of(tensor.type)));
  }
}

void SessionNode::compute(OrtKernelContext* context) const {
  SessionCall call(schema_, inputs_, outputs_, context);
  runner_->run(call, context);
}

}  // namespace ortnorm::ort
