// The callback cannot tell an unknown rank from a scalar, and cannot leave a size unknown: without a name it would be
// recorded as the number -1. So an input of rank 0 yields no shapes at all, and each unknown size gets a new name.
#include "ort/shapes.h"

#include <algorithm>
#include <atomic>
#include <optional>
#include <string>
#include <vector>

#include "ops/norm/config.h"
#include "ort/api.h"

namespace ortnorm::ort {
namespace {

struct Size {
  std::int64_t value = -1;  // negative: unknown
  std::string name;

  bool known() const { return value >= 0; }
};
using Shape = std::vector<Size>;

struct Value {
  DType type;
  Shape shape;
};

Size broadcast(const Size& a, const Size& b) {
  if (a.value == 1) return b;
  if (b.value == 1) return a;
  if (a.known() || b.known()) return a.known() ? a : b;
  return a.name == b.name ? a : Size{};
}

Shape broadcast(Shape a, Shape b) {
  if (a.size() < b.size()) a.swap(b);
  const std::size_t lead = a.size() - b.size();
  for (std::size_t axis = 0; axis < b.size(); ++axis) a[lead + axis] = broadcast(a[lead + axis], b[axis]);
  return a;
}

class Node {
 public:
  Node(const Schema& schema, OrtShapeInferContext* context) : schema_(schema), context_(context) {}

  // The inputs that have this role and are present.
  std::vector<Value> inputs(In role) const {
    std::size_t count = 0;
    check(api().ShapeInferContext_GetInputCount(context_, &count));
    std::vector<Value> values;
    for (std::size_t index = 0; index < count; ++index) {
      if (schema_.input(index).role != role) continue;
      Info* info = nullptr;
      check(api().ShapeInferContext_GetInputTypeShape(context_, index, &info));
      ElementType type{};
      check(api().GetTensorElementType(info, &type));
      if (type != ElementType::kUndefined) values.push_back({static_cast<DType>(type), read(info)});
    }
    return values;
  }

  std::optional<AttributeValue> integer(const char* name) const {
    const OrtOpAttr* attribute = nullptr;
    std::int64_t value = 0;
    std::size_t size = 0;
    if (!succeeded(api().ShapeInferContext_GetAttribute(context_, name, &attribute)) || attribute == nullptr) return {};
    if (!succeeded(api().ReadOpAttr(attribute, AttributeType::kInt, &value, sizeof(value), &size))) return {};
    return value;
  }

  // Nothing happens if the op or the node has no such output.
  void set(Out role, DType type, const Shape& shape) const {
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
    for (std::size_t index = 0; index < schema_.outputs.size(); ++index) {
      if (schema_.outputs[index].role != role) continue;
      succeeded(api().ShapeInferContext_SetOutputTypeShape(context_, index, info));
    }
  }

 private:
  static Shape read(const Info* info) {
    std::size_t rank = 0;
    check(api().GetDimensionsCount(info, &rank));
    std::vector<std::int64_t> values(rank);
    std::vector<const char*> names(rank, "");
    check(api().GetDimensions(info, values.data(), rank));
    check(api().GetSymbolicDimensions(info, names.data(), rank));
    Shape shape;
    for (std::size_t axis = 0; axis < rank; ++axis)
      shape.push_back({values[axis], values[axis] < 0 ? names[axis] : ""});
    return shape;
  }

  const Schema& schema_;
  OrtShapeInferContext* context_;
};

void name_unknown_sizes(Shape& shape) {
  static std::atomic<std::uint64_t> counter{0};
  for (Size& size : shape) {
    if (!size.known() && size.name.empty()) size.name = "ortnorm_unknown_" + std::to_string(counter++);
  }
}

// The shape of Sum, or of Pow's result, where it can be known.
std::optional<Shape> result_shape(const Node& node, const Config& config, Shape shape) {
  for (const Value& part : node.inputs(In::kMore)) {
    if (shape.size() < 2 || part.shape.size() != shape.size()) return std::nullopt;
    const std::size_t axis = config.channels_last ? shape.size() - 1 : 1;
    const bool known = shape[axis].known() && part.shape[axis].known();
    Size sum;
    if (known && __builtin_add_overflow(shape[axis].value, part.shape[axis].value, &sum.value)) return std::nullopt;
    shape[axis] = sum;
  }
  for (const In role : {In::kSkip, In::kSkipBias, In::kExponent}) {
    for (const Value& operand : node.inputs(role)) {
      if (config.schema->dialect == Dialect::kContrib) break;  // its addends never enlarge X
      if (operand.shape.empty()) return std::nullopt;
      shape = broadcast(shape, operand.shape);
    }
  }
  name_unknown_sizes(shape);
  return shape;
}

void infer_statistics(const Node& node, const Config& config, Shape shape) {
  if (config.kind() == Kind::kBatch) {
    for (Value& mean : node.inputs(In::kMean)) {
      if (mean.shape.empty()) return;
      name_unknown_sizes(mean.shape);
      for (const Out role : {Out::kRunningMean, Out::kRunningVar, Out::kMean, Out::kInvStdDev}) {
        node.set(role, mean.type, mean.shape);
      }
    }
    return;
  }
  const auto rank = static_cast<std::int64_t>(shape.size());
  if (config.kind() != Kind::kLayer || config.axis < -rank || config.axis >= rank) return;
  const std::int64_t first = config.axis < 0 ? config.axis + rank : config.axis;
  std::fill(shape.begin() + first, config.single_axis ? shape.begin() + first + 1 : shape.end(), Size{1, ""});
  node.set(Out::kMean, config.stash_type, shape);
  node.set(Out::kInvStdDev, config.stash_type, shape);
}

}  // namespace

void infer_shapes(const Schema& schema, OrtShapeInferContext* context, bool first_only) {
  const Node node(schema, context);
  const Config config = parse_config(schema, [&](const char* name) { return node.integer(name); });
  const Value x = node.inputs(In::kX).at(0);
  if (x.shape.empty()) return;
  if (schema.kind == Kind::kShape) {
    const AxisRange range = shape_slice(config, static_cast<std::int64_t>(x.shape.size()));
    return node.set(Out::kY, DType::kInt64, {{range.count, ""}});
  }
  const std::optional<Shape> shape = result_shape(node, config, x.shape);
  if (!shape) return;
  const std::vector<Value> scale = node.inputs(In::kScale);
  node.set(Out::kY, schema.y_follows_scale() && !scale.empty() ? scale[0].type : x.type, *shape);
  if (first_only) return;
  node.set(Out::kSum, x.type, *shape);
  infer_statistics(node, config, *shape);
}

}  // namespace ortnorm::ort
