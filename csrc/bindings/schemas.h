// The schemas and the validation of attributes, for Python.
#pragma once

#include <pybind11/pybind11.h>

namespace ortnorm::bindings {

void define_schemas(pybind11::module_& module);

}  // namespace ortnorm::bindings
