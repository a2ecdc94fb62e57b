// What a host tells an op family: about a node once, and about each of its runs.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

#include "core/schema.h"
#include "core/tensor.h"

namespace ortnorm {

struct Node {
  const Schema& schema;
  AttributeSource attributes;
  std::size_t outputs = 1;  // how many it names
  // The input of that index if every run will be given the same, or else an absent tensor. Nothing has validated it.
  std::function<Tensor(std::size_t index)> constant = [](std::size_t) { return Tensor{}; };
};

struct OutputSpec {
  DType type;
  Dims shape;
};

// Dense buffers by role; null for those that nobody wants. They overlap nothing, except as Family::in_place allows.
struct Outputs {
  static constexpr int kRoles = 6;
  void* buffers[kRoles] = {};

  void*& operator[](Code role) { return buffers[role.as<int>()]; }
  void* operator[](Code role) const { return buffers[role.as<int>()]; }
};

// One run of a node.
class Call {
 public:
  // `wanted` holds the indices of the outputs to make.
  Call(std::size_t inputs, const std::vector<std::size_t>& wanted) : inputs_(inputs), wanted_(wanted) {}
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  virtual ~Call() = default;

  std::size_t input_count() const { return inputs_; }
  const std::vector<std::size_t>& wanted() const { return wanted_; }

  // Absent if the node leaves it out.
  virtual Tensor input(std::size_t index) = 0;
  // Of an input that may have any type and rank.
  virtual Integers input_sizes(std::size_t index) = 0;
  virtual void* output(std::size_t index, const OutputSpec& spec) = 0;
  // The kernel is about to run, and will ask for no more inputs or outputs.
  virtual void start() {}

 private:
  std::size_t inputs_;
  const std::vector<std::size_t>& wanted_;
};

}  // namespace ortnorm
