#include "core/attribute.h"

#include <cmath>
#include <sstream>

#include "core/types.h"

namespace ortnorm {
namespace {

AttributeValue any_integer(const Given& given) { return given.integer(); }

AttributeValue positive_integer(const Given& given) {
  if (given.integer() < 1) given.refuse("it must be positive");
  return given.value;
}

AttributeValue non_negative_integer(const Given& given) {
  if (given.integer() < 0) given.refuse("it must not be negative");
  return given.value;
}

AttributeValue flag(const Given& given) {
  if (given.integer() != 0 && given.integer() != 1) given.refuse("it must be 0 or 1");
  return given.value;
}

AttributeValue float_type(const Given& given) {
  for (const DType type : kFloatTypes) {
    if (given.integer() == static_cast<std::int64_t>(type)) return given.value;
  }
  given.refuse("it must be a float type: 1, 10, 11 or 16");
}

AttributeValue any_real(const Given& given) { return given.real(); }

AttributeValue non_negative_real(const Given& given) {
  if (given.real() < 0) given.refuse("it must not be negative");
  return given.real();
}

}  // namespace

const Rule kAnyInteger{AttributeType::kInt, any_integer};
const Rule kPositiveInteger{AttributeType::kInt, positive_integer};
const Rule kNonNegativeInteger{AttributeType::kInt, non_negative_integer};
const Rule kFlag{AttributeType::kInt, flag};
const Rule kFloatType{AttributeType::kInt, float_type};
const Rule kAnyReal{AttributeType::kFloat, any_real};
const Rule kNonNegativeReal{AttributeType::kFloat, non_negative_real};

std::string describe(const AttributeValue& value) {
  std::ostringstream out;
  if (const auto* text = std::get_if<std::string>(&value)) out << '\'' << *text << '\'';
  if (const auto* real = std::get_if<double>(&value)) out << *real;
  if (const auto* integer = std::get_if<std::int64_t>(&value)) out << *integer;
  if (const auto* list = std::get_if<Integers>(&value)) {
    if (list->empty()) return "empty or of another type";
    for (std::size_t index = 0; index < list->size(); ++index) out << (index == 0 ? '[' : ',') << (*list)[index];
    out << ']';
  }
  return out.str();
}

std::int64_t Given::integer() const {
  if (!std::holds_alternative<std::int64_t>(value)) refuse<InvalidType>("it must be an integer");
  return std::get<std::int64_t>(value);
}

double Given::real() const {
  if (std::holds_alternative<std::int64_t>(value)) return static_cast<double>(integer());
  if (!std::holds_alternative<double>(value)) refuse<InvalidType>("it must be a number");
  if (!std::isfinite(std::get<double>(value))) refuse("it must be finite");
  return std::get<double>(value);
}

const std::string& Given::text() const {
  if (!std::holds_alternative<std::string>(value)) refuse<InvalidType>("it must be a string");
  return std::get<std::string>(value);
}

const Integers& Given::integers() const {
  const auto* list = std::get_if<Integers>(&value);
  if (list == nullptr || list->empty()) refuse<InvalidType>("it must be a list of one or more integers");
  return *list;
}

std::optional<AttributeValue> Attribute::read(const char* op, const AttributeSource& source) const {
  if (const std::optional<AttributeValue> value = source(name)) return rule.canonical({op, name, *value});
  if (required) fail(op, name, " is missing, but it is required");
  return fallback;
}

}  // namespace ortnorm
