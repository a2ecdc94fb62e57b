// A value that is made by the first call that needs it, of any that run at once.
#pragma once

#include <mutex>
#include <optional>

namespace ortnorm::cpu {

template <class T>
class Lazy {
 public:
  template <class... Arguments>
  const T& get(const Arguments&... arguments) const {
    const std::scoped_lock lock(mutex_);
    return value_ ? *value_ : value_.emplace(arguments...);
  }

 private:
  mutable std::mutex mutex_;
  mutable std::optional<T> value_;
};

}  // namespace ortnorm::cpu
