#include "cpu/matmul/cut.h"

#include <algorithm>

#include "cpu/matmul/reader.h"

namespace ortnorm::cpu::matmul {
namespace {

// A K block of a task's rows stays in the second-level cache, beside the panels that pass through.
constexpr std::int64_t kPackedFloats = 32 << 10;
// Each block of rows reads all the weights again, perhaps from memory.
constexpr std::int64_t kFewestRows = 72;
// With several K blocks, a task keeps the sums of all its columns.
constexpr std::int64_t kMostColumnsKept = 2048;

// Costs, in multiply-adds: of an element of A, packed and normalized; of one of B, fetched or also packed; and of
// handing a task to another thread.
constexpr double kPacking = 6;
constexpr double kNormalizing = 12;
constexpr double kFetching = 3;
constexpr double kFetchingAndPacking = 12;
constexpr double kHandover = 60e3;

}  // namespace

Cut::Cut(const MatMulPlan& plan, const Layout& layout, bool is_packed, bool is_rounded, std::int64_t threads)
    : rows_(plan.rows), panels_(layout.panels()), panel_unit_(layout.gated_panels() > 0 ? 2 : 1) {
  const std::int64_t row_units = ceil_div(rows_, kRowUnit);
  const std::int64_t panel_units = ceil_div(panels_, panel_unit_);
  const std::int64_t fewest_row_parts =
      ceil_div(row_units, std::clamp(kPackedFloats / layout.block(0).count, kFewestRows, kMaxRows) / kRowUnit);
  const std::int64_t fewest_panel_parts =
      layout.blocks() > 1 ? ceil_div(panels_ * layout.width(), kMostColumnsKept) : 1;
  row_parts_ = fewest_row_parts;
  panel_parts_ = fewest_panel_parts;
  if (threads == 1) return;

  const double reading = (plan.config.has_norm() ? kNormalizing : kPacking) * (is_rounded ? 3 : 1);
  const auto time = [&](std::int64_t row_parts, std::int64_t panel_parts) {
    const auto rows = static_cast<double>(std::min(ceil_div(row_units, row_parts) * kRowUnit, rows_));
    const auto columns = static_cast<double>(ceil_div(panel_units, panel_parts) * panel_unit_ * layout.width());
    const double task = (rows * columns + rows * reading + columns * (is_packed ? kFetching : kFetchingAndPacking)) *
                        static_cast<double>(plan.k);
    const std::int64_t tasks = row_parts * panel_parts;
    return task * static_cast<double>(ceil_div(tasks, threads)) + (tasks > 1 ? kHandover : 0);
  };
  double best = time(row_parts_, panel_parts_);
  const std::int64_t most_panel_parts = std::min(panel_units, fewest_panel_parts + threads - 1);
  for (std::int64_t panel_parts = fewest_panel_parts; panel_parts <= most_panel_parts; ++panel_parts) {
    // As many row blocks as fill the last round of tasks.
    const std::int64_t room = ceil_div(fewest_row_parts * panel_parts, threads) * threads;
    const std::int64_t row_parts = std::min(row_units, room / panel_parts);
    if (const double taken = time(row_parts, panel_parts); taken < best) {
      best = taken;
      row_parts_ = row_parts;
      panel_parts_ = panel_parts;
    }
  }
}

Range Cut::rows(std::int64_t task) const { return part_in_units(rows_, kRowUnit, row_parts_, task / panel_parts_); }

Range Cut::panels(std::int64_t task) const {
  return part_in_units(panels_, panel_unit_, panel_parts_, task % panel_parts_);
}

}  // namespace ortnorm::cpu::matmul
