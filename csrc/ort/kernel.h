// One node in a session. It keeps no state between runs, so any number of threads may run it at once.
#pragma once

#include <cstddef>
#include <vector>

#include "ops/norm/config.h"
#include "ort/provider.h"

namespace ortnorm::ort {

class Kernel {
 public:
  Kernel(const Schema& schema, const Provider& provider, const OrtKernelInfo* info);

  void compute(OrtKernelContext* context) const;

 private:
  void read_inputs(OrtKernelContext* context, Inputs& inputs) const;
  void norm(const Call& call) const;
  void pow(const Call& call) const;
  void shape(const Call& call) const;

  const Provider& provider_;
  const cpu::Isa& isa_;
  std::size_t inputs_ = 0;
  std::vector<std::size_t> outputs_;  // those that the node names
  Config config_;
};

}  // namespace ortnorm::ort
