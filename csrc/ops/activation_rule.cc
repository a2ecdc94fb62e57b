#include "ops/activation_rule.h"

#include <algorithm>
#include <cctype>
#include <iterator>
#include <string>
#include <string_view>

namespace ortnorm {
namespace {

std::string plain(std::string_view text) {
  std::string letters;
  for (const unsigned char letter : text) {
    if (letter != '_') letters += static_cast<char>(std::tolower(letter));
  }
  return letters;
}

AttributeValue canonical(const Given& given) {
  if (const auto* text = std::get_if<std::string>(&given.value)) {
    const std::string spelling = plain(*text);
    if (spelling.empty()) return std::string("none");
    if (spelling == "swish") return std::string("silu");
    for (const char* name : kActivationNames) {
      if (spelling == plain(name)) return std::string(name);
    }
  }
  if (given.value == AttributeValue(std::int64_t{0})) return std::string("none");
  if (given.value == AttributeValue(std::int64_t{1})) return std::string("silu");
  std::string others;
  for (const std::string name : kActivationNames) {
    if (name == "none" || name == "silu") continue;
    others += (name == *std::rbegin(kActivationNames) ? " or " : ", ") + name;
  }
  given.refuse("it must be none (0), silu (1)", others);
}

}  // namespace

const Rule kActivationRule{AttributeType::kString, canonical};

Activation activation_named(const AttributeValue& name) {
  const auto* first = std::begin(kActivationNames);
  return static_cast<Activation>(std::find(first, std::end(kActivationNames), std::get<std::string>(name)) - first);
}

}  // namespace ortnorm
