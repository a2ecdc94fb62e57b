#include "core/broadcast.h"
#include "cuda/norm/gather.h"
#include "cuda/runtime/elementwise.cuh"

namespace ortnorm::cuda {
namespace {

struct Gather {
  Broadcast<1> map;
  const void* from;
  void* to;
  std::int64_t count, run, pitch;
};

template <class Word>
__global__ void __launch_bounds__(kElementwiseThreads) gather(const __grid_constant__ Gather job) {
  for_each_index(job.count, [&](std::int64_t index) {
    static_cast<Word*>(job.to)[index / job.run * job.pitch + index % job.run] =
        static_cast<const Word*>(job.from)[job.map.offset(0, index)];
  });
}

void launch_gather(const Tensor& from, const Dims& shape, std::int64_t run, std::int64_t pitch, void* to,
                   const Context& context) {
  const Gather job{Broadcast<1>::of(shape, {&from.shape}), from.data, to, shape.count(), run, pitch};
  const std::int64_t bytes = size_of(from.type);
  const auto kernel = bytes == 2 ? gather<std::uint16_t> : bytes == 4 ? gather<std::uint32_t> : gather<std::uint64_t>;
  launch(kernel, elementwise_grid(job.count), context, job);
}

}  // namespace

void expand(const Tensor& from, const Dims& shape, void* to, const Context& context) {
  launch_gather(from, shape, shape.count(), 0, to, context);
}

void scatter_runs(const Tensor& from, std::int64_t run, std::int64_t pitch, void* to, const Context& context) {
  launch_gather(from, from.shape, run, pitch, to, context);
}

}  // namespace ortnorm::cuda
