// The attribute `precision`. "fast" is a permission to multiply in int16, so a kernel may always ignore it.
#pragma once

#include "core/call.h"
#include "core/choice.h"

namespace ortnorm {

inline constexpr const char* kPrecisions[] = {"full", "fast"};

inline Attribute precision_attribute() { return Choice<kPrecisions>::attribute("precision"); }

inline bool may_round(const Node& node) {
  return precision_attribute().read(node.schema.name, node.attributes) == AttributeValue{std::string("fast")};
}

}  // namespace ortnorm
