#include "ort/api.h"

#include <cstring>
#include <string>

namespace ortnorm::ort {
namespace {

const OrtApi* adopted_table = nullptr;
Api adopted;

}  // namespace

Api read_api(const OrtApi* table, std::uint32_t version) {
  Api slots{};
  const auto* bytes = reinterpret_cast<const char*>(table);
#define ORTNORM_READ_SLOT(index, name, ...) \
  std::memcpy(static_cast<void*>(&slots.name), bytes + (index) * sizeof(void (*)()), sizeof(slots.name));
  ORTNORM_API_SLOTS(ORTNORM_READ_SLOT)
  if (version >= kLaterApiVersion) {
    ORTNORM_LATER_API_SLOTS(ORTNORM_READ_SLOT)
  }
#undef ORTNORM_READ_SLOT
  return slots;
}

void adopt_api(const OrtApi* table, std::uint32_t version) {
  if (adopted_table == nullptr) {
    adopted = read_api(table, version);
    adopted_table = table;
  } else if (adopted_table != table) {
    fail("ortnorm", "a second onnxruntime in this process asks for the library, but each must load its own copy");
  }
}

const Api& api() { return adopted; }

void check(Status status) {
  if (status == nullptr) return;
  const std::unique_ptr<OrtStatus, void (*)(OrtStatus*)> owned(status, api().ReleaseStatus);
  throw std::runtime_error(api().GetErrorMessage(status));
}

bool succeeded(Status status) {
  if (status != nullptr) api().ReleaseStatus(status);
  return status == nullptr;
}

}  // namespace ortnorm::ort
