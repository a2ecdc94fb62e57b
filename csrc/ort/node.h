// One node in a session. No run changes it, so any number of threads may run it at once.
#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "ort/provider.h"

namespace ortnorm::ort {

class SessionNode {
 public:
  SessionNode(const Operator& op, const Provider& provider, const OrtKernelInfo* info);

  void compute(OrtKernelContext* context) const;

 private:
  const Schema& schema_;
  std::size_t inputs_ = 0;
  std::vector<std::size_t> outputs_;  // those that the node names
  std::unique_ptr<Runner> runner_;
};

}  // namespace ortnorm::ort
