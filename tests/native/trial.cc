#include "trial.h"

#include <cmath>
#include <cstdio>
#include <cstdlib>

#include "cpu/runtime/dispatch.h"
#include "cpu/runtime/threads.h"

namespace ortnorm::test {
namespace {

constexpr double kFastFactor = 100;  // Fast precision's 1e-3, over full precision's 1e-5.

void compare(const char* op, const cpu::Isa& isa, const Buffer& buffer, DType type, const std::vector<double>& want,
             double bound) {
  if (buffer.size() != want.size() * size_of(type)) std::abort();
  const double rounding = type == DType::kFloat16 ? 0x1p-11 : (type == DType::kBFloat16 ? 0x1p-8 : 0);
  double largest = 1;
  for (const double value : want) largest = std::isfinite(value) ? std::max(largest, std::fabs(value)) : largest;
  for (std::size_t i = 0; i < want.size(); ++i) {
    const double got = read(buffer.data(), type, static_cast<std::int64_t>(i));
    const bool overflows = type == DType::kFloat16 && std::fabs(want[i]) > 65504 && std::isinf(got);
    if (got == want[i] || (std::isnan(got) && std::isnan(want[i])) || overflows) continue;
    if (std::fabs(got - want[i]) <= bound * largest + rounding * std::fabs(want[i])) continue;
    std::fprintf(stderr, "%s on %s: %s element %zu is %.9g, not %.9g\n", op, isa.name, name_of(type).c_str(), i, got,
                 want[i]);
    std::abort();
  }
}

}  // namespace

std::optional<AttributeValue> Trial::any_attribute(const Attribute& attribute) {
  const std::string name = attribute.name;
  const AttributeType type = attribute.rule.type;
  if (one_in(80)) {
    const AttributeValue odd[] = {INT64_MIN,   INT64_MAX, std::int64_t{-1}, std::int64_t{0},
                                  double{NAN}, 0.5,       std::string("?"), Integers{INT64_MAX, 1}};
    return type == AttributeType::kFloat ? odd[4 + below(4)] : odd[below(8)];
  }
  if (attribute.required) return one_in(2) ? 1 : 1 + below(4);
  if (one_in(3) || type == AttributeType::kInts || name == "pad_mode" || name == "transposed") return std::nullopt;
  if (name == "k_repeats" || name == "v_repeats") return std::nullopt;
  static const std::map<std::string, std::vector<std::string>> kChoices = {
      {"sets", {"layer", "group", "instance", "batch"}},
      {"statistic", {"centered", "uncentered", "square"}},
      {"average", {"mean", "unbiased", "sum"}},
      {"precision", {"full", "fast"}},
      {"gate", {"none", "none", "none", "sigmoid", "identity", "gelu"}}};
  if (const auto found = kChoices.find(name); found != kChoices.end())
    return found->second[below(found->second.size())];
  if (name == "num_groups") return 1 + below(2);
  if (type == AttributeType::kString) return std::string(kActivationNames[below(std::size(kActivationNames))]);
  if (type == AttributeType::kFloat) return 0.25;
  if (name == "stash_type") return static_cast<std::int64_t>(any_float());
  return name == "axis" || name == "gate_axis" || name == "start" || name == "end" ? below(5) - 2 : below(2);
}

void Trial::choose_attributes() {
  for (const Attribute& attribute : op_.schema.attributes) {
    if (const auto value = any_attribute(attribute)) attributes[attribute.name] = *value;
  }
}

Tensor Trial::tensor(DType type, const Dims& shape, const std::function<double(double)>& value) {
  Tensor tensor{one_in(100) ? any_type() : type, nullptr, shape};
  if (shape.rank() > 0 && one_in(50)) {
    const auto axis = static_cast<int>(below(shape.rank()));
    tensor.shape[axis] = below(4);
  }
  Buffer& buffer = buffers_.emplace_back(tensor.shape.count() * size_of(tensor.type));
  visit_number(tensor.type, [&](auto tag) {
    using T = decltype(tag);
    for (std::int64_t i = 0; i < tensor.shape.count(); ++i) {
      const double noise = static_cast<double>(random_() % 2001) / 1000 - 1;
      const T element = narrow<T>(std::is_integral_v<T> ? std::fabs(noise * 4) : value(noise));
      std::memcpy(&buffer[i * sizeof(T)], &element, sizeof(T));
    }
  });
  tensor.data = buffer.data();
  return tensor;
}

Node Trial::node() const {
  return {op_.schema, [this](const char* name) -> std::optional<AttributeValue> {
            const auto found = attributes.find(name);
            if (found == attributes.end()) return std::nullopt;
            return found->second;
          }};
}

Integers Trial::Run::input_sizes(std::size_t index) {
  return {trial.inputs[index].shape.begin(), trial.inputs[index].shape.end()};
}

void* Trial::Run::output(std::size_t index, const OutputSpec& spec) {
  return (outputs[index] = {spec.type, Buffer(spec.shape.count() * size_of(spec.type))}).second.data();
}

bool Trial::is_fast() const {
  const auto found = attributes.find("precision");
  const std::string* const value = found != attributes.end() ? std::get_if<std::string>(&found->second) : nullptr;
  return value != nullptr && *value == "fast";
}

void Trial::check(Expected want, double bound) {
  cpu::Threads threads(one_in(4) ? 1 : 3);
  Node its_node = node();
  const bool has_constants = is_fast() ? !one_in(8) : one_in(2);
  if (has_constants) its_node.constant = [this](std::size_t index) { return inputs.at(index); };
  for (const cpu::Isa* isa : cpu::available_isas()) {
    const bool may_round = has_constants && is_fast() && std::string(isa->name) != "baseline";
    Run run(*this);
    op_.cpu.create(its_node, {*isa, {}})->run(run, {*isa, threads.pool()});
    for (const std::size_t index : wanted) {
      const auto& [type, buffer] = run.outputs.at(index);
      const Code role = op_.schema.outputs[index].role;
      const bool is_rounded = may_round && op_.schema.outputs[index].name[0] == 'Y';  // not Sum or Normalized
      compare(op_.schema.name, *isa, buffer, type, want[role], is_rounded ? kFastFactor * bound : bound);
    }
  }
}

Dims any_shape(Trial& trial) {
  static constexpr std::int64_t kLarge[] = {0, 31, 32, 33, 49, 64, 130, 257, 520, 1030, 2060, 4100, 70'001, 290'000};
  std::int64_t room = trial.one_in(16) ? 600'000 : (trial.one_in(3) ? 20'000 : 500);
  Dims shape = Dims::ones(static_cast<int>(trial.one_in(30) ? trial.below(9) : 2 + trial.below(3)));
  for (int turn = 0, first = static_cast<int>(trial.below(8)); turn < shape.rank(); ++turn) {
    const std::int64_t extent = trial.one_in(2) ? kLarge[trial.below(std::size(kLarge))] : 1 + trial.below(18);
    if (extent > room) continue;
    shape[(first + turn) % shape.rank()] = extent;
    room /= std::max<std::int64_t>(extent, 1);
  }
  return shape;
}

Dims thinned(Trial& trial, Dims shape) {
  const int rank = shape.rank();
  for (int axis = 0; axis < rank; ++axis) {
    if (trial.one_in(3)) shape[axis] = 1;
  }
  return shape.slice(trial.one_in(3) ? static_cast<int>(trial.below(rank + 1)) : 0, rank);
}

}  // namespace ortnorm::test
