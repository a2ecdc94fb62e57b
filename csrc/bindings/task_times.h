// Timing a kernel's tasks one by one, for the simulation of many threads.
#pragma once

#include <pybind11/pybind11.h>

namespace ortnorm::bindings {

void define_task_times(pybind11::module_& module);

}  // namespace ortnorm::bindings
