// The yardstick for convolutions: multiply-adds on registers alone, in the widest vectors that the machine has.
#if defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX__)
#define LANES 8
#else
#define LANES 4
#endif
#if defined(__aarch64__)
#define SUMS 24
#else
#define SUMS 12  // more than the units times their latency, so that none waits
#endif

typedef float Floats __attribute__((vector_size(LANES * sizeof(float))));

// Returns how many it did.
double multiply_adds(long steps, float factor, float* result) {
  Floats sums[SUMS];
  for (int i = 0; i < SUMS; ++i) sums[i] = (Floats){0} + (float)i;
  for (long step = 0; step < steps; ++step) {
#pragma GCC unroll 24
    for (int i = 0; i < SUMS; ++i) sums[i] = sums[i] * factor + factor;
  }
  for (int i = 0; i < SUMS; ++i) {
    for (int lane = 0; lane < LANES; ++lane) *result += sums[i][lane];
  }
  return (double)steps * SUMS * LANES;
}
