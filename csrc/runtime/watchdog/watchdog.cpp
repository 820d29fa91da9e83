#include "runtime/watchdog/watchdog.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <iomanip>
#include <mutex>
#include <sstream>

#include "runtime/crash/record.h"
#include "runtime/threads.h"
#include "runtime/watchdog/frames.h"

namespace pyrobust::runtime {

struct Watchdog::State {
  double seconds;
  int exit_status, alarm_fd;
  Interpreter interpreter;
  const pid_t owner = getpid();  // a forked child has this object, but not its thread
  std::atomic<int> watched{this_thread_id()}, reports{0};
  std::atomic<bool> beaten{false};

  std::mutex mutex;
  std::condition_variable changed;
  std::string summary, report;
  bool answered = false, stopped = false;
};

namespace {

using State = Watchdog::State;
using Seconds = std::chrono::duration<double>;

constexpr double kLongestTick = 0.1;
constexpr Seconds kTimeToAnswer{0.5}, kTimeToDeliver{5};
constexpr unsigned kSecondsToExit = 15;

void say(const std::string& text) { write_text(STDERR_FILENO, text.c_str()); }

void say_frames(const ThreadFrames& thread, const char* role) {
  std::ostringstream title;
  title << "Native frames of " << role << ", 0x" << std::hex << std::setw(16) << std::setfill('0')
        << thread.ident << (thread.holds_gil ? ", which holds the GIL" : "")
        << " (most recent call first):\n";
  say(title.str() + thread.text);
}

void say_python_stacks() {
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, watchdog_stack_signal());
  pthread_sigmask(SIG_UNBLOCK, &only, nullptr);
  raise(watchdog_stack_signal());
}

void report_hang(State& state) {
  std::unique_lock lock(state.mutex);
  state.answered = false;
  state.report.clear();
  write_text(state.alarm_fd, "!");
  if (state.changed.wait_for(lock, kTimeToAnswer, [&] { return state.answered; })) {
    state.changed.wait_for(lock, kTimeToDeliver, [&] { return !state.report.empty(); });
  }
  const bool alone = state.report.empty();
  const std::string text = alone ? state.summary : state.report;
  lock.unlock();

  say(text);
  if (alone) say_python_stacks();
  // Last, because the signal can cut a sleep short and so change the Python stack.
  const int watched = state.watched;
  const auto stuck = frames_of(watched);
  if (stuck) {
    say_frames(*stuck, "the stuck thread");
  } else {
    say("No native frames: the stuck thread has ended, blocks signals, or is inside the kernel.\n");
  }
  if (!alone || (stuck && stuck->holds_gil)) return;
  for (const int id : state.interpreter.thread_ids()) {
    if (const auto other = frames_of(id); other && other->holds_gil) {
      return say_frames(*other, "another thread");
    }
  }
}

// The report can itself block, on a full pipe or on a lock that the stuck thread holds.
void* exit_anyway(void* state) {
  const int status = static_cast<State*>(state)->exit_status;
  sleep(kSecondsToExit);
  _exit(status);
}

// Counts ticks rather than reading a clock, so that time spent suspended is not a hang.
void watch(State& state) {
  const double tick = std::min(state.seconds / 20, kLongestTick);
  double quiet = 0;
  for (bool reported = false;;) {
    if (std::unique_lock lock(state.mutex);
        state.changed.wait_for(lock, Seconds(tick), [&] { return state.stopped; })) {
      return;
    }
    if (state.beaten.exchange(false)) {
      quiet = 0;
      reported = false;
    } else if ((quiet += tick) >= state.seconds && !reported) {
      reported = true;
      try {
        if (state.exit_status) start_quiet_thread(exit_anyway, &state);
        report_hang(state);
      } catch (const std::exception&) {
        write_text(STDERR_FILENO, "pyrobust.Watchdog: a hang, and no resources to report it.\n");
      }
      ++state.reports;
      if (state.exit_status) {
        write_text(STDERR_FILENO, "pyrobust.Watchdog: ending the process, as kill=True asks.\n");
        _exit(state.exit_status);
      }
    }
  }
}

void* run(void* argument) {
  const std::unique_ptr<std::shared_ptr<State>> state(
      static_cast<std::shared_ptr<State>*>(argument));
  watch(**state);
  write_text((*state)->alarm_fd, ".");  // forked children keep the pipe open, so say goodbye
  close((*state)->alarm_fd);
  return nullptr;
}

}  // namespace

int watchdog_stack_signal() { return SIGRTMIN + 14; }

Watchdog::Watchdog(double seconds, int exit_status, int alarm_fd, Interpreter interpreter)
    : state_(std::make_shared<State>()) {
  state_->seconds = seconds;
  state_->exit_status = exit_status;
  state_->alarm_fd = alarm_fd;
  state_->interpreter = interpreter;
  prepare_thread_frames(interpreter.holds_gil);
  auto share = std::make_unique<std::shared_ptr<State>>(state_);
  start_quiet_thread(run, share.get());
  share.release();
}

template <typename Change>
void Watchdog::update(Change change) {
  if (getpid() != state_->owner) return;
  const std::lock_guard lock(state_->mutex);
  change(*state_);
}

void Watchdog::beat() {
  state_->watched = this_thread_id();
  state_->beaten = true;
}

void Watchdog::set_summary(const std::string& summary) {
  update([&](State& state) { state.summary = summary; });
}

void Watchdog::answer() {
  update([](State& state) {
    state.answered = true;
    state.changed.notify_all();
  });
}

void Watchdog::deliver(const std::string& report) {
  update([&](State& state) {
    state.report = report;
    state.changed.notify_all();
  });
}

int Watchdog::reports() const { return state_->reports; }

void Watchdog::stop() {
  update([](State& state) {
    state.stopped = true;
    state.changed.notify_all();
  });
}

}  // namespace pyrobust::runtime
