// The structs in a DLPack capsule named "dltensor", which is what __dlpack__ gives when asked for no version.
#pragma once

#include <cstdint>

namespace ortnorm::bindings::dlpack {

inline constexpr const char* kCapsuleName = "dltensor";

inline constexpr std::int32_t kCuda = 2;
inline constexpr std::int32_t kCudaManaged = 13;

enum class Code : std::uint8_t { kInt = 0, kUInt = 1, kFloat = 2, kBFloat = 4 };

// The first member of the managed tensor. We only borrow it, so the capsule's own destructor runs the deleter.
struct Tensor {
  void* data;
  std::int32_t device_type;
  std::int32_t device;
  std::int32_t rank;
  Code code;
  std::uint8_t bits;
  std::uint16_t lanes;
  std::int64_t* shape;
  std::int64_t* strides;  // in elements; null for a dense row-major tensor
  std::uint64_t byte_offset;
};

}  // namespace ortnorm::bindings::dlpack
