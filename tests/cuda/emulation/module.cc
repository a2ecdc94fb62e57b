// The CUDA half of ortnorm._core on the emulated device, and that device's controls.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "bindings/call.h"
#include "bindings/cuda_module.h"
#include "device.h"

namespace py = pybind11;
using emulation::Device;
using emulation::Launch;

PYBIND11_MODULE(_emulated, module) {
  py::register_local_exception_translator(ortnorm::bindings::translate);
  ortnorm::bindings::define_cuda(module);
  py::class_<Launch>(module, "Launch")
      .def_readonly("blocks", &Launch::blocks)
      .def_readonly("threads", &Launch::threads)
      .def_readonly("shared_bytes", &Launch::shared_bytes)
      .def_readonly("stream", &Launch::stream)
      .def_readonly("overlaps", &Launch::overlaps)
      .def_readonly("device", &Launch::device);
  py::class_<Device>(module, "Device")
      .def_readwrite("shared_limit", &Device::shared_limit)
      .def_readwrite("capability", &Device::capability)
      .def_readwrite("backwards", &Device::backwards)
      .def_readwrite("edge_blocks", &Device::edge_blocks)
      .def_readwrite("broken", &Device::broken)
      .def_readonly("current", &Device::current)
      .def_property_readonly("launches", [](const Device& device) { return device.launches; });
  module.def("reset", [] { return &(emulation::device = {}); }, py::return_value_policy::reference);
}
