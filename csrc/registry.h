// Every operator that the library serves, for the two hosts.
#pragma once

#include <string>
#include <vector>

#include "core/kernel.h"
#include "cpu/runtime/context.h"
#include "cuda/runtime/device.h"

namespace ortnorm {

// One schema, with what its family's descriptor says about it.
struct Operator {
  const char* family;
  Schema schema;
  bool in_place;
  std::vector<Types> (*types)(const Schema& schema, bool on_host);
  // Refuses the attributes that a kernel would.
  void (*validate)(const Node& node);
  void (*infer)(const Node& node, const Inference& inference);
  KernelMaker<cpu::Context> cpu;
  KernelMaker<cuda::Context> cuda;
};

const std::vector<Operator>& operators();

// Refuses an unknown name.
const Operator& find_operator(const std::string& name, const std::string& domain = kDomain);

}  // namespace ortnorm
