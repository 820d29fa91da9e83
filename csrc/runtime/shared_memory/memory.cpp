#include "runtime/shared_memory/memory.h"

#include <malloc.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <system_error>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace pyrobust::runtime {
namespace {

// A batch this large will have left the cache before the trainer reads it.
constexpr std::size_t kBypassCacheBytes = 4 << 20;

// Ordinary stores would first read each line of the target from memory.
void copy_past_cache(char* to, const char* from, std::size_t bytes) {
#ifdef __SSE2__
  constexpr std::size_t kLine = 64;
  const std::size_t head = std::min(bytes, -reinterpret_cast<std::uintptr_t>(to) % kLine);
  std::memcpy(to, from, head);
  to += head, from += head, bytes -= head;
  for (; bytes >= kLine; to += kLine, from += kLine, bytes -= kLine) {
    for (int i = 0; i < 4; ++i) {
      _mm_stream_si128(reinterpret_cast<__m128i*>(to) + i,
                       _mm_loadu_si128(reinterpret_cast<const __m128i*>(from) + i));
    }
  }
  _mm_sfence();
#endif
  std::memcpy(to, from, bytes);
}

}  // namespace

int memory_file(const char* name) {
  constexpr unsigned kCloseOnExec = 1;  // MFD_CLOEXEC
  const long fd = syscall(SYS_memfd_create, name, kCloseOnExec);
  if (fd < 0) {
    const int error = errno;
    throw std::system_error(error, std::generic_category(), "memfd_create");
  }
  return static_cast<int>(fd);
}

Mapping::Mapping(int fd, std::size_t size, std::size_t resident) : size_(size) {
  void* address = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  if (address == MAP_FAILED) throw std::system_error(errno, std::generic_category(), "mmap");
  data_ = static_cast<std::uint8_t*>(address);
  constexpr int kPopulateWrite = 23;  // MADV_POPULATE_WRITE, which old headers lack
  if (resident) madvise(address, resident, kPopulateWrite);  // old kernels fault page by page
}

Mapping::~Mapping() { munmap(data_, size_); }

void concatenate(std::uintptr_t target, const std::vector<std::uintptr_t>& sources,
                 std::size_t bytes) {
  const bool large = bytes * sources.size() >= kBypassCacheBytes;
  auto* to = reinterpret_cast<char*>(target);
  for (const std::uintptr_t source : sources) {
    const auto* from = reinterpret_cast<const char*>(source);
    if (large) {
      copy_past_cache(to, from, bytes);
    } else {
      std::memcpy(to, from, bytes);
    }
    to += bytes;
  }
}

void keep_freed_memory() {
#ifdef M_MMAP_THRESHOLD
  mallopt(M_MMAP_THRESHOLD, 32 << 20);  // glibc's largest
  mallopt(M_TRIM_THRESHOLD, 512 << 20);
#endif
}

}  // namespace pyrobust::runtime
