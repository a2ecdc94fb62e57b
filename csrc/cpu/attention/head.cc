#include "cpu/attention/head.h"

#include <algorithm>

#include "cpu/runtime/scratch.h"

namespace ortnorm::cpu::attention {

Head::Head(const AttentionPlan& plan, void* output, std::int64_t index, const Isa& isa)
    : config(*plan.config),
      kernels(loops_for<gemm::StripKernels>(isa)),
      loops(loops_for<AttentionLoops>(isa)),
      rounding(rounding_for(plan, isa)) {
  Dims place = plan.batch;
  const int last = place.rank() - 1;
  for (int axis = last; axis >= 0; index /= plan.batch[axis--]) place[axis] = index % plan.batch[axis];
  const auto matrix = [&](auto data, const Strided& all, std::int64_t rows, std::int64_t columns) {
    if (!all || data == nullptr) return gemm::MatrixOf<decltype(data)>{};
    std::int64_t offset = 0;
    for (int axis = 0; axis <= last; ++axis) {
      offset += (axis == last && all.repeats != 1 ? place[axis] / all.repeats : place[axis]) * all.strides[axis];
    }
    return gemm::MatrixOf<decltype(data)>{advance(data, offset * gemm::element_bytes(all.type)),
                                          all.type,
                                          rows,
                                          columns,
                                          all.row_stride(),
                                          all.column_stride()};
  };
  q = matrix(plan.q.data, plan.q, plan.queries, plan.depth);
  k = matrix(plan.k.data, plan.k, plan.keys, plan.depth);
  v = matrix(plan.v.data, plan.v, plan.keys, plan.width);
  bias = matrix(plan.bias.data, plan.bias, plan.queries, plan.keys);
  condition = matrix(plan.condition.data, plan.condition, plan.queries, plan.keys);
  mask = matrix(plan.mask.data, plan.mask, plan.queries, plan.keys);
  y = matrix(output, plan.y, plan.queries, plan.width);
  if (plan.fill) read_as(isa, plan.fill.data, plan.fill.type, &fill, 1);
  shrink = 1 / static_cast<float>(std::uint64_t{1} << (64 - __builtin_clzll(static_cast<std::uint64_t>(plan.keys))));
}

void Head::weigh_by_zeros(float* to) const {
  constexpr std::int64_t kAtOnce = 16;
  constexpr float kZeros[kAtOnce] = {};
  const std::int64_t stride = ceil_div(v.columns, kMaxLanes) * kMaxLanes;
  Scratch<float> rows(kAtOnce * stride);
  std::fill_n(to, stride, 0.0F);
  for (std::int64_t first = 0; first < v.rows; first += kAtOnce) {
    const Range keys{first, std::min(kAtOnce, v.rows - first)};
    kernels.pack(gemm::block(v, keys, {0, v.columns}), 1, rows.data(), stride);
    loops.weigh(kZeros, {rows.data(), keys.count, v.columns, stride}, to);
  }
}

}  // namespace ortnorm::cpu::attention
