// Shape inference, while a session loads.
#pragma once

#include "ort/c_api.h"
#include "registry.h"

namespace ortnorm::ort {

// With `first_only`, no output but the first is named: before 1.28, onnxruntime writes out of bounds when told of an
// output that the node does not list, and it gives no way to ask which those are.
void infer_shapes(const Operator& op, OrtShapeInferContext* context, bool first_only);

}  // namespace ortnorm::ort
