#include "bindings/cuda_module.h"

#include <pybind11/stl.h>

#include "bindings/call.h"
#include "bindings/cuda_arrays.h"
#include "cuda/runtime/device.h"

namespace py = pybind11;

namespace ortnorm::bindings {
namespace {

// The interpreter is unlocked here too, because a launch waits when the stream's queue is full.
class CudaCall final : public PythonCall<CudaArrays> {
 public:
  template <class... Arguments>
  explicit CudaCall(int device, Arguments&... arguments) : PythonCall(arguments...), device_(device) {}

  void start() override {
    PythonCall::start();
    scope_.emplace(device_);
  }

 private:
  int device_;
  std::optional<cuda::DeviceScope> scope_;
};

// As run(), on the arrays of `library`. The kernels are queued on `stream`, a cudaStream_t of `device`.
std::vector<py::object> run_cuda(const std::string& op, const std::vector<py::object>& inputs,
                                 const Attributes& attributes, const std::vector<std::size_t>& wanted,
                                 const py::object& out, const py::object& library, int device, std::uintptr_t stream) {
  const Operator& entry = find_operator(op);
  if (!entry.cuda) fail(entry.schema.name, "the arrays are on a CUDA device, but it runs on the CPU alone");
  CudaArrays arrays(entry.schema.name, entry.in_place, library, device);
  const auto allocate = [&](std::int64_t bytes) {
    const py::gil_scoped_acquire locked;
    return arrays.scratch(bytes);
  };
  const cuda::Context context{reinterpret_cast<void*>(stream), allocate};  // NOLINT(performance-no-int-to-ptr)
  {
    CudaCall call(device, entry.schema, inputs, wanted, out, arrays);
    entry.cuda.run_once(node_of(entry.schema, attributes), call, context);
  }
  return arrays.results();
}

}  // namespace

void define_cuda(py::module_& module) {
  module.def("run_cuda", run_cuda);
  module.def("cuda_built", [] { return true; });
  module.def("cuda_device_count", cuda::device_count);
  module.def("cuda_obstacle", cuda::obstacle);
}

}  // namespace ortnorm::bindings
