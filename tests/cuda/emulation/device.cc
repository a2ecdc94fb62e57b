// Runs a grid on the host, one block at a time, with a fiber for each thread.
//
// A warp runs until all its lanes wait at a barrier, and a lane until its next shuffle, so some threads are always as
// far ahead of others as CUDA allows: a missing barrier reads stale shared memory, in one order or in the other. Shared
// memory starts as NaN, and AddressSanitizer guards what lies past the size that was asked for.
#include "device.h"

#include <cuda_pipeline.h>
#include <cuda_runtime.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>

// NOLINTBEGIN(bugprone-reserved-identifier): AddressSanitizer's own, whose header not every tool has
extern "C" void __asan_poison_memory_region(const volatile void* begin, std::size_t bytes);
extern "C" void __asan_unpoison_memory_region(const volatile void* begin, std::size_t bytes);
// NOLINTEND(bugprone-reserved-identifier)

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace ortnorm::cuda {
alignas(16) char shared_memory[227 * 1024];
}

namespace emulation {
namespace {

using ortnorm::cuda::shared_memory;

constexpr unsigned kWarp = 32;
constexpr unsigned kMaxThreads = 1024;
constexpr std::size_t kStackBytes = 128 * 1024;

enum class State : std::uint8_t { kShuffle, kBarrier, kDone };

struct Copy {
  void* to;
  const void* from;
  std::size_t bytes;
};

// Where a fiber stopped. The compiler's own jumps need no system call, unlike swapcontext.
using Place = void* [5];

struct Fiber {
  Place place;
  bool started;
  State state;
  unsigned shuffles;
  double offered[2];  // two, since a lane may reach the next shuffle before its partner has read this one
  unsigned votes;
  bool voted[2];  // likewise
  std::vector<Copy> copies;
  std::size_t committed;
};

Fiber fibers[kMaxThreads];
Place scheduler;
const std::function<void()>* body;
std::map<const void*, int> shared_allowed;
std::mutex mutex;

void require(bool holds, const char* rule) {
  if (holds) return;
  std::fprintf(stderr, "emulated CUDA, block %u, thread %u: %s\n", blockIdx.x, threadIdx.x, rule);
  std::abort();
}

#define UNINSTRUMENTED __attribute__((noinline, no_sanitize("address", "undefined")))

UNINSTRUMENTED void jump(Place to) { __builtin_longjmp(to, 1); }

UNINSTRUMENTED void transfer(Place from, Place to) {
  if (__builtin_setjmp(from) == 0) jump(to);
}

UNINSTRUMENTED void enter(const ucontext_t* context) {
  if (__builtin_setjmp(scheduler) == 0) setcontext(context);
}

void suspend(State state) {
  Fiber& fiber = fibers[threadIdx.x];
  fiber.state = state;
  transfer(fiber.place, scheduler);
}

void fiber_main() {
  for (;;) {
    (*body)();
    require(fibers[threadIdx.x].copies.empty(), "a thread ended with copies in flight");
    suspend(State::kDone);
  }
}

void resume(unsigned thread) {
  Fiber& fiber = fibers[thread];
  threadIdx.x = thread;
  if (fiber.started) return transfer(scheduler, fiber.place);
  fiber.started = true;
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  require(context.uc_stack.ss_sp != MAP_FAILED, "no memory for a stack");
  context.uc_stack.ss_size = kStackBytes;
  makecontext(&context, fiber_main, 0);
  enter(&context);
}

// Runs step(0 .. count - 1) in the device's order; they must all stop in the same state.
template <class Step>
State in_step(unsigned count, const char* rule, Step step) {
  const State state = step(device.backwards ? count - 1 : 0);
  for (unsigned index = 1; index < count; ++index) {
    require(step(device.backwards ? count - 1 - index : index) == state, rule);
  }
  return state;
}

State run_warp(unsigned warp) {
  const unsigned lanes = std::min(kWarp, blockDim.x - warp * kWarp);
  for (;;) {
    const State state = in_step(lanes, "the lanes of a warp part ways at a shuffle or barrier", [&](unsigned lane) {
      resume(warp * kWarp + lane);
      return fibers[warp * kWarp + lane].state;
    });
    if (state != State::kShuffle) return state;
    require(lanes == kWarp, "a shuffle in a partial warp");
  }
}

void run_block(std::size_t shared_bytes) {
  std::memset(shared_memory, 0xff, shared_bytes);
  for (unsigned thread = 0; thread < blockDim.x; ++thread) fibers[thread].shuffles = fibers[thread].votes = 0;
  const unsigned warps = (blockDim.x + kWarp - 1) / kWarp;
  State state = State::kBarrier;
  while (state != State::kDone) state = in_step(warps, "only some warps reach a barrier", run_warp);
}

}  // namespace

Device device;  // NOLINT(bugprone-throwing-static-initialization): an empty vector allocates nothing

cudaError_t allow_shared(const void* kernel, int bytes) {
  const std::lock_guard<std::mutex> lock(mutex);
  if (bytes > device.shared_limit) return cudaErrorInvalidValue;
  shared_allowed[kernel] = bytes;
  return cudaSuccess;
}

cudaError_t launch(const cudaLaunchConfig_t& config, const void* kernel, const std::function<void()>& thread) {
  const std::lock_guard<std::mutex> lock(mutex);
  const unsigned blocks = config.gridDim.x;
  const std::size_t shared_bytes = config.dynamicSmemBytes;
  const std::size_t allowed = std::max(48 * 1024, std::min(shared_allowed[kernel], device.shared_limit));
  const bool fits = blocks - 1 < 0x7fffffffU && config.blockDim.x - 1 < kMaxThreads && shared_bytes <= allowed;
  if (!fits) return cudaErrorInvalidValue;
  if (device.broken) return cudaErrorLaunchFailure;
  device.launches.push_back({blocks, config.blockDim.x, shared_bytes, reinterpret_cast<std::uintptr_t>(config.stream),
                             device.current, config.numAttrs != 0});

  gridDim = config.gridDim;
  blockDim = config.blockDim;
  body = &thread;
  __asan_poison_memory_region(shared_memory + shared_bytes, sizeof(shared_memory) - shared_bytes);
  const unsigned edge = device.edge_blocks;
  for (unsigned index = 0; index < blocks; ++index) {
    if (edge != 0 && index == edge && blocks > 2 * edge) index = blocks - edge;
    blockIdx.x = device.backwards ? blocks - 1 - index : index;
    run_block(shared_bytes);
  }
  __asan_unpoison_memory_region(shared_memory, sizeof(shared_memory));
  return cudaSuccess;
}

}  // namespace emulation

using namespace emulation;

void __syncthreads() { suspend(State::kBarrier); }

int __syncthreads_and(int holds) {
  const unsigned turn = fibers[threadIdx.x].votes++ % 2;
  fibers[threadIdx.x].voted[turn] = holds != 0;
  __syncthreads();
  return std::all_of(fibers, fibers + blockDim.x, [&](const Fiber& fiber) { return fiber.voted[turn]; }) ? 1 : 0;
}

bool __all_sync(unsigned mask, bool holds) {
  const unsigned turn = fibers[threadIdx.x].shuffles % 2;
  __shfl_xor_sync(mask, holds ? 1.0 : 0.0, 0);
  const Fiber* warp = fibers + (threadIdx.x - threadIdx.x % kWarp);
  return std::all_of(warp, warp + kWarp, [&](const Fiber& lane) { return lane.offered[turn] != 0; });
}

double __shfl_xor_sync(unsigned mask, double value, int distance) {
  require(mask == 0xffffffffU && distance < 32, "only shuffles of a whole warp are emulated");
  Fiber& fiber = fibers[threadIdx.x];
  const unsigned turn = fiber.shuffles++ % 2;
  fiber.offered[turn] = value;
  suspend(State::kShuffle);
  return fibers[threadIdx.x ^ static_cast<unsigned>(distance)].offered[turn];
}

void __pipeline_memcpy_async(void* shared, const void* global, std::size_t bytes) {
  const std::uintptr_t addresses = reinterpret_cast<std::uintptr_t>(shared) | reinterpret_cast<std::uintptr_t>(global);
  require((bytes == 4 || bytes == 8 || bytes == 16) && addresses % bytes == 0, "a misaligned asynchronous copy");
  fibers[threadIdx.x].copies.push_back({shared, global, bytes});
}

void __pipeline_commit() { fibers[threadIdx.x].committed = fibers[threadIdx.x].copies.size(); }

void __pipeline_wait_prior(std::size_t batches) {
  Fiber& fiber = fibers[threadIdx.x];
  require(batches == 0 && fiber.committed == fiber.copies.size(), "a wait that leaves copies in flight");
  for (const Copy& copy : fiber.copies) std::memcpy(copy.to, copy.from, copy.bytes);
  fiber.copies.clear();
  fiber.committed = 0;
}

const char* cudaGetErrorString(cudaError_t error) {
  constexpr const char* kMessages[] = {"no error", "invalid argument", "invalid device ordinal", "launch failure",
                                       "no kernel image"};
  return kMessages[error];
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = 13000;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = 2;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* index) {
  *index = device.current;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int index) {
  if (index != 0 && index != 1) return cudaErrorInvalidDevice;
  device.current = index;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int /*device*/) {
  const int values[] = {device.shared_limit, device.capability / 10, device.capability % 10};
  *value = values[attribute];
  return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, void (* /*kernel*/)()) {
  attributes->ptxVersion = device.capability;
  return device.capability < 75 ? cudaErrorNoKernelImageForDevice : cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* data, int byte, std::size_t count, cudaStream_t /*stream*/) {
  std::memset(data, byte, count);
  return cudaSuccess;
}
