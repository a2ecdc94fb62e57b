// A fuzz target over op descriptions: shapes, attributes, types and absent inputs, mostly valid and sometimes not.
#include "fuzz.h"

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <map>
#include <random>
#include <string>

#include "core/error.h"
#include "cpu/norm/run.h"
#include "cpu/runtime/threads.h"
#include "ops/pow/plan.h"
#include "reference.h"

namespace ortnorm::test {
namespace {

// Exactly sized, so that AddressSanitizer sees one byte too far.
using Buffer = std::vector<char>;

class Description {
 public:
  Description(const std::uint8_t* data, std::size_t size) : data_(data), size_(size) {
    const Schema& schema = schemas()[below(schemas().size())];
    const std::int64_t limit = one_in(16) ? 600'000 : (one_in(3) ? 20'000 : 500);
    shape_ = Dims::ones(static_cast<int>(one_in(30) ? below(9) : 2 + below(3)));
    for (int turn = 0, first = static_cast<int>(below(8)); turn < shape_.rank(); ++turn) {
      const std::int64_t extent = any_size();
      if (extent * nonzero_count(shape_) <= limit) shape_[(first + turn) % shape_.rank()] = extent;
    }
    std::map<std::string, std::optional<AttributeValue>> chosen;
    for (const Attribute& attribute : schema.attributes) chosen[attribute.name] = any_attribute(attribute.name);
    plan.config = parse_config(schema, [&](const char* name) { return chosen[name]; });
    type_ = schema.kind == Kind::kPow && one_in(3) ? any_type() : kFloatTypes[below(4)];
    statistics_type_ = kFloatTypes[below(4)];
    for (const Slot<In>& slot : schema.inputs) {
      for (std::int64_t copies = slot.role == In::kMore ? 1 + below(3) : 1; copies > 0; --copies) {
        Tensor& tensor = plan.in.slot(slot.role);
        if (slot.optional ? one_in(3) : !one_in(100)) tensor = any_tensor(slot.role);
      }
    }
  }

  // Past the end of the bytes every choice is the plain one.
  std::int64_t below(std::size_t bound) { return at_ < size_ ? static_cast<std::int64_t>(data_[at_++] % bound) : 0; }
  bool one_in(std::size_t odds) { return below(odds) == 1; }

  NormPlan plan;

 private:
  static std::int64_t nonzero_count(const Dims& shape) {
    std::int64_t count = 1;
    for (const std::int64_t size : shape) count *= std::max<std::int64_t>(size, 1);
    return count;
  }

  std::int64_t any_size() {
    static constexpr std::int64_t kLarge[] = {0, 31, 32, 33, 49, 64, 130, 257, 520, 1030, 2060, 4100, 70'001, 290'000};
    return one_in(2) ? kLarge[below(std::size(kLarge))] : 1 + below(18);
  }

  DType any_type() { return static_cast<DType>(1 + below(17)); }

  std::optional<AttributeValue> any_attribute(const std::string& name) {
    if (one_in(80)) {
      const AttributeValue odd[] = {INT64_MIN,   INT64_MAX, std::int64_t{-1}, std::int64_t{0},
                                    double{NAN}, 0.5,       std::string("?")};
      return name == "epsilon" || name == "alpha" || name == "momentum" ? odd[4 + below(3)] : odd[below(7)];
    }
    if (name == "num_groups" || name == "groups") return one_in(2) ? 1 : 1 + below(4);
    if (one_in(3)) return std::nullopt;
    if (name == "activation") return std::string(kActivationNames[below(std::size(kActivationNames))]);
    if (name == "epsilon" || name == "alpha" || name == "momentum") return 0.25;
    if (name == "stash_type") return static_cast<std::int64_t>(kFloatTypes[below(4)]);
    return name == "axis" ? below(5) - 2 : below(2);
  }

  Dims shape_for(In role) {
    const Config& config = plan.config;
    const int rank = shape_.rank();
    const int channel = config.channels_last ? rank - 1 : 1;
    const bool by_channel = plan.by_channel() && config.kind() != Kind::kPow && rank > 1;
    Dims shape = shape_;
    if (role == In::kX) {
      if (by_channel && config.schema->variadic()) shape[channel] = unjoined_ = below(shape[channel] + 1);
      return shape;
    }
    if (role == In::kMore) {
      if (rank < 2) return shape;
      // The first takes what X left; the others are empty, unless the call is to be wrong or wider.
      shape[channel] = plan.in.more.size() == 1 ? shape_[channel] - unjoined_ : static_cast<int>(one_in(8));
      return shape;
    }
    if (by_channel && role <= In::kVar) return config.spatial ? Dims{shape[channel]} : shape.slice(1, rank);
    const bool modulation = by_channel && (role == In::kModScale || role == In::kModBias);
    for (int axis = 0; axis < rank; ++axis) {
      if (one_in(3) || (modulation && axis != 0 && axis != channel)) shape[axis] = 1;
    }
    return shape.slice(one_in(3) ? static_cast<int>(below(rank + 1)) : 0, rank);
  }

  Tensor any_tensor(In role) {
    Tensor tensor;
    tensor.shape = shape_for(role);
    if (tensor.shape.rank() > 0 && one_in(50)) tensor.shape[static_cast<int>(below(tensor.shape.rank()))] = below(4);
    const bool data = role == In::kX || role == In::kMore || role == In::kSkip || role == In::kSkipBias;
    tensor.type = role == In::kMean || role == In::kVar ? statistics_type_ : (data ? type_ : kFloatTypes[below(4)]);
    if (role == In::kExponent || one_in(100)) tensor.type = any_type();
    Buffer& buffer = buffers_.emplace_back(tensor.shape.count() * size_of(tensor.type));
    const double offset = role == In::kVar ? 1.25 : (data && one_in(3) ? 300 : 0);
    const bool halves = plan.config.kind() == Kind::kPow;
    visit_number(tensor.type, [&](auto tag) {
      using T = decltype(tag);
      for (std::int64_t i = 0; i < tensor.shape.count(); ++i) {
        const double noise = static_cast<double>(random_() % 2001) / 1000 - 1;
        const double value = halves ? std::round(noise * 8) / 2 : noise + offset;
        const T element = narrow<T>(std::is_integral_v<T> ? std::fabs(noise * 4) : value);
        std::memcpy(&buffer[i * sizeof(T)], &element, sizeof(T));
      }
    });
    tensor.data = buffer.data();
    return tensor;
  }

  const std::uint8_t* data_;
  std::size_t size_;
  std::size_t at_ = 0;
  Dims shape_;
  std::int64_t unjoined_ = 0;
  DType type_{};
  DType statistics_type_{};
  std::minstd_rand random_{1};  // NOLINT(bugprone-random-generator-seed): runs must repeat
  std::deque<Buffer> buffers_;
};

void compare(const char* op, const cpu::Isa& isa, const Buffer& buffer, DType type, const std::vector<double>& want) {
  const double rounding = type == DType::kFloat16 ? 0x1p-11 : (type == DType::kBFloat16 ? 0x1p-8 : 0);
  double largest = 1;
  for (const double value : want) largest = std::isfinite(value) ? std::max(largest, std::fabs(value)) : largest;
  for (std::size_t i = 0; i < want.size(); ++i) {
    const double got = read(buffer.data(), type, static_cast<std::int64_t>(i));
    const bool overflows = type == DType::kFloat16 && std::fabs(want[i]) > 65504 && std::isinf(got);
    if (got == want[i] || (std::isnan(got) && std::isnan(want[i])) || overflows) continue;
    if (std::fabs(got - want[i]) <= 2e-6 * largest + rounding * std::fabs(want[i])) continue;
    std::fprintf(stderr, "%s on %s: %s element %zu is %.9g, not %.9g\n", op, isa.name, name_of(type).c_str(), i, got,
                 want[i]);
    std::abort();
  }
}

void check_pow(const Inputs& in, const cpu::Pool& pool) {
  const Dims shape = plan_pow(in.x, in.exponent);
  std::vector<double> want;
  for (std::int64_t i = 0; i < shape.count(); ++i) {
    const double value = std::pow(read_broadcast(in.x, shape, i), read_broadcast(in.exponent, shape, i));
    const bool whole = std::fmod(read_broadcast(in.exponent, shape, i), 1) == 0;
    const double limit = in.x.type == DType::kInt32 ? 0x1p31 : 0x1p63;
    want.push_back(is_float(in.x.type) ? value : (std::isinf(value) ? (whole ? 0 : limit) : std::trunc(value)));
  }
  for (const cpu::Isa* isa : cpu::available_isas()) {
    Buffer result(shape.count() * size_of(in.x.type));
    cpu::run_pow(in.x, in.exponent, shape, result.data(), *isa, pool);
    compare("Pow", *isa, result, in.x.type, want);
  }
}

void check_norm(Description& call, const cpu::Pool& pool) {
  NormPlan& plan = call.plan;
  plan_norm(plan);
  std::vector<Out> wanted;
  for (const Slot<Out>& slot : plan.config.schema->outputs) {
    const bool exists = plan.config.kind() != Kind::kBatch || plan.config.training || slot.role == Out::kSum;
    if (slot.role == Out::kY || call.one_in(exists ? 2 : 50)) wanted.push_back(slot.role);
  }
  Expected want = reference_norm(plan);
  for (const cpu::Isa* isa : cpu::available_isas()) {
    std::map<Out, Buffer> buffers;
    Outputs outputs;
    for (const Out role : wanted) {
      const OutputSpec spec = plan.output(role);
      outputs[role] = (buffers[role] = Buffer(spec.shape.count() * size_of(spec.type))).data();
    }
    cpu::run_norm(plan, outputs, *isa, pool);
    for (const Out role : wanted) compare(plan.config.op(), *isa, buffers[role], plan.output(role).type, want[role]);
  }
}

}  // namespace

Tally& tally() {
  static Tally counts;
  return counts;
}

}  // namespace ortnorm::test

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace ortnorm;
  try {
    test::Description call(data, size);
    cpu::Threads threads(call.one_in(4) ? 1 : 3);
    if (call.plan.config.kind() == Kind::kShape) {
      const std::int64_t rank = call.below(6);
      const AxisRange range = shape_slice(call.plan.config, rank);
      if (range.first < 0 || range.count < 0 || range.first + range.count > rank) std::abort();
    } else if (call.plan.config.kind() == Kind::kPow) {
      test::check_pow(call.plan.in, threads.pool());
    } else {
      test::check_norm(call, threads.pool());
    }
    ++test::tally().right;
  } catch (const InvalidArgument&) {
    ++test::tally().refused;
  }
  return 0;
}
