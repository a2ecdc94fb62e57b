#include "cpu/conv/algorithm.h"

namespace ortnorm::cpu::conv {

void convolve(const Convolution& convolution) {
  for (const Algorithm* algorithm : {&kPlanar, &kPointwise, &kWinograd, &kDirect}) {  // The last suits every call.
    if (algorithm->suits(convolution)) return algorithm->run(convolution);
  }
}

}  // namespace ortnorm::cpu::conv
