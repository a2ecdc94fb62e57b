// The library's entry point.
#include <array>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <string>

#include "core/system.h"
#include "cpu/runtime/dispatch.h"
#include "ort/api.h"
#include "ort/op.h"

namespace ortnorm::ort {
namespace {

// All the standard and contrib ops, for a host that moves a model's nodes there and says so with kMovesNodes.
constexpr const char* kStandardDomain = "ai.ortnorm.standard";
constexpr const char* kMovesNodes = "ortnorm.moves_standard_nodes";

bool belongs(const Schema& schema, const std::string& domain) {
  if (schema.dialect == Dialect::kOwn) return domain == kDomain;
  return domain == kStandardDomain || (schema.may_replace && domain == schema.domain());
}

// Sessions point into this for as long as they live, which may be past static destruction. So it is never freed, and
// the library is never unloaded.
struct Domains {
  std::mutex mutex;
  std::deque<Op> ops;
  std::map<std::string, OrtCustomOpDomain*> domains;

  OrtCustomOpDomain* domain(const std::string& name, int runtime_minor) {
    OrtCustomOpDomain*& known = domains[name];
    if (known != nullptr) return known;
    const std::size_t first = ops.size();
    for (const Operator& entry : operators()) {
      if (!belongs(entry.schema, name)) continue;
      append_ops(ops, entry, kCpuProvider, runtime_minor);
#ifdef ORTNORM_WITH_CUDA
      if (name == kDomain) append_ops(ops, entry, kCudaProvider, runtime_minor);
#endif
    }
    OrtCustomOpDomain* made = nullptr;
    check(api().CreateCustomOpDomain(name.c_str(), &made));
    for (std::size_t index = first; index < ops.size(); ++index) check(api().CustomOpDomain_Add(made, &ops[index]));
    return known = made;
  }
};

bool has_entry(const OrtSessionOptions* options, const std::string& key) {
  int found = 0;
  check(api().HasSessionConfigEntry(options, key.c_str(), &found));
  return found != 0;
}

bool wants_standard_ops(const OrtSessionOptions* options) {
  constexpr const char* kKey = "ortnorm.standard_ops";
  if (!has_entry(options, kKey)) return false;
  std::array<char, 4096> value{};
  std::size_t size = value.size();
  check(api().GetSessionConfigEntry(options, kKey, value.data(), &size));
  const std::string text = value.data();
  if (text != "0" && text != "1") fail("ortnorm", kKey, " is '", text, "', but it must be 0 or 1");
  return text == "1";
}

// onnxruntime 1.N has the API versions up to N.
std::uint32_t api_version(int runtime_minor) {
  return runtime_minor >= int{kLaterApiVersion} ? kLaterApiVersion : kApiVersion;
}

void register_ops(OrtSessionOptions* options, const OrtApi* table, int runtime_minor) {
  static auto& all = *new Domains;
  const std::lock_guard<std::mutex> lock(all.mutex);
  stay_loaded();
  adopt_api(table, api_version(runtime_minor));
  cpu::select_isa();
  // A domain added twice fails every session made from the options, so the options remember what they have.
  // A copy that kept those entries but lost the domains is told apart by one more entry "ortnorm.copy.N".
  int copies = 0;
  while (has_entry(options, "ortnorm.copy." + std::to_string(copies))) ++copies;
  const auto add = [&](const std::string& domain) {
    const std::string key = "ortnorm.registered." + std::to_string(copies) + "." + domain;
    if (has_entry(options, key)) return;
    check(api().AddCustomOpDomain(options, all.domain(domain, runtime_minor)));
    check(api().AddSessionConfigEntry(options, key.c_str(), "1"));
  };
  add(kDomain);
  if (wants_standard_ops(options)) add(has_entry(options, kMovesNodes) ? kStandardDomain : "");
}

// The 24 of "1.24.1"; a later major version counts as larger than any.
int minor_version(const char* version) {
  return std::strncmp(version, "1.", 2) == 0 ? static_cast<int>(std::strtol(version + 2, nullptr, 10)) : 1000;
}

Status enter(OrtSessionOptions* options, const ApiBase* base) noexcept {
  const int minor = minor_version(base->GetVersionString());
  if (const OrtApi* table = minor >= 20 ? base->GetApi(api_version(minor)) : nullptr) {
    return guarded(read_api(table, kApiVersion), [&] { register_ops(options, table, minor); });
  }
  // Every version of the table starts with CreateStatus.
  Api oldest{};
  std::memcpy(static_cast<void*>(&oldest.CreateStatus), base->GetApi(1), sizeof(oldest.CreateStatus));
  return guarded(oldest, [&] {
    fail("ortnorm", "onnxruntime is version ", base->GetVersionString(), ", but it must be 1.20 or newer");
  });
}

}  // namespace
}  // namespace ortnorm::ort

#ifdef _WIN32
#define ORTNORM_EXPORT __declspec(dllexport)
#else
#define ORTNORM_EXPORT __attribute__((visibility("default")))
#endif

// The name that every host of onnxruntime looks for. With the session config entry "ortnorm.standard_ops" set to "1"
// it also takes over the standard ops that it safely can.
extern "C" ORTNORM_EXPORT OrtStatus* RegisterCustomOps(OrtSessionOptions* options, const ortnorm::ort::ApiBase* base) {
  return ortnorm::ort::enter(options, base);
}
