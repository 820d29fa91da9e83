#include "runtime/crash/lifeline.h"

#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>

#include "runtime/threads.h"

namespace pyrobust::runtime {
namespace {

constexpr int kLookEveryMs = 200;
constexpr long kPidfdOpen = 434;  // SYS_pidfd_open, which the headers of a wheel's build lack

pid_t trainer;
bool is_parent;
int trainer_fd = -1;

bool trainer_is_gone() {
  return is_parent ? getppid() != trainer : kill(trainer, 0) != 0 && errno == ESRCH;
}

void* watch(void*) {
  pollfd ended = {trainer_fd, POLLIN, 0};  // without a descriptor, poll only sleeps
  while (!trainer_is_gone()) {
    if (poll(&ended, 1, kLookEveryMs) <= 0) continue;
    if (!is_parent && !(ended.revents & POLLNVAL)) break;
    ended.fd = -1;  // the dataset may have closed it, and a parent's death is seen without it
  }
  kill(-getpid(), SIGKILL);
  kill(getpid(), SIGKILL);
  return nullptr;
}

}  // namespace

void die_with(int trainer_pid) {
  trainer = trainer_pid;
  is_parent = getppid() == trainer;
  trainer_fd = static_cast<int>(syscall(kPidfdOpen, trainer, 0));
  start_quiet_thread(watch, nullptr);
}

}  // namespace pyrobust::runtime
