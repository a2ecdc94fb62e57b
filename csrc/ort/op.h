// The operators as onnxruntime wants them: one for each provider and each combination of types that decides an
// output's type. Ops of one name share a schema, whose slots take the union of their types.
#pragma once

#include <deque>

#include "ort/provider.h"

namespace ortnorm::ort {

struct Op : CustomOp {
  const Operator* entry;
  const Provider* provider;
  Types types;
  int runtime_minor;
};

// Appends the ops of one entry of the registry. A deque, because onnxruntime keeps their addresses.
// `runtime_minor` is the 24 of onnxruntime 1.24.
void append_ops(std::deque<Op>& ops, const Operator& entry, const Provider& provider, int runtime_minor);

}  // namespace ortnorm::ort
