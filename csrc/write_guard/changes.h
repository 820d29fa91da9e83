// Every call that changes a file, done on the layer. Each gives what the system call would.
//
// The rule: a real file is touched only if this program made it.
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include "write_guard/layer.h"

namespace pyrobust::write_guard {

// The answer to another process's call that needs no guard.
constexpr long kLeaveToKernel = -10'000;
constexpr int kWritingFlags = O_WRONLY | O_RDWR | O_CREAT | O_TRUNC;

long open_file(Name name, int flags, mode_t mode);
long make_folder(Name name, mode_t mode);
long make_node(Name name, mode_t mode, dev_t device);
long make_symbolic_link(const char* target, Name name);
long make_hard_link(Name from, Name to, int flags);
long bind_socket(int socket, const sockaddr_un& address);
long remove_entry(Name name, int flags);
long rename_entry(Name from, Name to, unsigned flags);
long truncate_file(Name name, off_t size);

// For these, a null path names the descriptor's own file.
long set_mode(Name name, mode_t mode);
long set_times(Name name, const timespec* times, int flags);

}  // namespace pyrobust::write_guard
