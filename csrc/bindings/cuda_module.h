// The CUDA half of ortnorm._core.
#pragma once

#include <pybind11/pybind11.h>

namespace ortnorm::bindings {

void define_cuda(pybind11::module_& module);

}  // namespace ortnorm::bindings
