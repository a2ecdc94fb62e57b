// What the rewriter's cost model asks about the convolution kernel, so that it never restates the kernel's rules.
#pragma once

#include <pybind11/pybind11.h>

namespace ortnorm::bindings {

void define_conv(pybind11::module_& module);

}  // namespace ortnorm::bindings
