// How a function of libc is replaced.
#pragma once

#include <dlfcn.h>

#include <cerrno>

#define PYROBUST_EXPORT extern "C" __attribute__((visibility("default")))

// The label keeps clear of the declaration in libc's headers, which differs from release to
// release.
#define PYROBUST_REPLACE(type, name, parameters)                  \
  PYROBUST_EXPORT type replaced_##name parameters __asm__(#name); \
  type replaced_##name parameters

#define PYROBUST_ALIAS(name, original)                                         \
  PYROBUST_EXPORT decltype(replaced_##original) replaced_##name __asm__(#name) \
      __attribute__((alias(#original)))

// libc's own function, inside its replacement.
#define PYROBUST_NEXT(name)                                    \
  ([] {                                                        \
    static void* next;                                         \
    if (!next) next = dlsym(RTLD_NEXT, #name);                 \
    return reinterpret_cast<decltype(&replaced_##name)>(next); \
  }())

namespace pyrobust::write_guard {

inline long as_libc(long result) {
  if (result < 0) errno = -result;
  return result < 0 ? -1 : result;
}

}  // namespace pyrobust::write_guard
