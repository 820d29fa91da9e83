#include "runtime/crash/record.h"

#include <cxxabi.h>
#include <dlfcn.h>
#include <execinfo.h>
#include <link.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <memory>

namespace pyrobust::runtime {
namespace {

constexpr int kMaxFrames = 64;

void write_hex(int fd, std::uintptr_t value) {
  char text[2 * sizeof(value) + 2] = {};
  char* first = text + sizeof(text) - 2;
  *first = ' ';
  do {
    *--first = "0123456789abcdef"[value % 16];
    value /= 16;
  } while (value);
  write_text(fd, first);
}

}  // namespace

void write_text(int fd, const char* text) {
  [[maybe_unused]] const auto written = write(fd, text, std::strlen(text));
}

void write_signal(int fd, int number, bool from_outside) {
  write_text(fd, "signal ");
  write_hex(fd, number);
  write_hex(fd, from_outside);
  write_text(fd, "\n");
}

void write_native_stack(int fd) {
  void* frames[kMaxFrames];
  const int count = backtrace(frames, kMaxFrames);
  for (int i = 0; i < count; ++i) {
    Dl_info info;
    link_map* library = nullptr;
    const bool known =
        dladdr1(frames[i], &info, reinterpret_cast<void**>(&library), RTLD_DL_LINKMAP) && library;
    write_text(fd, "frame ");
    write_hex(fd, reinterpret_cast<std::uintptr_t>(frames[i]) - (known ? library->l_addr : 0));
    write_text(fd, known ? library->l_name : "?");  // the executable's name is empty
    write_text(fd, "\n");
  }
}

void prepare_native_stack() {
  void* frame;
  backtrace(&frame, 1);
}

std::string demangle(const std::string& symbol) {
  if (symbol.rfind("_Z", 0) != 0) return symbol;
  const std::unique_ptr<char, void (*)(void*)> name(
      abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr), std::free);
  return name ? name.get() : symbol;
}

}  // namespace pyrobust::runtime
