// confine [--no-seccomp] PROGRAM...: runs it as a container would, with no root and no namespaces.
// confine --write FILE: overwrites it. Built statically, so no library can be preloaded.
#include <grp.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <linux/securebits.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstdio>
#include <cstring>

// It may still read everything, since Python may be installed in root's home.
bool become_nobody() {
  __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
  const unsigned reading = 1 << CAP_DAC_READ_SEARCH;
  __user_cap_data_struct kept[2] = {{reading, reading, reading}, {}};
  return !prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP) && !setgroups(0, nullptr) &&
         !setgid(65534) && !setuid(65534) && !syscall(SYS_capset, &header, kept) &&
         !prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_DAC_READ_SEARCH, 0, 0);
}

bool forbid(unsigned call) {
  sock_filter steps[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  const sock_fprog program = {4, steps};
  return !prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) &&
         !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program);
}

int main(int, char** words) {
  if (!std::strcmp(*++words, "--write")) {
    FILE* file = std::fopen(words[1], "w");
    return !file || std::fputs("static", file) < 0 || std::fclose(file);
  }
  if (!std::strcmp(*words, "--no-seccomp") && !(++words, forbid(SYS_seccomp))) return 77;
  if (!getuid() && !become_nobody()) return 77;
  if (!forbid(SYS_unshare) || !forbid(SYS_setns) || !forbid(SYS_mount)) return 77;
  return execv(*words, words);
}
