#include "cpu/norm/walk/few_rows.h"

#include <algorithm>

#include "cpu/norm/rescue.h"
#include "cpu/norm/statistics/spread.h"

namespace ortnorm::cpu {
namespace {

constexpr std::int64_t kMostRows = 4;
constexpr std::int64_t kMostElements = 16 << 10;  // more may be worth a second thread

// Null unless the tensor is one float for each column.
const float* row_of(const NormPlan& plan, const Tensor& given, const std::vector<float>& widened) {
  if (!given || given.shape.count() != plan.middle || given.shape.count(0, plan.axis) != 1) return nullptr;
  if (!widened.empty()) return widened.data();
  return given.type == DType::kFloat32 ? static_cast<const float*>(given.data) : nullptr;
}

}  // namespace

bool run_few_rows(const NormPlan& plan, const Outputs& outputs, const NormState& state, const Isa& isa) {
  const Inputs& in = plan.in;
  const std::int64_t rows = plan.outer;
  const std::int64_t width = plan.middle;
  if (plan.by_channel() || plan.inner != 1 || rows < 1 || rows > kMostRows || width < 2) return false;
  if (rows * width > kMostElements || plan.adds_or_repeats() || in.mod_scale || in.mod_bias) return false;
  if (in.x.type == DType::kFloat64 || plan.y_type != in.x.type) return false;
  if (outputs[Out::kSum] != nullptr || outputs[Out::kMean] != nullptr || outputs[Out::kInvStdDev] != nullptr)
    return false;
  const Weights<float> weights{row_of(plan, in.scale, state.scale), row_of(plan, in.bias, state.bias), 0};
  if (weights.scale == nullptr || (in.bias && weights.bias == nullptr)) return false;

  const Kernels<float>& kernels = loops_for<Kernels, float>(isa, in.x.type);
  const Spread spread = spread_of(plan);
  const Tile tile{in.x.data, rows, width, width};
  float center[kMostRows];
  float rest[kMostRows];
  float inv_std[kMostRows];
  const Statistics<float> statistics{center, rest, inv_std};
  kernels.row_statistics(tile, spread, statistics);
  forget_means(plan, statistics, rows);
  if (!std::all_of(inv_std, inv_std + rows, [](float value) { return is_ordinary(value); })) return false;
  const Config& config = plan.config;
  kernels.weigh_rows(tile, {outputs[Out::kY], config.activation, config.alpha, spread.centered, false, 0}, statistics,
                     weights);
  return true;
}

}  // namespace ortnorm::cpu
