// One call of up to three products of one input: its inputs validated, and reduced to the sizes that kernels work with.
//
//   A = X, or the norm's Y along the last axis, kept in float32
//   V = activation(A W + B), or with a gate that times another product, or one half of it times the other
//   Y = V * output_scale + residual        Y2 = A W2 + B2        Y3 = A W3 + B3
#pragma once

#include <array>
#include <cstdint>

#include "ops/norm/plan.h"

namespace ortnorm {

inline constexpr int kMaxSiblings = 3;

// The roles of the slots that a norm does not have, in the order of the slots.
enum class MatMulIn : std::uint8_t {
  kW = static_cast<int>(In::kMore) + 1,
  kB,
  kW2,
  kB2,
  kW3,
  kB3,
  kOutputScale,
  kResidual
};
enum class MatMulOut : std::uint8_t { kY2 = static_cast<int>(Out::kSum) + 1, kY3, kNormalized };

// What the activation is applied to, to multiply the rest by: the first of two products, or a half of the only one.
enum class MatMulGate : std::uint8_t { kNone, kSibling, kFirstHalf, kSecondHalf };

struct MatMulConfig {
  Config norm;  // its kind is Kind::kNone for the plain MatMul
  Activation activation = Activation::kNone;
  double alpha = 0;
  MatMulGate gate = MatMulGate::kNone;
  bool transposed = false;        // each W is [N, K]
  bool x_channels_first = false;  // K is axis 1 of X
  bool y_channels_first = false;  // N is axis 1 of Y and of the residual
  bool may_round = false;

  const char* op() const { return norm.op(); }
  bool has_norm() const { return norm.kind() != Kind::kNone; }
  bool halves() const { return gate == MatMulGate::kFirstHalf || gate == MatMulGate::kSecondHalf; }
  std::int64_t k_of(const Dims& weights) const { return weights[transposed ? 1 : 0]; }
  std::int64_t n_of(const Dims& weights) const { return weights[transposed ? 0 : 1]; }
};

// W, W2 and W3. Those that are present are matrices of float32 or float16 with one K, and suit the gate.
using Siblings = std::array<Tensor, kMaxSiblings>;

struct MatMulPlan {
  MatMulConfig config;
  NormPlan norm;  // Its shapes have K last. Without a norm, only `in.x` and `shape` are set.
  Siblings weights;
  std::array<Tensor, kMaxSiblings> biases;
  Tensor output_scale, residual;
  std::int64_t rows = 0;
  std::int64_t k = 0;
  std::int64_t columns = 0;  // of V
  Dims gated;                // V, laid out as Y
  Dims shape;                // Y: `gated` broadcast with the residual, which seldom changes it

  // The rows of one sample, where channels come first.
  std::int64_t plane() const { return norm.shape.count(1, norm.shape.rank() - 1); }
  DType type() const { return norm.in.x.type; }  // of X, the addends and the outputs
  OutputSpec output(Code role) const;
};

void check_weights(const MatMulConfig& config, const Siblings& weights);

// All absent, unless each is the same in every run of the node.
Siblings constant_weights(const MatMulConfig& config, const Node& node);

void plan_matmul(const MatMulConfig& config, Call& call, MatMulPlan& plan);

}  // namespace ortnorm
