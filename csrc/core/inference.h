// Shapes as they are known while a session loads.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/schema.h"

namespace ortnorm {

struct Size {
  std::int64_t value = -1;  // negative: unknown
  std::string name{};       // of an unknown size, if it has one

  bool known() const { return value >= 0; }
};

// Empty for a scalar and for an unknown rank, which onnxruntime does not tell apart.
using Sizes = std::vector<Size>;

struct Declared {
  DType type;
  Sizes shape;
};

Sizes broadcast(Sizes a, Sizes b);

// Gives each unknown size without a name a new one. Outputs that share a name are known to have the same size.
void name_unknown_sizes(Sizes& shape);

class Inference {
 public:
  virtual ~Inference() = default;

  // The inputs that have this role and are present.
  virtual std::vector<Declared> inputs(Code role) const = 0;
  // Nothing happens if the op or the node has no such output.
  virtual void set(Code role, DType type, Sizes shape) const = 0;
};

}  // namespace ortnorm
