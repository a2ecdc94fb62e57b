// ortnorm._core: the kernels on NumPy arrays.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <map>
#include <string>
#include <vector>

#include "bindings/arrays.h"
#include "core/error.h"
#include "core/pow.h"
#include "cpu/run.h"
#include "cpu/threads.h"

namespace py = pybind11;

namespace ortnorm::bindings {
namespace {

using Attributes = std::map<std::string, AttributeValue>;

// Runs an op of our domain. `inputs` has an array or None for each slot. The result has an array for each of the
// `wanted` output slots, of which the first must be 0; it is written to `out` if that is not None.
std::vector<py::array> run(const std::string& op, const std::vector<py::object>& inputs, const Attributes& attributes,
                           const std::vector<std::size_t>& wanted, const py::object& out, int threads) {
  const Schema& schema = own_schema(op);
  if (schema.kind == Kind::kShape || wanted.empty() || wanted[0] != 0 ||
      (inputs.size() > schema.inputs.size() && !schema.variadic())) {
    fail(schema.name, "these are not inputs and outputs that it can run with");
  }
  NormPlan plan;
  plan.config = parse_config(schema, [&](const char* name) -> std::optional<AttributeValue> {
    const auto found = attributes.find(name);
    if (found == attributes.end()) return std::nullopt;
    return found->second;
  });
  Arrays arrays(schema.name);
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    const Slot<In>& slot = schema.input(index);
    plan.in.slot(slot.role) = arrays.input(slot.name, inputs[index]);
  }

  Outputs outputs;
  const bool is_pow = schema.kind == Kind::kPow;
  if (is_pow) {
    plan.shape = plan_pow(plan.in.x, plan.in.exponent);
    plan.y_type = plan.in.x.type;
  } else {
    plan_norm(plan);
  }
  for (const std::size_t index : wanted) {
    const Out role = schema.outputs.at(index).role;
    outputs[role] = arrays.output(plan.output(role), index == 0 ? out : py::none());
  }

  const cpu::Isa& isa = cpu::select_isa();
  {
    const py::gil_scoped_release unlocked;
    cpu::Threads workers(threads > 0 ? threads : cpu::default_thread_count());
    if (is_pow) {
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

void translate(std::exception_ptr error) {  // NOLINT(performance-unnecessary-value-param): pybind11's signature
  try {
    if (error) std::rethrow_exception(error);
  } catch (const InvalidType& invalid) {
    py::set_error(PyExc_TypeError, invalid.what());
  }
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
  module.def("cuda_built", [] { return false; });
  module.def("cuda_device_count", [] { return 0; });
}
