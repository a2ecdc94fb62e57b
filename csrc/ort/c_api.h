// The part of onnxruntime's C API that the plugin uses, at API version 18, and one shortcut of version 24.
//
// The API is an append-only table of function pointers, so a slot is known by its index. tests/native/c_api_check.cc
// holds every index, signature, offset and value here against the official header.
#pragma once

#include <cstddef>
#include <cstdint>

// Handles. These have onnxruntime's own names, so that both sets of declarations mean the same types.
struct OrtAllocator;
struct OrtApi;
struct OrtCustomOpDomain;
struct OrtKernelContext;
struct OrtKernelInfo;
struct OrtMemoryInfo;
struct OrtOpAttr;
struct OrtSessionOptions;
struct OrtShapeInferContext;
struct OrtStatus;
struct OrtTensorTypeAndShapeInfo;
struct OrtValue;

namespace ortnorm::ort {

inline constexpr std::uint32_t kApiVersion = 18;
inline constexpr std::uint32_t kLaterApiVersion = 24;

// NOLINTBEGIN(performance-enum-size): C's enums are the size of an int
enum class ErrorCode : int { kFail = 1, kInvalidArgument = 2 };
enum class ElementType : int { kUndefined = 0 };  // the others are numbered as DType
enum class Characteristic : int { kRequired = 0, kOptional = 1, kVariadic = 2 };
enum class AllocatorType : int { kArena = 1 };
enum class MemoryType : int { kDefault = 0 };
enum class AttributeType : int { kInt = 1, kInts = 2, kString = 5 };
// NOLINTEND(performance-enum-size)

using Status = OrtStatus*;
using Info = OrtTensorTypeAndShapeInfo;

struct ApiBase {
  const OrtApi* (*GetApi)(std::uint32_t version);
  const char* (*GetVersionString)();
};

struct CustomOp {
  std::uint32_t version;
  void* (*CreateKernel)(const CustomOp*, const OrtApi*, const OrtKernelInfo*);
  const char* (*GetName)(const CustomOp*);
  const char* (*GetExecutionProviderType)(const CustomOp*);
  ElementType (*GetInputType)(const CustomOp*, std::size_t);
  std::size_t (*GetInputTypeCount)(const CustomOp*);
  ElementType (*GetOutputType)(const CustomOp*, std::size_t);
  std::size_t (*GetOutputTypeCount)(const CustomOp*);
  void (*KernelCompute)(void*, OrtKernelContext*);
  void (*KernelDestroy)(void*);
  Characteristic (*GetInputCharacteristic)(const CustomOp*, std::size_t);
  Characteristic (*GetOutputCharacteristic)(const CustomOp*, std::size_t);
  MemoryType (*GetInputMemoryType)(const CustomOp*, std::size_t);
  int (*GetVariadicInputMinArity)(const CustomOp*);
  int (*GetVariadicInputHomogeneity)(const CustomOp*);
  int (*GetVariadicOutputMinArity)(const CustomOp*);
  int (*GetVariadicOutputHomogeneity)(const CustomOp*);
  Status (*CreateKernelV2)(const CustomOp*, const OrtApi*, const OrtKernelInfo*, void**);
  Status (*KernelComputeV2)(void*, OrtKernelContext*);
  Status (*InferOutputShapeFn)(const CustomOp*, OrtShapeInferContext*);
  int (*GetStartVersion)(const CustomOp*);
  int (*GetEndVersion)(const CustomOp*);
  std::size_t (*GetMayInplace)(int**, int**);
  void (*ReleaseMayInplace)(int*, int*);
  std::size_t (*GetAliasMap)(int**, int**);
  void (*ReleaseAliasMap)(int*, int*);
};

// X(index, name, result, parameters...)
// clang-format off
#define ORTNORM_API_SLOTS(X) \
  X(0, CreateStatus, Status, ErrorCode, const char*) \
  X(2, GetErrorMessage, const char*, const OrtStatus*) \
  X(26, CreateCustomOpDomain, Status, const char*, OrtCustomOpDomain**) \
  X(27, CustomOpDomain_Add, Status, OrtCustomOpDomain*, const CustomOp*) \
  X(28, AddCustomOpDomain, Status, OrtSessionOptions*, OrtCustomOpDomain*) \
  X(51, GetTensorMutableData, Status, OrtValue*, void**) \
  X(57, CreateTensorTypeAndShapeInfo, Status, Info**) \
  X(58, SetTensorElementType, Status, Info*, ElementType) \
  X(59, SetDimensions, Status, Info*, const std::int64_t*, std::size_t) \
  X(60, GetTensorElementType, Status, const Info*, ElementType*) \
  X(61, GetDimensionsCount, Status, const Info*, std::size_t*) \
  X(62, GetDimensions, Status, const Info*, std::int64_t*, std::size_t) \
  X(63, GetSymbolicDimensions, Status, const Info*, const char**, std::size_t) \
  X(65, GetTensorTypeAndShape, Status, const OrtValue*, Info**) \
  X(69, CreateCpuMemoryInfo, Status, AllocatorType, MemoryType, OrtMemoryInfo**) \
  X(72, MemoryInfoGetId, Status, const OrtMemoryInfo*, int*) \
  X(75, AllocatorAlloc, Status, OrtAllocator*, std::size_t, void**) \
  X(76, AllocatorFree, Status, OrtAllocator*, void*) \
  X(85, KernelInfoGetAttribute_float, Status, const OrtKernelInfo*, const char*, float*) \
  X(86, KernelInfoGetAttribute_int64, Status, const OrtKernelInfo*, const char*, std::int64_t*) \
  X(87, KernelInfoGetAttribute_string, Status, const OrtKernelInfo*, const char*, char*, std::size_t*) \
  X(90, KernelContext_GetInput, Status, const OrtKernelContext*, std::size_t, const OrtValue**) \
  X(91, KernelContext_GetOutput, Status, OrtKernelContext*, std::size_t, const std::int64_t*, std::size_t, OrtValue**) \
  X(93, ReleaseStatus, void, OrtStatus*) \
  X(99, ReleaseTensorTypeAndShapeInfo, void, Info*) \
  X(130, AddSessionConfigEntry, Status, OrtSessionOptions*, const char*, const char*) \
  X(132, ReleaseAllocator, void, OrtAllocator*) \
  X(163, KernelInfoGetAttributeArray_int64, Status, const OrtKernelInfo*, const char*, std::int64_t*, std::size_t*) \
  X(193, KernelContext_GetGPUComputeStream, Status, const OrtKernelContext*, void**) \
  X(194, GetTensorMemoryInfo, Status, const OrtValue*, const OrtMemoryInfo**) \
  X(230, KernelInfo_GetInputCount, Status, const OrtKernelInfo*, std::size_t*) \
  X(231, KernelInfo_GetOutputCount, Status, const OrtKernelInfo*, std::size_t*) \
  X(233, KernelInfo_GetOutputName, Status, const OrtKernelInfo*, std::size_t, char*, std::size_t*) \
  X(237, HasSessionConfigEntry, Status, const OrtSessionOptions*, const char*, int*) \
  X(238, GetSessionConfigEntry, Status, const OrtSessionOptions*, const char*, char*, std::size_t*) \
  X(249, KernelInfoGetConstantInput_tensor, Status, const OrtKernelInfo*, std::size_t, int*, const OrtValue**) \
  X(253, KernelContext_GetAllocator, Status, const OrtKernelContext*, const OrtMemoryInfo*, OrtAllocator**) \
  X(267, ShapeInferContext_GetInputCount, Status, const OrtShapeInferContext*, std::size_t*) \
  X(268, ShapeInferContext_GetInputTypeShape, Status, const OrtShapeInferContext*, std::size_t, Info**) \
  X(269, ShapeInferContext_GetAttribute, Status, const OrtShapeInferContext*, const char*, const OrtOpAttr**) \
  X(270, ShapeInferContext_SetOutputTypeShape, Status, const OrtShapeInferContext*, std::size_t, const Info*) \
  X(271, SetSymbolicDimensions, Status, Info*, const char**, std::size_t) \
  X(272, ReadOpAttr, Status, const OrtOpAttr*, AttributeType, void*, std::size_t, std::size_t*) \
  X(274, KernelContext_ParallelFor, Status, const OrtKernelContext*, void (*)(void*, std::size_t), std::size_t, \
    std::size_t, void*) \
  X(277, KernelContext_GetScratchBuffer, Status, const OrtKernelContext*, const OrtMemoryInfo*, std::size_t, void**)
// These are null before kLaterApiVersion.
#define ORTNORM_LATER_API_SLOTS(X) \
  X(414, GetTensorElementTypeAndShapeDataReference, Status, const OrtValue*, ElementType*, const std::int64_t**, \
    std::size_t*)
// clang-format on

// Those slots, copied out of the table.
struct Api {
#define ORTNORM_DECLARE_SLOT(index, name, Result, ...) \
  Result (*name)(__VA_ARGS__);  // NOLINT(bugprone-macro-parentheses)
  ORTNORM_API_SLOTS(ORTNORM_DECLARE_SLOT)
  ORTNORM_LATER_API_SLOTS(ORTNORM_DECLARE_SLOT)
#undef ORTNORM_DECLARE_SLOT
};

}  // namespace ortnorm::ort
