// Attributes, and the rules that turn what a node gives into a canonical value.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "core/error.h"

namespace ortnorm {

using Integers = std::vector<std::int64_t>;

// A value of any other type arrives as an empty list, which no rule accepts.
using AttributeValue = std::variant<std::int64_t, double, std::string, Integers>;

// The attribute of that name, if the node has it.
using AttributeSource = std::function<std::optional<AttributeValue>(const char* name)>;

std::string describe(const AttributeValue& value);

// One attribute's value, as a node gives it.
struct Given {
  const char* op;
  const char* name;
  const AttributeValue& value;

  template <class Error = InvalidArgument, class... Rule>
  [[noreturn]] void refuse(const Rule&... rule) const {
    fail<Error>(op, name, " is ", describe(value), ", but ", rule...);
  }

  std::int64_t integer() const;
  double real() const;  // finite; an integer will do
  const std::string& text() const;
  const Integers& integers() const;
};

// Numbered as the alternatives of AttributeValue.
enum class AttributeType : std::uint8_t { kInt, kFloat, kString, kInts };

struct Rule {
  AttributeType type;  // of the canonical value
  AttributeValue (*canonical)(const Given& given);
};

extern const Rule kAnyInteger;
extern const Rule kPositiveInteger;
extern const Rule kNonNegativeInteger;
extern const Rule kFlag;  // 0 or 1
extern const Rule kFloatType;
extern const Rule kAnyReal;
extern const Rule kNonNegativeReal;

struct Attribute {
  const char* name;
  Rule rule;
  std::optional<AttributeValue> fallback{};
  bool required = false;

  // The canonical value, or else the fallback.
  std::optional<AttributeValue> read(const char* op, const AttributeSource& source) const;
};

}  // namespace ortnorm
