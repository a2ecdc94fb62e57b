#include "bindings/conv.h"

#include <pybind11/stl.h>

#include <optional>
#include <tuple>

#include "bindings/arrays.h"
#include "bindings/call.h"
#include "core/error.h"
#include "cpu/conv/winograd/filters.h"
#include "cpu/conv/winograd/scheme.h"
#include "cpu/runtime/dispatch.h"

namespace py = pybind11;

namespace ortnorm::bindings {
namespace {

bool needs_direct_sums(const py::object& weights) {
  constexpr const char* kName = "needs_direct_sums";
  Arrays arrays(kName, false);
  const Tensor tensor = arrays.input("weights", weights);
  if ((tensor.type != DType::kFloat32 && tensor.type != DType::kFloat16) || tensor.shape.rank() < 3 ||
      tensor.shape.count() == 0) {
    fail(kName, "weights must be [filters, channels, kernel...] in float32 or float16, and not empty");
  }
  return cpu::conv::FilterSurvey(tensor, cpu::select_isa()).needs_direct_sums;
}

std::optional<std::tuple<std::int64_t, std::int64_t, std::int64_t>> winograd_tile(const Integers& kernel,
                                                                                  const Attributes& attributes) {
  const ConvConfig config = configure_conv(node_of(find_operator("Conv").schema, attributes));
  if (kernel.empty() || kernel.size() > kMaxSpatialAxes)
    fail(config.op(), "a kernel has 1, 2 or 3 axes, not ", kernel.size());
  Tensor weights{DType::kFloat32, nullptr, Dims::ones(2 + static_cast<int>(kernel.size()))};
  std::copy(kernel.begin(), kernel.end(), weights.shape.data() + 2);
  const ConvWeights sizes = check_weights(config, weights);
  const auto scheme = cpu::conv::choose_scheme({config, sizes});
  if (!scheme) return std::nullopt;
  const std::int64_t terms = ceil_div(sizes.taps(), scheme->taps());
  return {{scheme->down.outputs, scheme->along.outputs * scheme->phases,
           terms * scheme->down.positions * scheme->along.positions * scheme->phases}};
}

}  // namespace

void define_conv(py::module_& module) {
  module.def("needs_direct_sums", needs_direct_sums);
  module.def("winograd_tile", winograd_tile);
}

}  // namespace ortnorm::bindings
