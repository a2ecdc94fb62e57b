#include "ort/shapes.h"

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "ort/api.h"

namespace ortnorm::ort {
namespace {

// Integers, lists of them and names, which is all that a shape depends on.
std::optional<AttributeValue> read_attribute(OrtShapeInferContext* context, const char* name) {
  const OrtOpAttr* attribute = nullptr;
  if (!succeeded(api().ShapeInferContext_GetAttribute(context, name, &attribute)) || attribute == nullptr) return {};
  Integers values(2 * kMaxRank);
  std::size_t bytes = 0;
  const auto read = [&](AttributeType type) {
    return succeeded(api().ReadOpAttr(attribute, type, values.data(), values.size() * sizeof(values[0]), &bytes));
  };
  if (read(AttributeType::kInt)) return values[0];
  if (read(AttributeType::kInts) && bytes != 0) {
    values.resize(bytes / sizeof(values[0]));
    return values;
  }
  if (!read(AttributeType::kString)) return {};
  // Older versions end it with a zero, and give an empty one for an attribute of any other type.
  const auto* text = reinterpret_cast<const char*>(values.data());
  const std::string word(text, std::find(text, text + bytes, '\0'));
  return word.empty() ? std::nullopt : std::optional<AttributeValue>(word);
}

Sizes sizes_of(const Info* info) {
  std::size_t rank = 0;
  check(api().GetDimensionsCount(info, &rank));
  std::vector<std::int64_t> values(rank);
  std::vector<const char*> names(rank, "");
  check(api().GetDimensions(info, values.data(), rank));
  check(api().GetSymbolicDimensions(info, names.data(), rank));
  Sizes shape;
  for (std::size_t axis = 0; axis < rank; ++axis) shape.push_back({values[axis], values[axis] < 0 ? names[axis] : ""});
  return shape;
}

class SessionInference final : public Inference {
 public:
  SessionInference(const Schema& schema, OrtShapeInferContext* context, bool first_only)
      : schema_(schema), context_(context), outputs_(first_only ? 1 : schema.outputs.size()) {}

  std::vector<Declared> inputs(Code role) const override {
    std::size_t count = 0;
    check(api().ShapeInferContext_GetInputCount(context_, &count));
    std::vector<Declared> values;
    for (std::size_t index = 0; index < count; ++index) {
      if (schema_.input(index).role != role) continue;
      Info* info = nullptr;
      check(api().ShapeInferContext_GetInputTypeShape(context_, index, &info));
      ElementType type{};
      check(api().GetTensorElementType(info, &type));
      if (type != ElementType::kUndefined) values.push_back({static_cast<DType>(type), sizes_of(info)});
    }
    return values;
  }

  void set(Code role, DType type, Sizes shape) const override {
    name_unknown_sizes(shape);  // without a name, one would be recorded as the number -1
    std::vector<std::int64_t> values;
    std::vector<const char*> names;
    for (const Size& size : shape) {
      values.push_back(size.value);
      names.push_back(size.name.c_str());
    }
    Info* info = nullptr;
    check(api().CreateTensorTypeAndShapeInfo(&info));
    const OwnedInfo owned(info);
    check(api().SetDimensions(info, values.data(), values.size()));
    check(api().SetSymbolicDimensions(info, names.data(), names.size()));
    check(api().SetTensorElementType(info, static_cast<ElementType>(type)));
    for (std::size_t index = 0; index < outputs_; ++index) {
      if (schema_.outputs[index].role != role) continue;
      succeeded(api().ShapeInferContext_SetOutputTypeShape(context_, index, info));
    }
  }

 private:
  const Schema& schema_;
  OrtShapeInferContext* context_;
  std::size_t outputs_;
};

}  // namespace

void infer_shapes(const Operator& op, OrtShapeInferContext* context, bool first_only) {
  op.infer({op.schema, [context](const char* name) { return read_attribute(context, name); }},
           SessionInference(op.schema, context, first_only));
}

}  // namespace ortnorm::ort
