#include "cpu/runtime/shared_floats.h"

#include <cstring>
#include <map>
#include <mutex>

namespace ortnorm::cpu {
namespace {

// Of a few elements. Those that agree in it are compared whole.
std::uint64_t fingerprint(const SharedFloats& floats) {
  constexpr std::int64_t kSamples = 127;
  auto hash = static_cast<std::uint64_t>(floats.count);
  for (std::int64_t at = 0; at < floats.count; at += floats.count / kSamples + 1) {
    std::uint32_t bits = 0;
    std::memcpy(&bits, floats.values.data() + at, sizeof(bits));
    hash = (hash ^ bits) * 0x100000001B3;
  }
  return hash;
}

struct Registry {
  std::mutex mutex;
  std::multimap<std::uint64_t, std::weak_ptr<const SharedFloats>> entries;
  std::size_t swept_at = 0;  // the size after expired entries were last dropped
};

}  // namespace

std::shared_ptr<const SharedFloats> share(std::shared_ptr<const SharedFloats> made) {
  static auto* const kRegistry = new Registry;  // Never destroyed: a session may outlive static destruction.
  auto& [mutex, entries, swept_at] = *kRegistry;
  const std::uint64_t key = fingerprint(*made);
  const std::lock_guard<std::mutex> lock(mutex);
  for (auto [entry, end] = entries.equal_range(key); entry != end; ++entry) {
    std::shared_ptr<const SharedFloats> known = entry->second.lock();
    const std::size_t bytes = made->count * sizeof(float);
    if (known && known->count == made->count && std::memcmp(known->values.data(), made->values.data(), bytes) == 0) {
      return known;
    }
  }
  if (entries.size() > 2 * swept_at) {
    for (auto entry = entries.begin(); entry != entries.end();)
      entry = entry->second.expired() ? entries.erase(entry) : ++entry;
    swept_at = entries.size();
  }
  entries.emplace(key, made);
  return made;
}

}  // namespace ortnorm::cpu
