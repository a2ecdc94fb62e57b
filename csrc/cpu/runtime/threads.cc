#include "cpu/runtime/threads.h"

#ifndef _WIN32
#include <pthread.h>
#include <sched.h>
#endif

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <system_error>
#include <thread>

namespace ortnorm::cpu {
namespace {

constexpr int kMaxThreads = 256;

// Polls briefly before the caller sleeps: waking a thread takes longer than many a task.
template <class Ready>
void spin(const Ready& ready) {
  const auto until = std::chrono::steady_clock::now() + std::chrono::microseconds(100);
  while (!ready() && std::chrono::steady_clock::now() < until) std::this_thread::yield();
}

class Workers {
 public:
  void run(int threads, Pool::Task task, std::size_t count, void* closure) {
    const std::unique_lock<std::mutex> turn(turn_, std::try_to_lock);
    if (!turn) {
      for (std::size_t index = 0; index < count; ++index) task(closure, index);
      return;
    }
    threads = static_cast<int>(std::min<std::size_t>(std::min(threads, kMaxThreads), count));
    grow(threads - 1);
    {
      const std::lock_guard<std::mutex> lock(mutex_);
      task_ = task;
      closure_ = closure;
      threads_ = threads;
      std::fegetenv(&environment_);
      for (int share = 0; share < threads; ++share) {
        shares_[share].next = count * share / threads;
        shares_[share].end = count * (share + 1) / threads;
      }
      open_ = true;
      ++round_;
    }
    wake_.notify_all();
    work(0);
    spin([this] { return busy_ == 0; });
    std::unique_lock<std::mutex> lock(mutex_);
    open_ = false;
    done_.wait(lock, [this] { return busy_ == 0; });
  }

 private:
  // Each thread starts on a contiguous share of its own, which keeps its data in its cache, then helps the others.
  struct alignas(64) Share {
    std::atomic<std::size_t> next{0};
    std::size_t end = 0;
  };

  void grow(int wanted) {
    if (started_ >= wanted) return;
    try {
      for (; started_ < wanted; ++started_) std::thread(&Workers::serve, this, started_ + 1).detach();
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the threads there are take over its share
    }
  }

  void work(int self) {
    for (int offset = 0; offset < threads_; ++offset) {
      Share& share = shares_[(self + offset) % threads_];
      for (std::size_t index = share.next++; index < share.end; index = share.next++) task_(closure_, index);
    }
  }

  [[noreturn]] void serve(int self) {
    for (std::uint64_t seen = 0;;) {
      spin([&] { return round_ != seen; });
      std::unique_lock<std::mutex> lock(mutex_);
      wake_.wait(lock, [&] { return round_ != seen; });
      seen = round_;
      if (!open_ || self >= threads_) continue;
      ++busy_;
      lock.unlock();
      std::fesetenv(&environment_);
      work(self);
      lock.lock();
      if (--busy_ == 0) done_.notify_one();
    }
  }

  Share shares_[kMaxThreads];
  std::mutex turn_;   // held by the one caller being served
  std::mutex mutex_;  // guards changes to the rest
  std::condition_variable wake_;
  std::condition_variable done_;
  std::atomic<std::uint64_t> round_{0};
  std::atomic<int> busy_{0};
  int started_ = 0;
  int threads_ = 0;
  bool open_ = false;
  Pool::Task task_ = nullptr;
  void* closure_ = nullptr;
  std::fenv_t environment_{};  // the caller's rounding and denormal modes, so that every thread gives the same bits
};

// Never destroyed, because its threads outlive main. A forked child has none of them, so it starts afresh.
Workers& workers() {
  static Workers* current = [] {
#ifndef _WIN32
    pthread_atfork(nullptr, nullptr, [] { new (&workers()) Workers; });
#endif
    return new Workers;
  }();
  return *current;
}

}  // namespace

int default_thread_count() {
#if defined(__linux__)
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) == 0) return CPU_COUNT(&allowed);
#endif
  return std::max(static_cast<int>(std::thread::hardware_concurrency()), 1);
}

Pool Threads::pool() {
  if (threads_ <= 1) return {};
  return {[](void* host, Pool::Task task, std::size_t count, void* closure) {
            workers().run(static_cast<Threads*>(host)->threads_, task, count, closure);
          },
          this, std::min(threads_, kMaxThreads)};
}

}  // namespace ortnorm::cpu
