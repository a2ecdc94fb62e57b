#include "cpu/norm/walk/matrix.h"

#include <algorithm>
#include <numeric>

namespace ortnorm::cpu {
namespace {

constexpr std::int64_t kMaxWidth = 2048;  // of a tile, so that its coefficients stay in the first-level cache

std::int64_t rows_to_join(std::int64_t rows, std::int64_t columns) {
  if (columns >= 256) return 1;
  const std::int64_t whole_vectors = 32 / std::gcd<std::int64_t>(columns, 32);
  const std::int64_t unit = whole_vectors * columns <= 512 ? whole_vectors : 1;
  return std::clamp<std::int64_t>(rows / 16, 1, unit * ceil_div(128, unit * columns));
}

// The moments of `count` columns together, each of `rows` elements.
Moments pooled(const double* mean, const double* squares, std::int64_t count, double rows) {
  double gaps = 0;
  double total = 0;
  for (std::int64_t i = 0; i < count; ++i) {
    gaps += mean[i] - mean[0];
    total += squares[i];
  }
  const double center = count == 1 ? mean[0] : mean[0] + gaps / static_cast<double>(count);
  double between = 0;
  for (std::int64_t i = 0; i < count; ++i) between += (mean[i] - center) * (mean[i] - center);
  return {rows * static_cast<double>(count), center, total + between * rows};
}

}  // namespace

template <class C>
Matrix<C>::Matrix(const Job<C>& job, const Pool& pool, std::int64_t rows, std::int64_t channels, std::int64_t repeat)
    : job_(job), pool_(pool), channels_(channels), repeat_(repeat) {
  const std::int64_t joined = rows_to_join(rows, channels * repeat);
  width_ = joined * channels * repeat;
  rows_ = rows / joined;
  epilogue_ = rows % joined * channels * repeat;
}

template <class C>
void Matrix<C>::moments(std::int64_t begin, std::int64_t group, Moments* out) const {
  // Each slab of rows keeps 16 bytes for each column, so slabs are few and tall.
  const std::int64_t strips = ceil_div(width_, kMaxWidth);
  const std::int64_t strip = std::min(width_, kMaxWidth);
  const std::int64_t height =
      std::max({Pool::items_per_task(rows_, strip * job_.element), ceil_div(rows_, 64), std::int64_t{128}});
  const std::int64_t slabs = ceil_div(rows_, height);
  const std::int64_t block = std::clamp<std::int64_t>((128 << 10) / (strip * job_.element), 32, kMaxColumn);
  Scratch<double> scratch(2 * (slabs + 1) * width_);
  const auto mean = [&](std::int64_t slab) { return scratch.data() + 2 * slab * width_; };
  const auto squares = [&](std::int64_t slab) { return mean(slab) + width_; };
  const auto gather = [&](std::int64_t slab, std::int64_t first, std::int64_t rows, std::int64_t column,
                          std::int64_t width) {
    std::fill_n(mean(slab) + column, width, 0.0);
    std::fill_n(squares(slab) + column, width, 0.0);
    for (std::int64_t row = 0; row < rows; row += block) {
      const Tile tile =
          job_.source.stage({begin + (first + row) * width_ + column, std::min(block, rows - row), width, width_});
      job_.kernels.merge_columns(tile, job_.spread, static_cast<double>(row), mean(slab) + column,
                                 squares(slab) + column);
    }
  };
  pool_.for_each(slabs * strips, [&](std::int64_t task) {
    const std::int64_t first = task / strips * height;
    const std::int64_t column = task % strips * strip;
    gather(task / strips, first, std::min(height, rows_ - first), column, std::min(strip, width_ - column));
  });
  if (epilogue_ > 0) gather(slabs, rows_, 1, 0, epilogue_);

  // Bands are merged column by column into the first; then columns into groups.
  for (std::int64_t slab = 1; slab < slabs; ++slab) {
    const auto before = static_cast<double>(slab * height);
    const auto rows = static_cast<double>(std::min(height, rows_ - slab * height));
    double* const all_mean = mean(0);
    double* const all_squares = squares(0);
    const double* const its_mean = mean(slab);
    const double* const its_squares = squares(slab);
    for (std::int64_t column = 0; column < width_; ++column) {
      Moments all{before, all_mean[column], all_squares[column]};
      all.merge({rows, its_mean[column], its_squares[column]});
      all_mean[column] = all.mean;
      all_squares[column] = all.squares;
    }
  }
  const std::int64_t columns = channels_ * repeat_;
  const std::int64_t size = group * repeat_;
  for (std::int64_t index = 0; index < channels_ / group; ++index) {
    const auto of = [&](std::int64_t slab, std::int64_t at, std::int64_t rows) {
      return pooled(mean(slab) + at, squares(slab) + at, size, static_cast<double>(rows));
    };
    out[index] = of(0, index * size, rows_);
    for (std::int64_t at = index * size + columns; at < width_; at += columns) out[index].merge(of(0, at, rows_));
    for (std::int64_t at = index * size; at < epilogue_; at += columns) out[index].merge(of(slabs, at, 1));
  }
}

template <class C>
void Matrix<C>::write(std::int64_t begin, Affine<C> affine, bool staged) const {
  Coefficients<C> scratch(width_ == channels_ ? 0 : width_);
  if (width_ != channels_) {
    const auto spread_out = [&](const C* from, C* to) {
      const std::int64_t columns = channels_ * repeat_;
      for (std::int64_t channel = 0; channel < channels_; ++channel)
        std::fill_n(to + channel * repeat_, repeat_, from[channel]);
      for (std::int64_t at = columns; at < width_; at += columns) std::copy_n(to, columns, to + at);
    };
    spread_out(affine.center, scratch.center());
    spread_out(affine.gain, scratch.gain());
    spread_out(affine.offset, scratch.offset());
    affine = scratch.affine();
  }
  const auto map = [&](std::int64_t row, std::int64_t rows, std::int64_t column, std::int64_t width) {
    const Region region{begin + row * width_ + column, rows, width, width_};
    job_.map_columns(staged ? job_.source.view(region) : job_.source.stage(region), region.begin,
                     width == width_ ? 2048 : width_ * job_.element,
                     {affine.center + column, affine.gain + column, affine.offset + column});
  };
  const std::int64_t strips = ceil_div(width_, kMaxWidth);
  const std::int64_t strip = std::min(width_, kMaxWidth);
  pool_.for_ranges(strips * rows_, strip * job_.element, [&](std::int64_t first, std::int64_t count) {
    for (std::int64_t at = first; at < first + count;) {
      const std::int64_t column = at / rows_ * strip;
      const std::int64_t rows = std::min(first + count - at, rows_ - at % rows_);
      map(at % rows_, rows, column, std::min(strip, width_ - column));
      at += rows;
    }
  });
  if (epilogue_ > 0) map(rows_, 1, 0, epilogue_);
}

template class Matrix<float>;
template class Matrix<double>;

}  // namespace ortnorm::cpu
