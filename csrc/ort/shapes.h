// Shape inference, while a session loads.
#pragma once

#include "core/schema.h"
#include "ort/c_api.h"

namespace ortnorm::ort {

void infer_shapes(const Schema& schema, OrtShapeInferContext* context);

}  // namespace ortnorm::ort
