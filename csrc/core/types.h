// Element types, and scalar conversions of the 16-bit floats that host and device code share.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>

#ifdef __CUDACC__
#define ORTNORM_HOST_DEVICE __host__ __device__
#else
#define ORTNORM_HOST_DEVICE
#endif

namespace ortnorm {

// Numbered as in ONNX's TensorProto. Other ONNX types pass through with their own number, to be refused by name.
enum class DType : std::uint8_t {
  kUndefined = 0,
  kFloat32 = 1,
  kUInt8 = 2,
  kInt8 = 3,
  kUInt16 = 4,
  kInt16 = 5,
  kInt32 = 6,
  kInt64 = 7,
  kBool = 9,
  kFloat16 = 10,
  kFloat64 = 11,
  kUInt32 = 12,
  kUInt64 = 13,
  kBFloat16 = 16,
};

inline constexpr DType kFloatTypes[] = {DType::kFloat32, DType::kFloat16, DType::kBFloat16, DType::kFloat64};

bool is_float(DType type);
bool is_integer(DType type);
std::int64_t size_of(DType type);
std::string name_of(DType type);

struct Half {
  std::uint16_t bits;
};

struct BFloat16 {
  std::uint16_t bits;
};

template <class To, class From>
ORTNORM_HOST_DEVICE inline To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  std::memcpy(&to, &from, sizeof(To));
  return to;
}

// The exact value in the next arithmetic type.
ORTNORM_HOST_DEVICE inline float widen(BFloat16 x) { return bit_cast<float>(std::uint32_t{x.bits} << 16); }

ORTNORM_HOST_DEVICE inline float widen(Half x) {
  const std::uint32_t sign = (x.bits & 0x8000U) << 16;
  const std::uint32_t rest = x.bits & 0x7fffU;
  if (rest >= 0x7c00U) return bit_cast<float>(sign | 0x7f800000U | (rest << 13));
  if (rest >= 0x0400U) return bit_cast<float>(sign | ((rest << 13) + (112U << 23)));
  return bit_cast<float>(sign | bit_cast<std::uint32_t>(static_cast<float>(rest) * 0x1p-24F));
}

template <class T>
ORTNORM_HOST_DEVICE inline T widen(T x) {
  return x;
}

// Rounds to odd, so that a second rounding to 16 bits gives what one direct rounding would.
ORTNORM_HOST_DEVICE inline std::uint32_t sticky_float_bits(double x) {
  const auto nearest = static_cast<float>(x);
  const auto bits = bit_cast<std::uint32_t>(nearest);
  const bool overshot = x > 0 ? nearest > x : nearest < x;
  return nearest == x ? bits : (bits - (overshot ? 1U : 0U)) | 1U;
}

// The nearest T, ties to even.
template <class T>
ORTNORM_HOST_DEVICE inline T narrow(double x) {
  return static_cast<T>(x);
}

template <>
ORTNORM_HOST_DEVICE inline BFloat16 narrow<BFloat16>(double x) {
  const std::uint32_t bits = sticky_float_bits(x);
  if ((bits & 0x7fffffffU) > 0x7f800000U) return {0x7fc0};
  return {static_cast<std::uint16_t>((bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16)};
}

template <>
ORTNORM_HOST_DEVICE inline Half narrow<Half>(double x) {
  const std::uint32_t bits = sticky_float_bits(x);
  const std::uint32_t rest = bits & 0x7fffffffU;
  std::uint32_t half = 0;
  if (rest >= (143U << 23)) {
    half = rest > 0x7f800000U ? 0x7e00U : 0x7c00U;
  } else if (rest >= (113U << 23)) {
    half = (rest - (112U << 23) + 0xfffU + ((rest >> 13) & 1U)) >> 13;
  } else {
    // Floats near 0.5 are spaced as subnormal halves are, so the addition does the rounding.
    half = bit_cast<std::uint32_t>(bit_cast<float>(rest) + 0.5F) - (126U << 23);
  }
  return {static_cast<std::uint16_t>(half | ((bits >> 16) & 0x8000U))};
}

// Calls f with a value of the C++ type of a float DType.
template <class F>
decltype(auto) visit_float(DType type, F&& f) {
  switch (type) {
    case DType::kFloat16:
      return f(Half{});
    case DType::kBFloat16:
      return f(BFloat16{});
    case DType::kFloat64:
      return f(double{});
    default:
      return f(float{});
  }
}

// The same for a float or integer DType.
template <class F>
decltype(auto) visit_number(DType type, F&& f) {
  switch (type) {
    case DType::kUInt8:
      return f(std::uint8_t{});
    case DType::kInt8:
      return f(std::int8_t{});
    case DType::kUInt16:
      return f(std::uint16_t{});
    case DType::kInt16:
      return f(std::int16_t{});
    case DType::kUInt32:
      return f(std::uint32_t{});
    case DType::kInt32:
      return f(std::int32_t{});
    case DType::kUInt64:
      return f(std::uint64_t{});
    case DType::kInt64:
      return f(std::int64_t{});
    default:
      return visit_float(type, f);
  }
}

}  // namespace ortnorm
