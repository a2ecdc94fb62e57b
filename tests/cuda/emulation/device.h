// What tests can set and see of the emulated device.
#pragma once

#include <cstdint>
#include <vector>

namespace emulation {

struct Launch {
  unsigned blocks, threads;
  std::size_t shared_bytes;
  std::uintptr_t stream;
  int device;
  bool overlaps;
};

struct Device {
  int shared_limit = 227 * 1024;
  int capability = 90;
  bool backwards = false;    // the order of blocks, warps and lanes
  unsigned edge_blocks = 0;  // if not 0, only this many blocks run at each end of a grid
  bool broken = false;       // launches fail
  int current = 0;           // of two
  std::vector<Launch> launches;
};

extern Device device;

}  // namespace emulation
