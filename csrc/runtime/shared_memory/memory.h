// The memory that batches travel in.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace pyrobust::runtime {

// A file in memory. Python lacks this call if it was built against an old glibc, as conda's is.
// Throws std::system_error.
int memory_file(const char* name);

// A shared mapping of a file. Unlike Python's mmap, it keeps no descriptor.
class Mapping {
 public:
  // The first `resident` bytes are paged in at once. Throws std::system_error.
  Mapping(int fd, std::size_t size, std::size_t resident);
  ~Mapping();
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;

  std::uint8_t* data() const { return data_; }
  std::size_t size() const { return size_; }

 private:
  std::uint8_t* data_;
  std::size_t size_;
};

// Copies `bytes` from each source to consecutive places in `target`.
void concatenate(std::uintptr_t target, const std::vector<std::uintptr_t>& sources,
                 std::size_t bytes);

// Makes malloc keep freed memory, so that each batch's samples are not paged in afresh.
void keep_freed_memory();

}  // namespace pyrobust::runtime
