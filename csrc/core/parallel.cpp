#include "core/parallel.h"

#include <pthread.h>
#include <signal.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "core/interrupt.h"

namespace pyrobust {
namespace {

// Long enough to bridge the phases of an op, short enough not to take a core from the trainer.
constexpr std::chrono::microseconds kSpin{100};
constexpr std::chrono::milliseconds kLongestWait{50};
constexpr int kMostThreads = 256;

template <class Ready>
void spin_until(const Ready& ready) {
  const auto deadline = std::chrono::steady_clock::now() + kSpin;
  while (!ready() && std::chrono::steady_clock::now() < deadline) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#endif
  }
}

struct Job {
  int64_t count;
  void (*run)(const void*, int64_t);
  const void* context;
  std::atomic<int64_t> next{0};
  std::atomic<bool> failed{false};
  std::exception_ptr error{};
  InterruptWatch* watch = InterruptWatch::current();

  void work() {
    try {
      for (int64_t i; (i = next.fetch_add(1, std::memory_order_relaxed)) < count;) {
        if (watch && watch->is_set()) throw Interrupted();
        run(context, i);
      }
    } catch (...) {
      if (!failed.exchange(true)) error = std::current_exception();
      next = count;
    }
  }
};

class Pool {
 public:
  // The caller works too, and waits only for helpers that joined: a busy machine costs little.
  bool try_run(Job& job, int helpers) {
    if (busy_.exchange(true)) return false;
    grow(helpers);
    {
      std::lock_guard lock(mutex_);
      job_ = &job;
      seats_ = helpers;
      ++generation_;
    }
    for (int i = 0; i < helpers; ++i) posted_.notify_one();
    job.work();
    {
      std::lock_guard lock(mutex_);
      seats_ = 0;
    }
    const auto all_left = [&] { return working_ == 0; };
    spin_until(all_left);
    while (!all_left()) {
      if (job.watch) job.watch->is_set();  // only this thread can look, and the helpers must know
      std::unique_lock lock(mutex_);
      left_.wait_for(lock, kLongestWait, all_left);
    }
    busy_ = false;
    return true;
  }

 private:
  void grow(int wanted) {
    if (size_ >= wanted) return;
    // Helpers take no signal that is sent to the process, only their own faults.
    sigset_t blocked, before;
    sigfillset(&blocked);
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT}) sigdelset(&blocked, fault);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    try {
      for (; size_ < wanted; ++size_) std::thread([this] { serve(); }).detach();
    } catch (const std::exception&) {
      // Out of threads: the work is done with those that there are.
    }
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
  }

  void serve() {
    pthread_setname_np(pthread_self(), "pyrobust");
    for (uint64_t seen = 0;;) {
      const auto posted = [&] { return generation_ != seen; };
      spin_until(posted);
      std::unique_lock lock(mutex_);
      posted_.wait(lock, posted);
      seen = generation_;
      if (seats_ == 0) continue;
      --seats_;
      ++working_;
      Job* job = job_;
      lock.unlock();
      InterruptWatch::current() = job->watch;
      job->work();
      lock.lock();
      if (--working_ == 0) left_.notify_one();
    }
  }

  std::atomic<bool> busy_{false};
  int size_ = 0;  // guarded by busy_
  std::mutex mutex_;
  std::condition_variable posted_, left_;
  Job* job_ = nullptr;
  int seats_ = 0;
  std::atomic<uint64_t> generation_{0};
  std::atomic<int> working_{0};
};

// Never freed: its threads outlive static destructors. A forked child has none of those threads,
// and may have its lock held for ever, so it starts a pool of its own.
std::atomic<Pool*> current_pool{nullptr};
[[maybe_unused]] const int kForkHook =
    pthread_atfork(nullptr, nullptr, [] { current_pool = nullptr; });

Pool& pool() {
  Pool* existing = current_pool;
  if (existing) return *existing;
  auto fresh = std::make_unique<Pool>();
  return current_pool.compare_exchange_strong(existing, fresh.get()) ? *fresh.release() : *existing;
}

}  // namespace

void run_tasks(int threads, int64_t count, void (*run)(const void*, int64_t), const void* context) {
  Job job{count, run, context};
  const int helpers = static_cast<int>(lesser<int64_t>(lesser(threads, kMostThreads), count)) - 1;
  if (helpers < 1 || !pool().try_run(job, helpers)) job.work();
  if (job.error) std::rethrow_exception(job.error);
}

}  // namespace pyrobust
