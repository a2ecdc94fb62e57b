#include <algorithm>

#include "cpu/norm/run.h"
#include "ort/api.h"
#include "ort/provider.h"

namespace ortnorm::ort {
namespace {

cpu::Pool pool_of(const Call& call) {
  return {[](void* context, cpu::Pool::Task task, std::size_t count, void* closure) {
            check(api().KernelContext_ParallelFor(static_cast<OrtKernelContext*>(context), task, count, 0, closure));
          },
          call.context};
}

void norm(const Call& call, const NormPlan& plan, const Outputs& outputs) {
  cpu::run_norm(plan, outputs, call.isa, pool_of(call));
}

void pow(const Call& call, const Tensor& base, const Tensor& exponent, const Dims& shape, void* result) {
  cpu::run_pow(base, exponent, shape, result, call.isa, pool_of(call));
}

void sizes(const Call& /*call*/, const std::int64_t* values, std::int64_t count, void* result) {
  std::copy_n(values, count, static_cast<std::int64_t*>(result));
}

}  // namespace

const Provider kCpuProvider = {"CPUExecutionProvider", norm, pow, sizes};

}  // namespace ortnorm::ort
