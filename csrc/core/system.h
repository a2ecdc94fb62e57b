// What Windows does another way.
#pragma once

#include <string>

namespace ortnorm {

// Empty if it is not set.
std::string environment_variable(const char* name);

// Keeps this library in memory until the process ends. On other systems the linker sees to that.
void stay_loaded();

}  // namespace ortnorm
