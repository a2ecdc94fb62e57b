// One call of one op, chosen by a fuzzer's bytes, and run through the registry as a host would.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "reference.h"
#include "registry.h"

namespace ortnorm::test {

// Exactly sized, so that AddressSanitizer sees one byte too far.
using Buffer = std::vector<char>;

class Trial {
 public:
  Trial(const std::uint8_t* data, std::size_t size) : data_(data), size_(size) {}

  // Past the end of the bytes every choice is the plain one.
  std::int64_t below(std::size_t bound) { return at_ < size_ ? static_cast<std::int64_t>(data_[at_++] % bound) : 0; }
  bool one_in(std::size_t odds) { return below(odds) == 1; }
  DType any_type() { return static_cast<DType>(1 + below(17)); }
  DType any_float() { return kFloatTypes[below(4)]; }

  // Gives each of the op's attributes a value that mostly is valid, or none.
  void choose_attributes();

  // Floats are value(noise), for noise in [-1, 1], and integers are small. Sometimes the type or a size is changed.
  Tensor tensor(DType type, const Dims& shape, const std::function<double(double)>& value);

  Node node() const;
  bool is_fast() const;

  // The plan that the kernel will be given.
  template <class Config, class Plan>
  Plan plan(const Family<Config, Plan>& family) const {
    Plan plan;
    Run run(*this);
    family.plan(family.configure(node()), run, plan);
    return plan;
  }

  // Aborts unless each wanted output is within `bound` of the largest expected value, on every instruction set.
  // Outputs that fast precision may round get a wider one.
  void check(Expected want, double bound);

  const Operator& op() const { return op_; }

  std::map<std::string, AttributeValue> attributes;
  std::vector<Tensor> inputs;
  std::vector<std::size_t> wanted = {0};

 private:
  struct Run : Call {
    explicit Run(const Trial& its_trial) : Call(its_trial.inputs.size(), its_trial.wanted), trial(its_trial) {}
    Tensor input(std::size_t index) override { return trial.inputs[index]; }
    Integers input_sizes(std::size_t index) override;
    void* output(std::size_t index, const OutputSpec& spec) override;

    const Trial& trial;
    std::map<std::size_t, std::pair<DType, Buffer>> outputs;
  };

  std::optional<AttributeValue> any_attribute(const Attribute& attribute);

  const std::uint8_t* data_;
  std::size_t size_;
  std::size_t at_ = 0;
  const Operator& op_ = operators()[below(operators().size())];
  std::minstd_rand random_{1};  // NOLINT(bugprone-random-generator-seed): runs must repeat
  std::deque<Buffer> buffers_;
};

// Each chooses the inputs for an op of its family, and checks the results.
void try_norm(Trial& trial);
void try_general_norm(Trial& trial);
void try_epilogue(Trial& trial);
void try_norm_conv(Trial& trial);
void try_block(Trial& trial);
void try_matmul(Trial& trial);
void try_attention(Trial& trial);
void try_pow(Trial& trial);
void try_shape(Trial& trial);

// A shape of mostly 2 to 4 axes, and seldom many elements.
Dims any_shape(Trial& trial);
// One that broadcasts to `shape`.
Dims thinned(Trial& trial, Dims shape);

}  // namespace ortnorm::test
