#include "ort/op.h"

#include <algorithm>
#include <vector>

#include "ort/api.h"
#include "ort/node.h"
#include "ort/shapes.h"

namespace ortnorm::ort {
namespace {

const Op& self(const CustomOp* op) { return *static_cast<const Op*>(op); }

const Schema& schema_of(const CustomOp* op) { return self(op).entry->schema; }

Characteristic characteristic(const Slot& slot) {
  if (slot.presence == Presence::kVariadic) return Characteristic::kVariadic;
  return slot.optional() ? Characteristic::kOptional : Characteristic::kRequired;
}

std::size_t first_in_place(int** inputs, int** outputs) {
  static int first = 0;
  *inputs = &first;
  *outputs = &first;
  return 1;
}

CustomOp callbacks(const Operator& entry, int runtime_minor) {
  const Schema& schema = entry.schema;
  CustomOp op{};
  op.version = kApiVersion;
  op.GetName = [](const CustomOp* o) { return schema_of(o).name; };
  op.GetExecutionProviderType = [](const CustomOp* o) { return self(o).provider->name; };
  op.GetInputTypeCount = [](const CustomOp* o) { return schema_of(o).inputs.size(); };
  op.GetOutputTypeCount = [](const CustomOp* o) { return schema_of(o).outputs.size(); };
  op.GetInputType = [](const CustomOp* o, std::size_t index) {
    return static_cast<ElementType>(self(o).types[schema_of(o).inputs[index].type]);
  };
  op.GetOutputType = [](const CustomOp* o, std::size_t index) {
    return static_cast<ElementType>(self(o).types[schema_of(o).outputs[index].type]);
  };
  op.GetInputCharacteristic = [](const CustomOp* o, std::size_t index) {
    return characteristic(schema_of(o).inputs[index]);
  };
  op.GetOutputCharacteristic = [](const CustomOp* o, std::size_t index) {
    return characteristic(schema_of(o).outputs[index]);
  };
  op.GetInputMemoryType = [](const CustomOp*, std::size_t) { return MemoryType::kDefault; };
  const auto one = [](const CustomOp*) { return 1; };
  op.GetVariadicInputMinArity = op.GetVariadicInputHomogeneity = one;
  op.GetVariadicOutputMinArity = op.GetVariadicOutputHomogeneity = one;
  op.CreateKernelV2 = [](const CustomOp* o, const OrtApi*, const OrtKernelInfo* info, void** kernel) {
    return guarded(api(), [&] { *kernel = new SessionNode(*self(o).entry, *self(o).provider, info); });
  };
  op.KernelComputeV2 = [](void* kernel, OrtKernelContext* context) {
    return guarded(api(), [&] { static_cast<const SessionNode*>(kernel)->compute(context); });
  };
  op.KernelDestroy = [](void* kernel) { delete static_cast<SessionNode*>(kernel); };
  op.InferOutputShapeFn = [](const CustomOp* o, OrtShapeInferContext* context) {
    // onnxruntime would neither read a status nor free it. Bad input is reported when the node runs.
    succeeded(guarded(api(), [&] { infer_shapes(*self(o).entry, context, self(o).runtime_minor < 28); }));
    return Status{};
  };
  // Before 1.24, onnxruntime crashes on its way to that callback when a node lists an input with an empty name.
  const auto optional = [](const Slot& slot) { return slot.optional(); };
  if (runtime_minor < 24 && std::any_of(schema.inputs.begin(), schema.inputs.end(), optional)) {
    op.InferOutputShapeFn = nullptr;
  }
  if (entry.in_place) {
    op.GetMayInplace = first_in_place;
    op.ReleaseMayInplace = [](int*, int*) {};
  }
  return op;
}

}  // namespace

void append_ops(std::deque<Op>& ops, const Operator& entry, const Provider& provider, int runtime_minor) {
  if (!provider.serves(entry)) return;
  for (const Types& types : entry.types(entry.schema, provider.on_host)) {
    ops.push_back({callbacks(entry, runtime_minor), &entry, &provider, types, runtime_minor});
  }
}

}  // namespace ortnorm::ort
