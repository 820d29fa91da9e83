#include "runtime/crash/handler.h"

#include <dlfcn.h>
#include <semaphore.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <atomic>

#include "runtime/crash/record.h"
#include "runtime/threads.h"

namespace pyrobust::runtime {
namespace {

constexpr int kFatalSignals[] = {SIGSEGV, SIGBUS, SIGABRT, SIGFPE, SIGILL, SIGTRAP, SIGSYS};
constexpr unsigned kDeadlineSeconds = 3;
constexpr size_t kSignalStackBytes = 256 << 10;

Settings settings;
pid_t owner;  // a forked child has the handlers but no scribe
struct sigaction previous[NSIG];
std::atomic<bool> armed;
std::atomic<pthread_t> loading_thread, dying_thread;
std::atomic<int> cause;
pthread_t scribe;
sem_t scribe_wanted, scribe_done;

void handle(int number, void (*handler)(int, siginfo_t*, void*), struct sigaction* old = nullptr) {
  struct sigaction action = {};
  action.sa_sigaction = handler;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER;
  sigaction(number, &action, old);
}

void unblock(int number) {
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, number);
  pthread_sigmask(SIG_UNBLOCK, &only, nullptr);
}

void raise_by_default(int number) {
  signal(number, SIG_DFL);
  unblock(number);
  raise(number);
}

// Ends the process with the signal that began its death.
void die() {
  if (cause == hang_signal()) raise(SIGKILL);
  rlimit core;
  // A crash collector behind a pipe ignores the limit, and takes seconds over each worker.
  if (settings.in_worker && getrlimit(RLIMIT_CORE, &core) == 0 && core.rlim_cur == 0) {
    prctl(PR_SET_DUMPABLE, 0);
  }
  if (!settings.in_worker) {
    sigaction(cause, &previous[cause], nullptr);
    raise(cause);
  }
  raise_by_default(cause);
}

void abandon_report(int, siginfo_t*, void*) {
  if (!settings.in_worker) {
    write_text(STDERR_FILENO,
               "pyrobust: the process crashed while it loaded a sample, and is too damaged to say "
               "which. Set num_workers=1 to find out.\n");
  }
  die();
}

void pass_on(int number, siginfo_t* info, void* context) {
  const struct sigaction& old = previous[number];
  if (old.sa_handler == SIG_DFL) {
    raise_by_default(number);
  } else if (old.sa_flags & SA_SIGINFO) {
    old.sa_sigaction(number, info, context);
  } else if (old.sa_handler != SIG_IGN) {
    old.sa_handler(number);
  }
}

void on_signal(int number, siginfo_t* info, void* context) {
  const bool from_outside = info->si_code <= 0 && info->si_pid != getpid();
  if (getpid() != owner || (!settings.in_worker && !dying_thread && (!armed || from_outside))) {
    return pass_on(number, info, context);
  }
  const pthread_t self = pthread_self();
  if (number == hang_signal() && self != loading_thread) {
    pthread_kill(loading_thread, number);
    return;
  }
  if (pthread_t first = 0; !dying_thread.compare_exchange_strong(first, self)) {
    if (self != first && self != scribe) {  // another thread reports: keep out of its way
      settings.release_interpreter();
      for (;;) pause();
    }
    if (number != hang_signal()) abandon_report(number, info, context);
    return;
  }

  cause = number;
  handle(SIGALRM, abandon_report);
  unblock(SIGALRM);
  alarm(kDeadlineSeconds);
  write_signal(settings.record_fd, number, from_outside);
  write_native_stack(settings.record_fd);
  if (settings.in_worker) raise(python_stack_signal());

  if (self != loading_thread) {  // it may hold the GIL while it waits for this thread
    handle(hang_signal(), on_signal);
    pthread_kill(loading_thread, hang_signal());
  }
  settings.release_interpreter();
  sem_post(&scribe_wanted);
  while (sem_wait(&scribe_done) != 0) continue;
  die();
}

void* run_scribe(void*) {
  while (sem_wait(&scribe_wanted) != 0) continue;
  settings.describe(static_cast<unsigned long>(dying_thread.load()));
  sem_post(&scribe_done);
  return nullptr;
}

// A stack overflow leaves no room for the handler.
class SignalStack {
 public:
  SignalStack() {
    stack_.ss_size = kSignalStackBytes;
    stack_.ss_sp = mmap(nullptr, stack_.ss_size, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
    use();
  }
  ~SignalStack() {
    if (stack_.ss_sp == MAP_FAILED) return;
    stack_.ss_flags = SS_DISABLE;
    sigaltstack(&stack_, nullptr);
    munmap(stack_.ss_sp, stack_.ss_size);
  }
  void use() const {
    if (stack_.ss_sp != MAP_FAILED) sigaltstack(&stack_, nullptr);
  }

 private:
  stack_t stack_ = {};
};

const SignalStack& signal_stack() {
  thread_local const SignalStack stack;
  return stack;
}

}  // namespace

int hang_signal() { return SIGRTMIN + 11; }
int python_stack_signal() { return SIGRTMIN + 12; }

void install(const Settings& wanted) {
  const bool inherited = owner != 0;
  settings = wanted;
  owner = getpid();
  armed = false;
  loading_thread = pthread_self();
  prepare_native_stack();
  signal_stack().use();
  sem_init(&scribe_wanted, 0, 0);
  sem_init(&scribe_done, 0, 0);
  scribe = start_quiet_thread(run_scribe, nullptr);
  if (settings.in_worker) {
    for (int number : kFatalSignals) {
      previous[number] = {};
      handle(number, on_signal);
    }
    handle(hang_signal(), on_signal);
    unblock(hang_signal());
  } else {
    // A Java machine takes faults as part of its ordinary work.
    const bool has_java = dlopen("libjvm.so", RTLD_LAZY | RTLD_NOLOAD) != nullptr;
    for (int number : kFatalSignals) {
      // A forked child has the handlers already, unless something has taken them off since.
      struct sigaction now = {};
      sigaction(number, nullptr, &now);
      if (inherited && now.sa_handler != SIG_DFL) continue;
      if (!has_java || number == SIGABRT) handle(number, on_signal, &previous[number]);
    }
  }
}

void arm(bool loading) {
  if (loading) {
    signal_stack();
    loading_thread = pthread_self();
  }
  armed = loading;
}

}  // namespace pyrobust::runtime
