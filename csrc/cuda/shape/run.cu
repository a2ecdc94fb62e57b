#include <algorithm>

#include "cuda/runtime/launch.h"
#include "cuda/shape/run.h"

namespace ortnorm::cuda {
namespace {

// The sizes travel as the kernel's argument: a copy from host memory could wait for the stream, and a CUDA graph would
// replay it from an address that is gone.
struct ShapeJob {
  std::int64_t values[kWarp];
  std::int64_t* to;
};

__global__ void store_sizes(const __grid_constant__ ShapeJob job) { job.to[threadIdx.x] = job.values[threadIdx.x]; }

}  // namespace

void run_shape(const ShapePlan& plan, const Outputs& outputs, const Context& context) {
  for (std::int64_t done = 0; done < plan.count(); done += kWarp) {
    const auto length = static_cast<int>(std::min<std::int64_t>(plan.count() - done, kWarp));
    ShapeJob job{{}, static_cast<std::int64_t*>(outputs[{}]) + done};
    std::copy_n(plan.sizes.begin() + done, length, job.values);
    launch(store_sizes, {1, length}, context, job);
  }
}

}  // namespace ortnorm::cuda
