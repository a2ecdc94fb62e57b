#include "core/types.h"

#include <algorithm>
#include <iterator>

namespace ortnorm {

bool is_float(DType type) {
  return std::find(std::begin(kFloatTypes), std::end(kFloatTypes), type) != std::end(kFloatTypes);
}

bool is_integer(DType type) {
  return (type >= DType::kUInt8 && type <= DType::kInt64) || type == DType::kUInt32 || type == DType::kUInt64;
}

std::int64_t size_of(DType type) {
  return visit_number(type, [](auto value) { return static_cast<std::int64_t>(sizeof(value)); });
}

std::string name_of(DType type) {
  static constexpr const char* kNames[] = {"undefined", "float32", "uint8",     "int8",       "uint16",  "int16",
                                           "int32",     "int64",   "string",    "bool",       "float16", "float64",
                                           "uint32",    "uint64",  "complex64", "complex128", "bfloat16"};
  const auto number = static_cast<std::size_t>(type);
  return number < std::size(kNames) ? kNames[number] : "ONNX type " + std::to_string(number);
}

}  // namespace ortnorm
