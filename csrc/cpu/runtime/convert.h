// Dense conversion between the float types, with one rounding.
#pragma once

#include <cstdint>
#include <type_traits>

#include "cpu/runtime/convert_loops.h"
#include "cpu/runtime/dispatch.h"

namespace ortnorm::cpu {

template <class C>
constexpr DType kTypeOf = std::is_same_v<C, double> ? DType::kFloat64 : DType::kFloat32;

inline const void* advance(const void* p, std::int64_t bytes) { return static_cast<const char*>(p) + bytes; }
inline void* advance(void* p, std::int64_t bytes) { return static_cast<char*>(p) + bytes; }

template <class C>
void read_as(const Isa& isa, const void* from, DType type, C* to, std::int64_t count) {
  if ((type == DType::kFloat64) == std::is_same_v<C, double>) {
    return loops_for<ConvertLoops, C>(isa, type).widen(from, to, count);
  }
  visit_float(type, [&](auto tag) {
    const auto* values = static_cast<const decltype(tag)*>(from);
    for (std::int64_t i = 0; i < count; ++i) to[i] = static_cast<C>(widen(values[i]));
  });
}

template <class C>
void write_as(const Isa& isa, const C* from, void* to, DType type, std::int64_t count) {
  if ((type == DType::kFloat64) == std::is_same_v<C, double>) {
    return loops_for<ConvertLoops, C>(isa, type).narrow(from, to, count);
  }
  visit_float(type, [&](auto tag) {
    auto* values = static_cast<decltype(tag)*>(to);
    for (std::int64_t i = 0; i < count; ++i) values[i] = narrow<decltype(tag)>(from[i]);
  });
}

}  // namespace ortnorm::cpu
