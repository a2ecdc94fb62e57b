// Group and instance norms with channels last: each sample is a [spatial, channels] matrix.
#include "cpu/norm/job.h"
#include "cpu/norm/matrix.h"
#include "cpu/norm/table.h"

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
    Coefficients<C> room(channels);
    for (std::int64_t sample = first; sample < first + count; ++sample) {
      matrix.moments(sample * size, group, moments.data());
      const std::int64_t weights = shape[0] == 1 ? 0 : sample * channels;
      for (std::int64_t index = 0; index < plan.groups; ++index) {
        C center;
        C rest;
        C inv_std;
        job.put({&center, &rest, &inv_std}, moments[index]);
        if (!is_ordinary(inv_std)) job.rescue.keep_measured(sample * plan.groups + index);
        for (std::int64_t channel = index * group; channel < (index + 1) * group; ++channel) {
          room.set(channel, center, rest, inv_std, table.scale()[weights + channel],
                   table.bias() ? table.bias()[weights + channel] : C{0});
        }
      }
      matrix.write(sample * size, room.affine(), true);
    }
  };
  // Threads share a large sample, and take small ones whole.
  const std::int64_t bytes = size * job.element;
  if (bytes > (1 << 20) || (bytes > (128 << 10) && plan.outer < 16)) {
    samples(job.pool, 0, plan.outer);
  } else {
    job.pool.for_ranges(plan.outer, bytes, [&](std::int64_t first, std::int64_t count) { samples({}, first, count); });
  }
}

template void walk_interleaved(const Job<float>&);
template void walk_interleaved(const Job<double>&);

}  // namespace ortnorm::cpu
