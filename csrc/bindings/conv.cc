#include "bindings/conv.h"

#include <pybind11/stl.h>

#include <optional>

#include "bindings/arrays.h"
#include "bindings/call.h"
#include "core/error.h"
#include "cpu/conv/algorithm.h"
#include "cpu/conv/winograd/filters.h"
#include "cpu/conv/winograd/scheme.h"
#include "cpu/gemm/rounded.h"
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
  return cpu::conv::FilterSurvey(tensor, cpu::select_isa(), {}).needs_direct_sums;
}

py::list conv_estimates(const Integers& x, const Integers& w, const Attributes& attributes, std::int64_t lanes,
                        bool is_hand_made, bool is_scaled, bool is_mapped, bool is_rectified) {
  const ConvConfig config = configure_conv(node_of(find_operator("Conv").schema, attributes));
  const auto rank = static_cast<int>(w.size());
  Tensor tensor{DType::kFloat32, nullptr, Dims::of_rank(config.op(), "W", w.size())};
  std::copy(w.begin(), w.end(), tensor.shape.data());
  check_size(config.op(), tensor.shape);
  const ConvWeights weights = check_weights(config, tensor);
  if (x.size() != w.size() || *std::min_element(x.begin(), x.end()) < 1 || lanes < 2) {
    fail(config.op(), "an estimate needs an X of W's rank that is not empty, and several lanes");
  }
  std::array<ConvAxis, kMaxSpatialAxes> axes;
  for (int axis = 2; axis < rank; ++axis) {
    const int index = kMaxSpatialAxes - rank + axis;
    axes[index] = {config.windows[index], x[axis], weights.kernel[index]};
    axes[index].output = output_size(config, axes[index], axis);
  }
  const cpu::conv::Geometry geometry(config, weights, x[0], axes);
  const auto scheme = is_hand_made ? std::nullopt : cpu::conv::choose_scheme(geometry);
  const bool may_round = config.may_round && !is_hand_made && cpu::conv::suits_rounding(geometry);
  // Nearly all with AVX-512 have VNNI.
  const double peak = lanes == cpu::kMaxLanes ? cpu::gemm::kVnniPeak : cpu::gemm::kAvx2Peak;
  using cpu::conv::Input;
  const Input::Steps steps = is_mapped ? Input::kMapped : is_scaled ? Input::kScaled : Input::kPlain;
  cpu::conv::Problem problem{geometry, scheme, lanes, may_round, peak, {steps, false}};
  // A node knows only of its own Relu. The zeros of another's help if it takes the pointwise algorithm anyway.
  problem.input.is_rectified =
      is_rectified && (is_mapped || estimates(problem).front().algorithm == &cpu::conv::kPointwise);
  py::list all;
  for (const auto& each : estimates(problem))
    all.append(py::make_tuple(each.algorithm->name, each.nanoseconds, each.counts));
  return all;
}

}  // namespace

void define_conv(py::module_& module) {
  module.def("needs_direct_sums", needs_direct_sums);
  module.def("conv_estimates", conv_estimates);
}

}  // namespace ortnorm::bindings
