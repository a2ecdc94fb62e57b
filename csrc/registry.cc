#include "registry.h"

#include <utility>

#include "core/error.h"
#include "cpu/attention/run.h"
#include "cpu/block/run.h"
#include "cpu/conv/run.h"
#include "cpu/epilogue/run.h"
#include "cpu/general_norm/run.h"
#include "cpu/matmul/run.h"
#include "cpu/norm/run.h"
#include "cpu/pool/run.h"
#include "cpu/pow/run.h"
#include "cpu/shape/run.h"
#include "cpu/softmax/run.h"
#include "cuda/epilogue/run.h"
#include "cuda/general_norm/run.h"
#include "cuda/norm/run.h"
#include "cuda/pow/run.h"
#include "cuda/shape/run.h"

namespace ortnorm {
namespace {

// A build may leave a device out, and must then not refer to its code. The emulation of CUDA leaves out the CPU.
#ifdef ORTNORM_WITH_CUDA
constexpr bool kWithCuda = true;
#else
constexpr bool kWithCuda = false;
#endif
#ifdef ORTNORM_WITHOUT_CPU
constexpr bool kWithCpu = false;
#else
constexpr bool kWithCpu = true;
#endif

// A device's code for a family: its entry point, and the state that it builds from constant inputs, if any.
template <auto Run, class State = NoState>
struct Entry {
  template <class Context, const auto& kFamily>
  using Kernel = FamilyKernel<Context, kFamily, Run, State>;
};
struct NoEntry;

template <class Context, const auto& kFamily, class Its, bool kBuilt>
KernelMaker<Context> maker() {
  if constexpr (kBuilt && !std::is_same_v<Its, NoEntry>) {
    return Its::template Kernel<Context, kFamily>::maker();
  } else {
    return {};
  }
}

template <const auto& kFamily, class Cpu, class Cuda = NoEntry>
void add(const char* family, std::vector<Operator>& all) {
  for (Schema& schema : kFamily.schemas()) {
    const bool in_place = kFamily.in_place(schema);
    all.push_back(
        {family, std::move(schema), in_place, kFamily.types, [](const Node& node) { kFamily.configure(node); },
         [](const Node& node, const Inference& inference) { kFamily.infer(kFamily.configure(node), inference); },
         maker<cpu::Context, kFamily, Cpu, kWithCpu>(), maker<cuda::Context, kFamily, Cuda, kWithCuda>()});
  }
}

std::vector<Operator> make_operators() {
  std::vector<Operator> all;
  add<kNormFamily, Entry<cpu::run_norm, cpu::NormState>, Entry<cuda::run_norm>>("norm", all);
  add<kGeneralNormFamily, Entry<cpu::run_general_norm>, Entry<cuda::run_general_norm>>("general_norm", all);
  add<kEpilogueFamily, Entry<cpu::run_epilogue>, Entry<cuda::run_epilogue>>("epilogue", all);
  add<kNormConvFamily, Entry<cpu::run_norm_conv, cpu::ConvState>>("norm_conv", all);
  add<kBlockFamily, Entry<cpu::run_block, cpu::BlockState>>("block", all);
  add<kMatMulFamily, Entry<cpu::run_matmul, cpu::MatMulState>>("matmul", all);
  add<kAttentionFamily, Entry<cpu::run_attention, cpu::AttentionState>>("attention", all);
  add<kSoftmaxFamily, Entry<cpu::run_softmax>>("softmax", all);
  add<kPoolFamily, Entry<cpu::run_pool>>("pool", all);
  add<kPowFamily, Entry<cpu::run_pow>, Entry<cuda::run_pow>>("pow", all);
  add<kShapeFamily, Entry<cpu::run_shape>, Entry<cuda::run_shape>>("shape", all);
  return all;
}

}  // namespace

const std::vector<Operator>& operators() {
  // Never destroyed: sessions that outlive static destruction still point into it.
  static const auto* const kOperators = new std::vector<Operator>(make_operators());
  return *kOperators;
}

const Operator& find_operator(const std::string& name, const std::string& domain) {
  for (const Operator& op : operators()) {
    if (name == op.schema.name && domain == op.schema.domain()) return op;
  }
  fail(domain.empty() ? "ai.onnx" : domain.c_str(), "there is no operator '", name, "'");
}

}  // namespace ortnorm
