// The global response norm. With G the L2 norm of each channel of a sample:
//
//   y = x * (1 + scale * G / (the mean of G over the channels + epsilon)) + bias
#include <cmath>

#include "cpu/norm/maps/table.h"
#include "cpu/norm/walk/job.h"
#include "cpu/norm/walk/matrix.h"

namespace ortnorm::cpu {
namespace {

template <class C>
class Walk {
 public:
  explicit Walk(const Job<C>& job) : job_(job) {}

  void run() const {
    job_.for_samples(size_ * job_.element,
                     [&](const Pool& pool, std::int64_t first, std::int64_t count) { samples(pool, first, count); });
  }

 private:
  void samples(const Pool& pool, std::int64_t first, std::int64_t count) const {
    Scratch<Moments> moments(channels_);
    Coefficients<C> scratch(channels_);
    for (std::int64_t begin = first * size_; begin < (first + count) * size_; begin += size_) {
      if (plan_.channels_last) {
        const Matrix<C> matrix(job_, pool, spatial_, channels_, 1);
        matrix.moments(begin, 1, moments.data());
        matrix.write(begin, respond(moments.data(), scratch), true);
        continue;
      }
      const auto planes = [&](std::int64_t channel, std::int64_t rows) {
        return Region::dense(begin + channel * spatial_, rows, spatial_);
      };
      pool.for_ranges(channels_, spatial_ * job_.element, [&](std::int64_t from, std::int64_t rows) {
        for (std::int64_t channel = from; channel < from + rows; ++channel) {
          moments[channel] = job_.kernels.moments(job_.source.stage(planes(channel, 1)).x, spatial_, job_.spread);
        }
      });
      respond(moments.data(), scratch);
      pool.for_ranges(channels_, spatial_ * job_.element, [&](std::int64_t from, std::int64_t rows) {
        job_.map_rows(job_.source.view(planes(from, rows)), planes(from, rows).begin, 2048, scratch.affine(from));
      });
    }
  }

  Affine<C> respond(Moments* moments, Coefficients<C>& scratch) const {
    double total = 0;
    for (std::int64_t c = 0; c < channels_; ++c) total += moments[c].mean = std::sqrt(moments[c].squares);
    const double divisor = total / static_cast<double>(channels_) + plan_.config.epsilon;
    for (std::int64_t c = 0; c < channels_; ++c) {
      const auto gain = static_cast<C>(1 + table_.scale()[c] * (moments[c].mean / divisor));
      scratch.set(c, 0, 0, 1, gain, table_.bias() ? table_.bias()[c] : C{0});
    }
    return scratch.affine();
  }

  const Job<C>& job_;
  const NormPlan& plan_ = job_.plan;
  const std::int64_t channels_ = plan_.channels();
  const std::int64_t spatial_ = plan_.spatial();
  const std::int64_t size_ = channels_ * spatial_;
  const Table<C> table_{plan_, job_.isa, {1, channels_, 1}};
};

}  // namespace

template <class C>
void walk_response(const Job<C>& job) {
  Walk<C>(job).run();
}

template void walk_response(const Job<float>&);
template void walk_response(const Job<double>&);

}  // namespace ortnorm::cpu
