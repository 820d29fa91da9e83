// The lines of a crash record. Nothing here allocates, so a signal handler may call it.
#pragma once

#include <string>

namespace pyrobust::runtime {

void write_text(int fd, const char* text);
// "signal NUMBER SENT_FROM_OUTSIDE", in hexadecimal.
void write_signal(int fd, int number, bool from_outside);
// "frame OFFSET LIBRARY" for each frame of the calling thread, innermost first.
void write_native_stack(int fd);
// Loads the unwinder, which allocates the first time that it runs.
void prepare_native_stack();

// For the reader of a record. Gives back a name that is not mangled as it is.
std::string demangle(const std::string& symbol);

}  // namespace pyrobust::runtime
