// ortnorm_census_test: counting the threads of a pool that does not say how many it has.
#include "cpu/runtime/census.h"

#include <cstdio>
#include <thread>

#include "cpu/runtime/dispatch.h"

namespace {

using ortnorm::cpu::Census;
using ortnorm::cpu::Pool;

// A pool's host is whether each task gets a thread of its own.
void run_tasks(void* host, Pool::Task task, std::size_t count, void* closure) {
  for (std::size_t index = 0; index < count; ++index) {
    *static_cast<bool*>(host) ? std::thread(task, closure, index).join() : task(closure, index);
  }
}

bool expect(const char* what, std::int64_t threads, std::int64_t wanted) {
  std::printf("%s: %lld\n", what, static_cast<long long>(threads));
  return threads == wanted;
}

}  // namespace

int main() {
  bool is_threaded = false;
  const ortnorm::cpu::Context context{ortnorm::cpu::select_isa(), {run_tasks, &is_threaded}};
  Census census;
  // How many threads the last of that many runs cuts for.
  const auto after = [&](int runs) {
    std::int64_t threads = 0;
    for (int run = 0; run < runs; ++run) {
      const Census::Count count(census, context);
      threads = count.threads();
      count.context().pool.for_each(2, [](std::int64_t) {});
    }
    return threads;
  };
  {
    const Census::Count first(census, context);
    const Census::Count second(census, context);
    for (int turn = 0; turn < 4; ++turn)
      (turn % 2 == 0 ? first : second).context().pool.for_each(2, [](std::int64_t) {});
  }
  bool passes = expect("one thread that changes between two runs", after(3), 1);
  is_threaded = true;
  passes &= expect("two threads", after(3), std::min<std::int64_t>(2, context.pool.most_threads()));
  is_threaded = false;
  passes &= expect("one thread again", after(131), 1);
  return passes ? 0 : 1;
}
