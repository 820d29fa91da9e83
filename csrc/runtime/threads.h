#pragma once

#include <pthread.h>
#include <signal.h>

#include <initializer_list>
#include <system_error>

namespace pyrobust::runtime {

// Starts a detached thread that takes no signal but for its own faults.
inline pthread_t start_quiet_thread(void* (*run)(void*), void* argument) {
  sigset_t blocked, before;
  sigfillset(&blocked);
  for (int fault : {SIGSEGV, SIGBUS, SIGABRT, SIGFPE, SIGILL}) sigdelset(&blocked, fault);
  pthread_sigmask(SIG_SETMASK, &blocked, &before);
  pthread_t thread;
  const int error = pthread_create(&thread, nullptr, run, argument);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (error) throw std::system_error(error, std::generic_category(), "pthread_create");
  pthread_detach(thread);
  return thread;
}

}  // namespace pyrobust::runtime
