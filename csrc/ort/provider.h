// Where kernels run.
#pragma once

#include <memory>

#include "ort/c_api.h"
#include "registry.h"

namespace ortnorm::ort {

// A kernel together with its way to the provider's threads or stream.
class Runner {
 public:
  virtual ~Runner() = default;
  virtual void run(Call& call, OrtKernelContext* context) const = 0;
};

struct Provider {
  const char* name;
  bool on_host;
  bool (*serves)(const Operator& op);
  std::unique_ptr<Runner> (*create)(const Operator& op, const Node& node);
};

extern const Provider kCpuProvider;
extern const Provider kCudaProvider;  // only with ORTNORM_WITH_CUDA

}  // namespace ortnorm::ort
