// What a host lends to a CPU kernel.
#pragma once

#include "cpu/runtime/isa.h"
#include "cpu/runtime/pool.h"

namespace ortnorm::cpu {

// A kernel is run with the instruction set that it was made with. While it is made, the pool is the calling thread.
struct Context {
  const Isa& isa;
  Pool pool;
};

}  // namespace ortnorm::cpu
