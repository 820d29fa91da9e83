#include "runtime/watchdog/frames.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <pthread.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <mutex>
#include <sstream>

#include "runtime/crash/record.h"

namespace pyrobust::runtime {
namespace {

constexpr int kMaxFrames = 48;
constexpr int kHandlerFrames = 2;  // on_signal, and the kernel's return address for it
constexpr int kPatienceMilliseconds = 1000;

int frames_signal() { return SIGRTMIN + 13; }

// The handler only takes addresses. Naming them takes a lock that its thread may hold.
struct {
  void* frames[kMaxFrames];
  int count;
  pthread_t thread;
  bool holds_gil;
} sample;
std::atomic<int> wanted, taken;
bool (*check_gil)();

void on_signal(int) {
  const int saved = errno, self = this_thread_id();
  if (int expected = self; wanted.compare_exchange_strong(expected, 0)) {
    sample.count = backtrace(sample.frames, kMaxFrames);
    sample.thread = pthread_self();
    sample.holds_gil = check_gil();
    taken = self;
  }
  errno = saved;
}

std::string name_frames() {
  std::ostringstream text;
  for (int i = kHandlerFrames; i < sample.count; ++i) {
    Dl_info info = {};
    if (!dladdr(sample.frames[i], &info)) info.dli_fname = "?";
    const std::string name = info.dli_sname ? demangle(info.dli_sname) : "";
    if (name == "_PyEval_EvalFrameDefault") break;  // the Python stack tells the rest
    const auto offset =
        reinterpret_cast<uintptr_t>(sample.frames[i]) - reinterpret_cast<uintptr_t>(info.dli_fbase);
    text << "  " << info.dli_fname << "+0x" << std::hex << offset << "  " << name << '\n';
  }
  return text.str();
}

}  // namespace

int this_thread_id() { return static_cast<int>(syscall(SYS_gettid)); }

void prepare_thread_frames(bool (*holds_gil)()) {
  check_gil = holds_gil;
  prepare_native_stack();
  struct sigaction action = {};
  action.sa_handler = on_signal;
  action.sa_flags = SA_RESTART;
  sigaction(frames_signal(), &action, nullptr);
}

std::optional<ThreadFrames> frames_of(int thread_id) {
  static std::mutex one_at_a_time;
  const std::lock_guard lock(one_at_a_time);
  taken = 0;
  wanted = thread_id;
  if (syscall(SYS_tgkill, getpid(), thread_id, frames_signal()) == 0) {
    for (int waited = 0; waited < kPatienceMilliseconds && taken != thread_id; ++waited) {
      usleep(1000);
    }
  }
  wanted = 0;
  if (taken != thread_id) return std::nullopt;
  return ThreadFrames{static_cast<unsigned long>(sample.thread), sample.holds_gil, name_frames()};
}

}  // namespace pyrobust::runtime
