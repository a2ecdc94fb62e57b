// An operator's slots and attributes.
#pragma once

#include <cstdint>
#include <type_traits>
#include <vector>

#include "core/attribute.h"
#include "core/types.h"

namespace ortnorm {

inline constexpr const char* kDomain = "ai.ortnorm";

// Whose conventions an op follows where they differ from ours.
enum class Dialect : std::uint8_t { kOwn, kOnnx, kContrib };

// A value of an enum that is a family's own business. Hosts only pass it on.
class Code {
 public:
  Code() = default;
  template <class Enum, class = std::enable_if_t<std::is_enum_v<Enum>>>
  constexpr Code(Enum value) : value_(static_cast<std::uint8_t>(value)) {}

  template <class Enum>
  constexpr Enum as() const {
    return static_cast<Enum>(value_);
  }
  constexpr bool operator==(Code other) const { return value_ == other.value_; }
  constexpr bool operator!=(Code other) const { return value_ != other.value_; }

 private:
  std::uint8_t value_ = 0;
};

// Only the last slot can be variadic. It takes one or more tensors.
enum class Presence : std::uint8_t { kRequired, kOptional, kVariadic };

// Slots of one variable have one element type. kAny is left for the plan to check, and kStash is the type that the
// attribute stash_type names.
enum class TypeVariable : std::uint8_t { kAny, kData, kSecond, kStash };

// A type for each variable. Undefined stands for any.
struct Types {
  DType data;
  DType second = DType::kUndefined;
  DType stash = DType::kUndefined;

  DType operator[](TypeVariable variable) const {
    const DType types[] = {DType::kUndefined, data, second, stash};
    return types[static_cast<int>(variable)];
  }
};

struct Slot {
  const char* name;
  Code role;  // what it means: the ops of a family put the same roles in different places, under different names
  TypeVariable type;
  Presence presence = Presence::kRequired;

  bool optional() const { return presence == Presence::kOptional; }
};

struct Schema {
  Dialect dialect;
  const char* name;
  Code kind;  // which of its family's ops it is
  std::vector<Slot> inputs;
  std::vector<Slot> outputs;
  std::vector<Attribute> attributes;
  // For an op of another dialect: no optimizer of onnxruntime relies on its schema, so ours can take its place.
  bool may_replace = false;

  const char* domain() const {
    if (dialect == Dialect::kOwn) return kDomain;
    return dialect == Dialect::kOnnx ? "" : "com.microsoft";
  }
  bool variadic() const { return inputs.back().presence == Presence::kVariadic; }
  // The slot of a node's input; those past the last slot are variadic.
  const Slot& input(std::size_t index) const { return inputs[index < inputs.size() ? index : inputs.size() - 1]; }
};

// For putting a schema's lists together.
template <class T>
std::vector<T> operator+(std::vector<T> head, const std::vector<T>& tail) {
  head.insert(head.end(), tail.begin(), tail.end());
  return head;
}

}  // namespace ortnorm
