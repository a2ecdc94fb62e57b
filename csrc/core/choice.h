// Attributes that name one of a few choices.
#pragma once

#include <algorithm>
#include <iterator>
#include <string>

#include "core/attribute.h"

namespace ortnorm {

// kNames is an array of strings, in the order of an enum's values.
template <const auto& kNames>
struct Choice {
  static std::size_t index(const std::string& name) {
    return std::find(std::begin(kNames), std::end(kNames), name) - std::begin(kNames);
  }

  static AttributeValue canonical(const Given& given) {
    if (index(given.text()) < std::size(kNames)) return given.value;
    std::string all;
    for (std::size_t at = 0; at < std::size(kNames); ++at) {
      if (at > 0) all += at + 1 < std::size(kNames) ? ", " : " or ";
      all += kNames[at];
    }
    given.refuse("it must be ", all);
  }

  // The first name is the default.
  static Attribute attribute(const char* name) {
    return {name, {AttributeType::kString, canonical}, std::string(kNames[0])};
  }

  template <class Enum>
  static Enum value(const AttributeValue& name) {
    return static_cast<Enum>(index(std::get<std::string>(name)));
  }
};

}  // namespace ortnorm
