// ortnorm._core: the kernels on NumPy arrays.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <string>
#include <vector>

#include "bindings/arrays.h"
#include "bindings/call.h"
#include "bindings/conv.h"
#include "bindings/cuda_module.h"
#include "bindings/schemas.h"
#include "bindings/task_times.h"
#include "cpu/runtime/dispatch.h"
#include "cpu/runtime/threads.h"

namespace py = pybind11;

namespace ortnorm::bindings {
namespace {

// Runs an op of our domain. `inputs` has an array or None for each slot. The result has an array for each of the
// `wanted` output slots, of which the first must be 0; it is written to `out` if that is not None.
std::vector<py::array> run(const std::string& op, const std::vector<py::object>& inputs, const Attributes& attributes,
                           const std::vector<std::size_t>& wanted, const py::object& out, int threads) {
  const Operator& entry = find_operator(op);
  Arrays arrays(entry.schema.name, entry.in_place);
  {
    PythonCall call(entry.schema, inputs, wanted, out, arrays);
    cpu::Threads workers(threads > 0 ? threads : cpu::default_thread_count());
    entry.cpu.run_once(node_of(entry.schema, attributes), call, {cpu::select_isa(), workers.pool()});
  }
  return arrays.results();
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
  bindings::define_schemas(module);
  bindings::define_conv(module);
  bindings::define_task_times(module);
  module.def("isa", [] { return cpu::select_isa().name; });
  module.def("available_isas", bindings::isa_names);
#ifdef ORTNORM_WITH_CUDA
  bindings::define_cuda(module);
#else
  module.def("cuda_built", [] { return false; });
  module.def("cuda_device_count", [] { return 0; });
#endif
}
