// libc's functions that start a program, load a library or name a socket.
#include <alloca.h>
#include <unistd.h>

#include "write_guard/changes.h"
#include "write_guard/replace.h"

namespace pyrobust::write_guard {
namespace {

using Text = const char*;
using Texts = const char* const*;

constexpr char kPreload[] = "LD_PRELOAD=";

// A child stays guarded, whatever environment it is given. A bare name is for PATH to find.
template <class Start>
int start(Text program, Texts environment, Start next) {
  size_t count = 0, kept = 0;
  while (environment && environment[count]) ++count;
  Text* variables = static_cast<Text*>(alloca((count + 2) * sizeof(Text)));
  Path preload(kPreload);
  for (size_t at = 0; at < count; ++at) {
    const bool is_preload = !std::strncmp(environment[at], kPreload, sizeof kPreload - 1);
    is_preload ? void(preload.keep(0).add(environment[at]))
               : void(variables[kept++] = environment[at]);
  }
  if (!std::strstr(preload.text(), library().text())) preload.add(" ").add(library());
  variables[kept] = preload.text(), variables[kept + 1] = nullptr;
  const ForReading file({AT_FDCWD, program}, true);
  const bool is_on_path = !std::strchr(program, '/');
  return next(is_on_path ? program : file.path, variables);
}

__attribute__((noinline)) Text library_to_load(Text path) {
  static thread_local char actual[Path::kRoom];
  if (!path || !std::strchr(path, '/') || std::strchr(path, '$')) return path;
  const ForReading file({AT_FDCWD, path}, true);
  return file.place.is_plain || file.place.state == State::kMissing
             ? path
             : std::strcpy(actual, file.path);
}

// With its path ended, which the kernel does not ask for.
struct FileAddress {
  FileAddress(const sockaddr* given, socklen_t size) {
    if (given && size <= sizeof address) std::memcpy(&address, given, size);
  }
  bool names_file() const { return address.sun_family == AF_UNIX && address.sun_path[0]; }

  sockaddr_un address = {};
  char end = 0;
};

}  // namespace

PYROBUST_REPLACE(int, execve, (Text program, Texts arguments, Texts environment)) {
  return start(program, environment, [&](Text path, Texts variables) {
    return as_libc(sys(SYS_execve, path, arguments, variables));
  });
}
PYROBUST_REPLACE(int, execvpe, (Text program, Texts arguments, Texts environment)) {
  return start(program, environment, [&](Text path, Texts variables) {
    return PYROBUST_NEXT(execvpe)(path, arguments, variables);
  });
}
PYROBUST_REPLACE(int, execv, (Text program, Texts arguments)) {
  return replaced_execve(program, arguments, environ);
}
PYROBUST_REPLACE(int, execvp, (Text program, Texts arguments)) {
  return replaced_execvpe(program, arguments, environ);
}
PYROBUST_REPLACE(int, posix_spawn,
                 (pid_t * child, Text program, void* actions, void* attributes, Texts arguments,
                  Texts environment)) {
  return start(program, environment, [&](Text path, Texts variables) {
    return PYROBUST_NEXT(posix_spawn)(child, path, actions, attributes, arguments, variables);
  });
}
PYROBUST_REPLACE(int, posix_spawnp,
                 (pid_t * child, Text program, void* actions, void* attributes, Texts arguments,
                  Texts environment)) {
  return start(program, environment, [&](Text path, Texts variables) {
    return PYROBUST_NEXT(posix_spawnp)(child, path, actions, attributes, arguments, variables);
  });
}

// This must end in a tail call: dlopen searches the RUNPATH of the library that it returns to.
PYROBUST_REPLACE(void*, dlopen, (Text path, int flags)) {
  return PYROBUST_NEXT(dlopen)(library_to_load(path), flags);
}

PYROBUST_REPLACE(int, bind, (int socket, const sockaddr* given, socklen_t size)) {
  const FileAddress file(given, size);
  if (file.names_file()) return as_libc(bind_socket(socket, file.address));
  return PYROBUST_NEXT(bind)(socket, given, size);
}
PYROBUST_REPLACE(int, connect, (int socket, const sockaddr* given, socklen_t size)) {
  FileAddress file(given, size);
  if (!file.names_file()) return PYROBUST_NEXT(connect)(socket, given, size);
  const Path path(ForReading({AT_FDCWD, file.address.sun_path}, true).path);
  if (path.size() >= sizeof file.address.sun_path) return as_libc(-ENAMETOOLONG);
  std::memcpy(file.address.sun_path, path.text(), path.size() + 1);
  return PYROBUST_NEXT(connect)(socket, reinterpret_cast<sockaddr*>(&file), sizeof file.address);
}

}  // namespace pyrobust::write_guard
