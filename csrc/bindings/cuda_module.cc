#include "bindings/cuda_module.h"

#include <pybind11/stl.h>

#include "bindings/call.h"
#include "bindings/cuda_arrays.h"
#include "cuda/runtime/device.h"

namespace py = pybind11;

namespace ortnorm::bindings {
namespace {

// As run(), on the arrays of `library`. The kernels are queued on `stream`, a cudaStream_t of `device`.
std::vector<py::object> run_cuda(const std::string& op, const std::vector<py::object>& inputs,
                                 const Attributes& attributes, const std::vector<std::size_t>& wanted,
                                 const py::object& out, const py::object& library, int device, std::uintptr_t stream) {
  const Schema& schema = own_schema(op);
  CudaArrays arrays(schema.name, library, device);
  NormPlan plan;
  const Outputs outputs = plan_call(schema, inputs, attributes, wanted, out, arrays, plan);
  const auto allocate = [&](std::int64_t bytes) {
    const py::gil_scoped_acquire locked;
    return arrays.scratch(bytes);
  };
  const cuda::Context context{reinterpret_cast<void*>(stream), allocate};  // NOLINT(performance-no-int-to-ptr)
  {
    // A launch waits when the stream's queue is full.
    const py::gil_scoped_release unlocked;
    const cuda::DeviceScope scope(device);
    if (schema.kind == Kind::kPow) {
      cuda::run_pow(plan.in.x, plan.in.exponent, plan.shape, outputs[Out::kY], context);
    } else {
      cuda::run_norm(plan, outputs, context);
    }
  }
  return arrays.results();
}

}  // namespace

void define_cuda(py::module_& module) {
  module.def("run_cuda", run_cuda);
  module.def("cuda_built", [] { return true; });
  module.def("cuda_device_count", cuda::device_count);
}

}  // namespace ortnorm::bindings
