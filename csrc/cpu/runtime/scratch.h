// Working memory that stays on the stack while it is small.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <type_traits>

namespace ortnorm::cpu {

// Uninitialized, and aligned to a cache line.
template <class T, std::int64_t InlineBytes = 4096>
class Scratch {
  static_assert(std::is_trivial_v<T>);

 public:
  Scratch() {}  // NOLINT(modernize-use-equals-default): "= default" would let "{}" clear the whole buffer
  explicit Scratch(std::int64_t count) { reserve(count); }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() = default;

  // Forgets the contents.
  T* reserve(std::int64_t count) {
    if (count > capacity_) {
      heap_.reset(static_cast<T*>(::operator new(count * sizeof(T), kAlignment)));
      capacity_ = count;
    }
    return data();
  }

  T* data() { return heap_ ? heap_.get() : inline_; }
  const T* data() const { return heap_ ? heap_.get() : inline_; }
  T& operator[](std::int64_t index) { return data()[index]; }

 private:
  static constexpr std::align_val_t kAlignment{64};
  struct Free {
    void operator()(T* p) const { ::operator delete(static_cast<void*>(p), kAlignment); }
  };

  std::int64_t capacity_ = InlineBytes / sizeof(T);
  std::unique_ptr<T, Free> heap_;
  alignas(64) T inline_[InlineBytes / sizeof(T)];
};

}  // namespace ortnorm::cpu
