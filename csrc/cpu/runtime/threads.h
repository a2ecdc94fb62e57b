// A pool of our own, for callers that bring none.
#pragma once

#include "cpu/runtime/pool.h"

namespace ortnorm::cpu {

// The processors that this thread may run on.
int default_thread_count();

// Lends up to `threads` threads, the caller among them. Workers start when first needed and are shared by the process;
// a call that finds them busy runs on its own thread. Safe in the child of a fork.
class Threads {
 public:
  explicit Threads(int threads) : threads_(threads) {}
  Pool pool();

 private:
  int threads_;
};

}  // namespace ortnorm::cpu
