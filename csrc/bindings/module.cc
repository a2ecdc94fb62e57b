// ortnorm._core: the kernels on NumPy arrays.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <string>
#include <vector>

#include "bindings/arrays.h"
#include "bindings/call.h"
#include "bindings/cuda_module.h"
#include "cpu/norm/run.h"
#include "cpu/runtime/threads.h"

namespace py = pybind11;

namespace ortnorm::bindings {
namespace {

// Runs an op of our domain. `inputs` has an array or None for each slot. The result has an array for each of the
// `wanted` output slots, of which the first must be 0; it is written to `out` if that is not None.
std::vector<py::array> run(const std::string& op, const std::vector<py::object>& inputs, const Attributes& attributes,
                           const std::vector<std::size_t>& wanted, const py::object& out, int threads) {
  const Schema& schema = own_schema(op);
  Arrays arrays(schema.name);
  NormPlan plan;
  const Outputs outputs = plan_call(schema, inputs, attributes, wanted, out, arrays, plan);
  const cpu::Isa& isa = cpu::select_isa();
  {
    const py::gil_scoped_release unlocked;
    cpu::Threads workers(threads > 0 ? threads : cpu::default_thread_count());
    if (schema.kind == Kind::kPow) {
      cpu::run_pow(plan.in.x, plan.in.exponent, plan.shape, outputs[Out::kY], isa, workers.pool());
    } else {
      cpu::run_norm(plan, outputs, isa, workers.pool());
    }
  }
  return arrays.results();
}

py::dict op_table() {
  py::dict table;
  for (const Schema& schema : schemas()) {
    if (schema.dialect != Dialect::kOwn) continue;
    py::list inputs;
    py::list outputs;
    py::dict attributes;
    for (const auto& slot : schema.inputs) inputs.append(slot.name);
    for (const auto& slot : schema.outputs) outputs.append(slot.name);
    for (const Attribute& attribute : schema.attributes) attributes[attribute.name] = attribute.fallback;
    table[schema.name] = py::make_tuple(py::tuple(inputs), py::tuple(outputs), attributes, schema.variadic());
  }
  return table;
}

std::vector<std::string> isa_names() {
  std::vector<std::string> names;
  for (const cpu::Isa* isa : cpu::available_isas()) names.emplace_back(isa->name);
  return names;
}

}  // namespace
}  // namespace ortnorm::bindings

PYBIND11_MODULE(_core, module) {
  using namespace ortnorm;
  py::register_local_exception_translator(bindings::translate);
  module.def("run", bindings::run);
  module.def("op_table", bindings::op_table);
  module.def("activations",
             [] { return std::vector<std::string>(std::begin(kActivationNames), std::end(kActivationNames)); });
  module.def("isa", [] { return cpu::select_isa().name; });
  module.def("available_isas", bindings::isa_names);
#ifdef ORTNORM_WITH_CUDA
  bindings::define_cuda(module);
#else
  module.def("cuda_built", [] { return false; });
  module.def("cuda_device_count", [] { return 0; });
#endif
}
