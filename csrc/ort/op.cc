#include "ort/op.h"

#include <algorithm>
#include <vector>

#include "ort/api.h"
#include "ort/kernel.h"
#include "ort/shapes.h"

namespace ortnorm::ort {
namespace {

const Op& self(const CustomOp* op) { return *static_cast<const Op*>(op); }

// Undefined stands for any type; the kernel then checks it.
DType input_type(const Op& op, In role) {
  switch (role) {
    case In::kX:
    case In::kSkip:
    case In::kSkipBias:
    case In::kMore:
      return op.data;
    case In::kScale:
      return op.schema->y_follows_scale() ? op.second : DType::kUndefined;
    case In::kMean:
    case In::kVar:
      return op.second;
    default:
      return DType::kUndefined;
  }
}

DType output_type(const Op& op, Out role) {
  if (op.schema->kind == Kind::kShape) return DType::kInt64;
  if (role == Out::kY) return op.schema->y_follows_scale() ? op.second : op.data;
  if (role == Out::kSum) return op.data;
  return op.schema->kind == Kind::kBatch ? op.second : op.stash;
}

std::size_t first_in_place(int** inputs, int** outputs) {
  static int first = 0;
  *inputs = &first;
  *outputs = &first;
  return 1;
}

CustomOp callbacks(const Schema& schema, int runtime_minor) {
  CustomOp op{};
  op.version = kApiVersion;
  op.GetName = [](const CustomOp* o) { return self(o).schema->name; };
  op.GetExecutionProviderType = [](const CustomOp* o) { return self(o).provider->name; };
  op.GetInputTypeCount = [](const CustomOp* o) { return self(o).schema->inputs.size(); };
  op.GetOutputTypeCount = [](const CustomOp* o) { return self(o).schema->outputs.size(); };
  op.GetInputType = [](const CustomOp* o, std::size_t index) {
    return static_cast<ElementType>(input_type(self(o), self(o).schema->inputs[index].role));
  };
  op.GetOutputType = [](const CustomOp* o, std::size_t index) {
    return static_cast<ElementType>(output_type(self(o), self(o).schema->outputs[index].role));
  };
  op.GetInputCharacteristic = [](const CustomOp* o, std::size_t index) {
    const Slot<In>& slot = self(o).schema->inputs[index];
    if (slot.role == In::kMore) return Characteristic::kVariadic;
    return slot.optional ? Characteristic::kOptional : Characteristic::kRequired;
  };
  op.GetOutputCharacteristic = [](const CustomOp* o, std::size_t index) {
    return self(o).schema->outputs[index].optional ? Characteristic::kOptional : Characteristic::kRequired;
  };
  op.GetInputMemoryType = [](const CustomOp*, std::size_t) { return MemoryType::kDefault; };
  const auto one = [](const CustomOp*) { return 1; };
  op.GetVariadicInputMinArity = op.GetVariadicInputHomogeneity = one;
  op.GetVariadicOutputMinArity = op.GetVariadicOutputHomogeneity = one;
  op.CreateKernelV2 = [](const CustomOp* o, const OrtApi*, const OrtKernelInfo* info, void** kernel) {
    return guarded(api(), [&] { *kernel = new Kernel(*self(o).schema, *self(o).provider, info); });
  };
  op.KernelComputeV2 = [](void* kernel, OrtKernelContext* context) {
    return guarded(api(), [&] { static_cast<const Kernel*>(kernel)->compute(context); });
  };
  op.KernelDestroy = [](void* kernel) { delete static_cast<Kernel*>(kernel); };
  op.InferOutputShapeFn = [](const CustomOp* o, OrtShapeInferContext* context) {
    // onnxruntime would neither read a status nor free it. Bad input is reported when the node runs.
    succeeded(guarded(api(), [&] { infer_shapes(*self(o).schema, context, self(o).runtime_minor < 28); }));
    return Status{};
  };
  // Before 1.24, onnxruntime crashes on its way to that callback when a node lists an input with an empty name.
  const auto optional = [](const Slot<In>& slot) { return slot.optional; };
  if (runtime_minor < 24 && std::any_of(schema.inputs.begin(), schema.inputs.end(), optional)) {
    op.InferOutputShapeFn = nullptr;
  }
  if (schema.kind != Kind::kShape && !schema.variadic()) {
    op.GetMayInplace = first_in_place;
    op.ReleaseMayInplace = [](int*, int*) {};
  }
  return op;
}

}  // namespace

void append_ops(std::deque<Op>& ops, const Schema& schema, const Provider& provider, int runtime_minor) {
  using Types = std::vector<DType>;
  const Types floats(std::begin(kFloatTypes), std::end(kFloatTypes));
  Types data_types = schema.kind == Kind::kShape ? Types{DType::kUndefined} : floats;
  if (schema.kind == Kind::kShape && &provider != &kCpuProvider) {
    // "Any type" would claim strings too, which cannot be copied to a device.
    constexpr auto kBool = static_cast<DType>(9);
    data_types = floats;
    data_types.insert(data_types.end(), {DType::kUInt8, DType::kInt8, DType::kUInt16, DType::kInt16, DType::kUInt32,
                                         DType::kInt32, DType::kUInt64, DType::kInt64, kBool});
  }
  if (schema.kind == Kind::kPow) data_types.insert(data_types.end(), {DType::kInt32, DType::kInt64});
  const Types stash_types = schema.kind == Kind::kLayer ? floats : Types{DType::kFloat32};
  for (const DType data : data_types) {
    // The first op that fits the inputs names the outputs' types, so X's own type leads: it serves an absent scale.
    Types second_types = {data};
    for (const DType type : floats) {
      if (type != data && (schema.y_follows_scale() || schema.kind == Kind::kBatch)) second_types.push_back(type);
    }
    for (const DType second : second_types) {
      for (const DType stash : stash_types) {
        ops.push_back({callbacks(schema, runtime_minor), &schema, &provider, data, second, stash, runtime_minor});
      }
    }
  }
}

}  // namespace ortnorm::ort
