#include "cpu/matmul/reader.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "cpu/matmul/samples.h"
#include "cpu/norm/maps/table.h"
#include "cpu/norm/rescue.h"
#include "cpu/norm/statistics/spread.h"
#include "cpu/runtime/workspace.h"

namespace ortnorm::cpu::matmul {
namespace {

const float* vector_or(const Isa& isa, const Tensor& given, float absent, const Dims& shape, Scratch<float>& scratch) {
  if (given) return expand(isa, given, given.shape, scratch);
  std::fill_n(scratch.reserve(shape.count()), shape.count(), absent);
  return scratch.data();
}

}  // namespace

Reader::Reader(const MatMulPlan& plan, const Outputs& outputs, const Isa& isa)
    : plan_(plan), outputs_(outputs), isa_(isa) {
  if (!plan.config.has_norm()) return;
  if (plan.norm.has_addend() || outputs[Out::kSum] != nullptr) source_.emplace(plan.norm, outputs, isa);
  scale_ = vector_or(isa, plan.norm.in.scale, 1, {plan.k}, scale_scratch_);
  bias_ = vector_or(isa, plan.norm.in.bias, 0, {plan.k}, bias_scratch_);
}

template <class Pointer>
Pointer Rows::at(Pointer data, std::int64_t row, std::int64_t k) const {
  return data != nullptr ? advance(data, (row * stride_ + k) * gemm::element_bytes(type_)) : nullptr;
}

// NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): measure() fills the statistics
Rows::Rows(const Reader& reader, Range rows, bool writes) : reader_(reader), rows_(rows) {
  if (plan_.config.x_channels_first) {
    type_ = DType::kFloat32;
    stride_ = staggered(plan_.k);
    float* const turned = workspace(Workspace::kData, rows.count * stride_);
    const gemm::Matrix planes{plan_.norm.in.x.data, plan_.type(), plan_.plane(), plan_.k, 1, plan_.plane()};
    for_each_sample(planes, rows, {0, plan_.k}, [&](std::int64_t done, const gemm::Matrix& part) {
      loops_for<gemm::StripKernels>(reader.isa_).pack(part, 1, turned + done * stride_, stride_);
    });
    x_ = turned;
    return;
  }
  if (writes) {
    sum_ = at(reader.outputs_[Out::kSum], rows.first, 0);
    normalized_ = at(reader.outputs_[MatMulOut::kNormalized], rows.first, 0);
  }
  if (reader.source_ && sum_ == nullptr) sum_ = workspace(Workspace::kData, rows.count * plan_.k);
  x_ = sum_ != nullptr ? sum_ : at(plan_.norm.in.x.data, rows.first, 0);
}

void Rows::measure(Range rows) {
  if (reader_.source_) {
    reader_.source_->make((rows_.first + rows.first) * plan_.k, rows.count * plan_.k, at(sum_, rows.first, 0));
  }
  loops_for<Kernels, float>(reader_.isa_, type_)
      .row_statistics({at(x_, rows.first, 0), rows.count, plan_.k, stride_}, spread_of(plan_.norm),
                      Statistics<float>{center_, rest_, inv_std_} + rows.first);
}

Rows::Block Rows::read(Range ks, bool is_read_often) {
  // Rows that are whole pages apart compete for the same few sets of each cache.
  const bool conflicts = is_read_often && stride_ % 1024 == 0 && rows_.count > kRowUnit;
  if (!plan_.config.has_norm() && type_ == DType::kFloat32 && !conflicts) {
    return {static_cast<const float*>(at(x_, 0, ks.first)), stride_};
  }
  const std::int64_t stride = staggered(ks.count);
  float* const to = workspace(Workspace::kA, rows_.count * stride);
  if (plan_.config.has_norm()) {
    normalize(ks, to, stride);
  } else {
    const gemm::Matrix rows{at(x_, 0, ks.first), type_, rows_.count, ks.count, stride_, 1};
    loops_for<gemm::StripKernels>(reader_.isa_).pack(rows, 1, to, stride);
  }
  return {to, stride};
}

void Rows::normalize(Range ks, float* to, std::int64_t stride) {
  const Isa& isa = reader_.isa_;
  const auto& loops = loops_for<MatMulLoops>(isa);
  for (std::int64_t first = 0; first < rows_.count; first += kRowUnit) {
    const Range rows{first, std::min(kRowUnit, rows_.count - first)};
    if (ks.first == 0) measure(rows);
    (type_ == DType::kFloat16 ? loops.normalize_float16
                              : loops.normalize_float32)({{at(x_, first, ks.first), rows.count, ks.count, stride_},
                                                          Statistics<float>{center_, rest_, inv_std_} + first,
                                                          reader_.scale_ + ks.first,
                                                          reader_.bias_ + ks.first,
                                                          to + first * stride,
                                                          stride,
                                                          at(normalized_, first, ks.first),
                                                          std::min(kRowUnit, rows_.count - rows.end()) * stride_});
    for (std::int64_t row = first; row < rows.end(); ++row) {
      if (!is_ordinary(inv_std_[row])) rescue(row, ks, to + row * stride, at(normalized_, row, ks.first));
    }
  }
}

// A row whose arithmetic leaves float32's range, as in norm/rescue.h. Doubles hold the square of any float.
void Rows::rescue(std::int64_t row, Range ks, float* to, void* copy) const {
  const Spread spread = spread_of(plan_.norm);
  std::vector<double> values(plan_.k);
  read_as(reader_.isa_, at(x_, row, 0), type_, values.data(), plan_.k);
  if (!std::all_of(values.begin(), values.end(), [](double value) { return std::isfinite(value); })) return;
  const Moments moments =
      loops_for<Kernels, double>(reader_.isa_, DType::kFloat64).moments(values.data(), plan_.k, spread);
  const double inv_std = inverse_deviation(spread, moments.variance());
  for (std::int64_t k = ks.first; k < ks.end(); ++k) {
    to[k - ks.first] = static_cast<float>((values[k] - moments.mean) * inv_std * reader_.scale_[k] + reader_.bias_[k]);
  }
  if (copy != nullptr) write_as(reader_.isa_, to, copy, type_, ks.count);
}

}  // namespace ortnorm::cpu::matmul
