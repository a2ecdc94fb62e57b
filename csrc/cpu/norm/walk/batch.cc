// BatchNorm: statistics for each channel, given or measured, then one affine map.
#include <algorithm>
#include <cmath>
#include <limits>

#include "cpu/norm/maps/table.h"
#include "cpu/norm/statistics/running.h"
#include "cpu/norm/walk/job.h"
#include "cpu/norm/walk/matrix.h"

namespace ortnorm::cpu {
namespace {

template <class C>
class Walk {
 public:
  explicit Walk(const Job<C>& job) : job_(job) {}

  void run() {
    Coefficients<C> statistics(channels_);
    if (plan_.config.training) {
      measure(statistics.statistics());
    } else if (plan_.in.mean.type == DType::kFloat64) {
      read<double>(statistics.statistics());
    } else {
      read<C>(statistics.statistics());
    }
    fold(statistics.statistics());
    if (planar_) {
      write_planes();
    } else if (variants_ == 1) {
      matrix(job_.pool, plan_.outer).write(0, affine_.affine(), plan_.config.training);
    } else {
      write_samples();
    }
  }

 private:
  Matrix<C> matrix(const Pool& pool, std::int64_t samples) const {
    if (plan_.channels_last) return {job_, pool, samples * spatial_, channels_, 1};
    return {job_, pool, samples, channels_, spatial_};
  }

  // The given statistics, by way of a type P that holds them exactly.
  template <class P>
  void read(Statistics<C> out) const {
    Scratch<P> mean_scratch;
    Scratch<P> var_scratch;
    const P* mean = expand(job_.isa, plan_.in.mean, plan_.in.mean.shape, mean_scratch);
    const P* var = expand(job_.isa, plan_.in.var, plan_.in.var.shape, var_scratch);
    const auto epsilon = static_cast<P>(job_.spread.epsilon);
    const std::int64_t channels = channels_;
    for (std::int64_t c = 0; c < channels; ++c) out.inv_std[c] = static_cast<C>(1 / std::sqrt(var[c] + epsilon));
    for (std::int64_t c = 0; c < channels; ++c) {
      out.center[c] = static_cast<C>(mean[c]);
      out.rest[c] = sizeof(P) > sizeof(C) ? static_cast<C>(mean[c] - out.center[c]) : 0;
    }
    // Below this, a center is lost in the rounding of the largest element, so their difference cannot overflow.
    constexpr C kLargest = std::numeric_limits<C>::max() * (std::numeric_limits<C>::epsilon() / 8);
    const auto fits = [&](std::int64_t c) {
      return static_cast<int>(is_ordinary(out.inv_std[c])) & static_cast<int>(std::fabs(out.center[c]) < kLargest);
    };
    int ordinary = 1;
    for (std::int64_t c = 0; c < channels; ++c) ordinary &= fits(c);
    for (std::int64_t c = 0; ordinary == 0 && c < channels; ++c) {
      if (fits(c) == 0) job_.rescue.keep_given(c);
    }
  }

  void measure(Statistics<C> out) const {
    Scratch<Moments> moments(channels_);
    if (planar_) {
      measure_planes(moments.data());
    } else {
      matrix(job_.pool, plan_.outer).moments(0, 1, moments.data());
    }
    for (std::int64_t channel = 0; channel < channels_; ++channel) {
      job_.put(out + channel, moments[channel]);
      if (is_ordinary(out.inv_std[channel])) continue;
      moments[channel] = job_.rescue.keep_measured(channel).value_or(moments[channel]);
    }
    write_running_statistics(plan_, job_.outputs, job_.isa, moments.data());
  }

  // Each channel's elements, sample after sample, are cut into equal pieces.
  void measure_planes(Moments* out) const {
    const std::int64_t count = plan_.outer * spatial_;
    const std::int64_t size = Pool::items_per_task(count, job_.element);
    const std::int64_t pieces = ceil_div(count, size);
    Scratch<Moments> parts(channels_ * pieces);
    job_.pool.for_ranges(channels_ * pieces, size * job_.element, [&](std::int64_t first, std::int64_t tasks) {
      for (std::int64_t task = first; task < first + tasks; ++task) {
        Moments all{};
        const std::int64_t end = std::min((task % pieces + 1) * size, count);
        for (std::int64_t at = task % pieces * size; at < end;) {
          const std::int64_t width = std::min(spatial_ - at % spatial_, end - at);
          const std::int64_t begin = (at / spatial_ * channels_ + task / pieces) * spatial_ + at % spatial_;
          all.merge(job_.kernels.moments(job_.source.stage(Region::dense(begin, 1, width)).x, width, job_.spread));
          at += width;
        }
        parts[task] = all;
      }
    });
    for (std::int64_t channel = 0; channel < channels_; ++channel) {
      out[channel] = parts[channel * pieces];
      for (std::int64_t piece = 1; piece < pieces; ++piece) out[channel].merge(parts[channel * pieces + piece]);
    }
  }

  void fold(Statistics<C> statistics) {
    const Table<C> table(plan_, job_.isa, {variants_, channels_, 1});
    const std::int64_t channels = channels_;
    for (std::int64_t first = 0; first < variants_ * channels; first += channels) {
      affine_.set(first, channels, statistics, table.scale() + first, table.bias() ? table.bias() + first : nullptr);
    }
  }

  void write_planes() {
    // In cache lines where the planes allow, so that two threads seldom share one.
    const std::int64_t total = plan_.shape.count();
    const std::int64_t unit = spatial_ * job_.element <= kTileBytes ? spatial_ : 64;
    job_.pool.for_ranges(ceil_div(total, unit), unit * job_.element, [&](std::int64_t first, std::int64_t count) {
      const std::int64_t end = std::min((first + count) * unit, total);
      for (std::int64_t at = first * unit; at < end;) {
        const std::int64_t plane = at / spatial_;
        const std::int64_t channel = plane % channels_;
        const std::int64_t available = std::min(end - at, job_.source.extent(at));
        const std::int64_t width = std::min(spatial_ - at % spatial_, available);
        const std::int64_t most = std::max<std::int64_t>(kTileBytes / (spatial_ * job_.element), 1);
        const std::int64_t rows = width < spatial_ ? 1 : std::min({available / spatial_, channels_ - channel, most});
        const Region region = Region::dense(at, rows, width);
        job_.map_rows(plan_.config.training ? job_.source.view(region) : job_.source.stage(region), at, 2048,
                      affine_.affine(variants_ == 1 ? channel : plane));
        at += rows * width;
      }
    });
  }

  void write_samples() {
    const std::int64_t size = channels_ * spatial_;
    const auto samples = [&](const Pool& pool, std::int64_t first, std::int64_t count) {
      for (std::int64_t sample = first; sample < first + count; ++sample) {
        matrix(pool, 1).write(sample * size, affine_.affine(sample * channels_), plan_.config.training);
      }
    };
    if (size * job_.element > (256 << 10)) return samples(job_.pool, 0, plan_.outer);
    job_.pool.for_ranges(plan_.outer, size * job_.element,
                         [&](std::int64_t first, std::int64_t count) { samples({}, first, count); });
  }

  const Job<C>& job_;
  const NormPlan& plan_ = job_.plan;
  const std::int64_t channels_ = plan_.channels();
  const std::int64_t spatial_ = plan_.spatial();
  const bool planar_ = !plan_.channels_last && spatial_ >= kMinRun;
  const std::int64_t variants_ = joint_shape(plan_)[0];  // sets of weights: one, or one for each sample
  Coefficients<C> affine_{variants_ * channels_};
};

}  // namespace

template <class C>
void walk_batch(const Job<C>& job) {
  Walk<C>(job).run();
}

template void walk_batch(const Job<float>&);
template void walk_batch(const Job<double>&);

}  // namespace ortnorm::cpu
