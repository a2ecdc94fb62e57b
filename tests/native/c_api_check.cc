// Compiles only if csrc/ort/c_api.h agrees with onnxruntime's own header.
#include <onnxruntime_c_api.h>

#include <cstddef>
#include <type_traits>

#include "core/types.h"
#include "ort/c_api.h"

namespace {

namespace ours = ortnorm::ort;
using ortnorm::DType;

// Their type in our spelling, with noexcept dropped.
template <class T>
struct Translate {
  using Type = T;
};
template <class T>
using Ours = typename Translate<T>::Type;
template <class T>
struct Translate<T*> {
  using Type = Ours<T>*;
};
template <class T>
struct Translate<const T> {
  using Type = const Ours<T>;
};
template <class R, class... A>
struct Translate<R(A...)> {
  using Type = Ours<R>(Ours<A>...);
};
template <class R, class... A>
struct Translate<R(A...) noexcept> : Translate<R(A...)> {};

#define SAME_TYPE(theirs, mine) \
  template <>                   \
  struct Translate<theirs> {    \
    using Type = ours::mine;    \
  };                            \
  static_assert(sizeof(theirs) == sizeof(ours::mine))
SAME_TYPE(OrtErrorCode, ErrorCode);
SAME_TYPE(ONNXTensorElementDataType, ElementType);
SAME_TYPE(OrtCustomOpInputOutputCharacteristic, Characteristic);
SAME_TYPE(OrtAllocatorType, AllocatorType);
SAME_TYPE(OrtMemType, MemoryType);
SAME_TYPE(OrtOpAttrType, AttributeType);
SAME_TYPE(OrtCustomOp, CustomOp);
SAME_TYPE(OrtApiBase, ApiBase);

static_assert(ORT_API_VERSION >= ours::kLaterApiVersion);

#define SAME_SLOT(index, name, ...)                                      \
  static_assert(offsetof(OrtApi, name) == (index) * sizeof(void (*)())); \
  static_assert(std::is_same_v<Ours<decltype(OrtApi::name)>, decltype(ours::Api::name)>);
ORTNORM_API_SLOTS(SAME_SLOT)
ORTNORM_LATER_API_SLOTS(SAME_SLOT)

#define SAME_MEMBER(Theirs, name)                                        \
  static_assert(offsetof(Theirs, name) == offsetof(Ours<Theirs>, name)); \
  static_assert(std::is_same_v<Ours<decltype(Theirs::name)>, decltype(Ours<Theirs>::name)>)
SAME_MEMBER(OrtApiBase, GetApi);
SAME_MEMBER(OrtApiBase, GetVersionString);
SAME_MEMBER(OrtCustomOp, version);
SAME_MEMBER(OrtCustomOp, CreateKernel);
SAME_MEMBER(OrtCustomOp, GetName);
SAME_MEMBER(OrtCustomOp, GetExecutionProviderType);
SAME_MEMBER(OrtCustomOp, GetInputType);
SAME_MEMBER(OrtCustomOp, GetInputTypeCount);
SAME_MEMBER(OrtCustomOp, GetOutputType);
SAME_MEMBER(OrtCustomOp, GetOutputTypeCount);
SAME_MEMBER(OrtCustomOp, KernelCompute);
SAME_MEMBER(OrtCustomOp, KernelDestroy);
SAME_MEMBER(OrtCustomOp, GetInputCharacteristic);
SAME_MEMBER(OrtCustomOp, GetOutputCharacteristic);
SAME_MEMBER(OrtCustomOp, GetInputMemoryType);
SAME_MEMBER(OrtCustomOp, GetVariadicInputMinArity);
SAME_MEMBER(OrtCustomOp, GetVariadicInputHomogeneity);
SAME_MEMBER(OrtCustomOp, GetVariadicOutputMinArity);
SAME_MEMBER(OrtCustomOp, GetVariadicOutputHomogeneity);
SAME_MEMBER(OrtCustomOp, CreateKernelV2);
SAME_MEMBER(OrtCustomOp, KernelComputeV2);
SAME_MEMBER(OrtCustomOp, InferOutputShapeFn);
SAME_MEMBER(OrtCustomOp, GetStartVersion);
SAME_MEMBER(OrtCustomOp, GetEndVersion);
SAME_MEMBER(OrtCustomOp, GetMayInplace);
SAME_MEMBER(OrtCustomOp, ReleaseMayInplace);
SAME_MEMBER(OrtCustomOp, GetAliasMap);
SAME_MEMBER(OrtCustomOp, ReleaseAliasMap);

#define SAME_VALUE(theirs, mine) static_assert(static_cast<int>(theirs) == static_cast<int>(mine))
SAME_VALUE(ORT_FAIL, ours::ErrorCode::kFail);
SAME_VALUE(ORT_INVALID_ARGUMENT, ours::ErrorCode::kInvalidArgument);
SAME_VALUE(INPUT_OUTPUT_REQUIRED, ours::Characteristic::kRequired);
SAME_VALUE(INPUT_OUTPUT_OPTIONAL, ours::Characteristic::kOptional);
SAME_VALUE(INPUT_OUTPUT_VARIADIC, ours::Characteristic::kVariadic);
SAME_VALUE(OrtMemTypeDefault, ours::MemoryType::kDefault);
SAME_VALUE(ORT_OP_ATTR_INT, ours::AttributeType::kInt);
SAME_VALUE(ORT_OP_ATTR_INTS, ours::AttributeType::kInts);
SAME_VALUE(ORT_OP_ATTR_STRING, ours::AttributeType::kString);
SAME_VALUE(ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED, ours::ElementType::kUndefined);
SAME_VALUE(ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED, DType::kUndefined);
SAME_VALUE(ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, DType::kFloat32);
SAME_VALUE(ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8, DType::kUInt8);
SAME_VALUE(ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8, DType::kInt8);
SAME_VALUE(ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT16, DType::kUInt16);
SAME_VALUE(ONNX_TENSOR_ELEMENT_DATA_TYPE_INT16, DType::kInt16);
SAME_VALUE(ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32, DType::kInt32);
SAME_VALUE(ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64, DType::kInt64);
SAME_VALUE(ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16, DType::kFloat16);
SAME_VALUE(ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE, DType::kFloat64);
SAME_VALUE(ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT32, DType::kUInt32);
SAME_VALUE(ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT64, DType::kUInt64);
SAME_VALUE(ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16, DType::kBFloat16);

}  // namespace
