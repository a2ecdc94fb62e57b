// Group and instance norms with channels last: each sample is a [spatial, channels] matrix.
#include "cpu/norm/maps/table.h"
#include "cpu/norm/walk/job.h"
#include "cpu/norm/walk/matrix.h"

namespace ortnorm::cpu {

template <class C>
void walk_interleaved(const Job<C>& job) {
  const NormPlan& plan = job.plan;
  const std::int64_t channels = plan.channels();
  const std::int64_t group = channels / plan.groups;
  const Dims shape{joint_shape(plan)[0], plan.groups, group};
  const Table<C> table(plan, job.isa, shape);
  const std::int64_t size = plan.spatial() * channels;

  const auto samples = [&](const Pool& pool, std::int64_t first, std::int64_t count) {
    const Matrix<C> matrix(job, pool, plan.spatial(), channels, 1);
    Scratch<Moments> moments(plan.groups);
    Coefficients<C> scratch(channels);
    for (std::int64_t sample = first; sample < first + count; ++sample) {
      matrix.moments(sample * size, group, moments.data());
      const std::int64_t weights = shape[0] == 1 ? 0 : sample * channels;
      for (std::int64_t index = 0; index < plan.groups; ++index) {
        C center;
        C rest;
        C inv_std;
        job.put({&center, &rest, &inv_std}, moments[index]);
        if (!is_ordinary(inv_std)) job.rescue.keep_measured(sample * plan.groups + index);
        const std::int64_t at = weights + index * group;
        scratch.share(index * group, group, {&center, &rest, &inv_std}, table.scale() + at,
                      table.bias() ? table.bias() + at : nullptr);
      }
      matrix.write(sample * size, scratch.affine(), true);
    }
  };
  job.for_samples(size * job.element, samples);
}

template void walk_interleaved(const Job<float>&);
template void walk_interleaved(const Job<double>&);

}  // namespace ortnorm::cpu
