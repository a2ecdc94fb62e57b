// Calling onnxruntime: its statuses become exceptions, and ours become its statuses.
#pragma once

#include <exception>
#include <memory>
#include <new>
#include <stdexcept>

#include "core/error.h"
#include "ort/c_api.h"

namespace ortnorm::ort {

Api read_api(const OrtApi* table, std::uint32_t version);

// The slots of the runtime that first registered the plugin. Refuses a second runtime.
void adopt_api(const OrtApi* table, std::uint32_t version);
const Api& api();

// Throws the status's message.
void check(Status status);
// Discards the status.
bool succeeded(Status status);

struct ReleaseInfo {
  void operator()(Info* info) const { api().ReleaseTensorTypeAndShapeInfo(info); }
};
using OwnedInfo = std::unique_ptr<Info, ReleaseInfo>;

// Runs f so that no exception crosses the C boundary.
template <class F>
Status guarded(const Api& runtime, const F& f) noexcept {
  try {
    f();
    return nullptr;
  } catch (const InvalidArgument& error) {
    return runtime.CreateStatus(ErrorCode::kInvalidArgument, error.what());
  } catch (const std::bad_alloc&) {
    return runtime.CreateStatus(ErrorCode::kFail, "ortnorm: out of memory");
  } catch (const std::exception& error) {
    return runtime.CreateStatus(ErrorCode::kFail, error.what());
  } catch (...) {
    return runtime.CreateStatus(ErrorCode::kFail, "ortnorm: unknown error");
  }
}

}  // namespace ortnorm::ort
