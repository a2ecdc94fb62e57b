#include "core/system.h"

#include <cstdlib>

#ifdef _WIN32
#include <windows.h>
#endif

namespace ortnorm {

std::string environment_variable(const char* name) {
#ifdef _WIN32
  // getenv would read the copy of this library's C runtime, which need not be the one that the host writes to.
  const DWORD size = GetEnvironmentVariableA(name, nullptr, 0);
  std::string value(size, '\0');
  value.resize(GetEnvironmentVariableA(name, value.data(), size));
  return value;
#else
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
#endif
}

void stay_loaded() {
#ifdef _WIN32
  static const wchar_t inside = 0;
  HMODULE module = nullptr;
  GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN, &inside, &module);
#endif
}

}  // namespace ortnorm
