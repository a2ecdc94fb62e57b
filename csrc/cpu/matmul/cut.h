// Cutting a product into tasks. The cut has no say in the result's bits.
#pragma once

#include <cstdint>

#include "cpu/matmul/weights.h"

namespace ortnorm::cpu::matmul {

// A task is a block of rows by a run of panels. It packs its own rows, so no task waits for another.
class Cut {
 public:
  Cut(const MatMulPlan& plan, const Layout& layout, bool is_packed, bool is_rounded, std::int64_t threads);

  std::int64_t tasks() const { return row_parts_ * panel_parts_; }
  Range rows(std::int64_t task) const;
  Range panels(std::int64_t task) const;

 private:
  std::int64_t rows_;
  std::int64_t panels_;
  std::int64_t panel_unit_;  // The two panels of a gate stay together.
  std::int64_t row_parts_;
  std::int64_t panel_parts_;
};

}  // namespace ortnorm::cpu::matmul
