// The yardstick: memcpy, with the bytes shared evenly among threads.
#include <string.h>

void copy(char* to, const char* from, size_t bytes, int threads) {
#pragma omp parallel for num_threads(threads)
  for (int part = 0; part < threads; ++part) {
    const size_t begin = bytes * part / threads;
    memcpy(to + begin, from + begin, bytes * (part + 1) / threads - begin);
  }
}
