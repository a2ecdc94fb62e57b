// Where kernels run.
#pragma once

#include "cpu/norm/loops.h"
#include "ops/norm/plan.h"
#include "ort/c_api.h"

namespace ortnorm::ort {

// One run of one node.
struct Call {
  OrtKernelContext* context;
  const cpu::Isa& isa;
};

struct Provider {
  const char* name;
  void (*norm)(const Call& call, const NormPlan& plan, const Outputs& outputs);
  void (*pow)(const Call& call, const Tensor& base, const Tensor& exponent, const Dims& shape, void* result);
  // Puts sizes that the host knows into an output.
  void (*sizes)(const Call& call, const std::int64_t* sizes, std::int64_t count, void* result);
};

extern const Provider kCpuProvider;
extern const Provider kCudaProvider;  // only with ORTNORM_WITH_CUDA

}  // namespace ortnorm::ort
