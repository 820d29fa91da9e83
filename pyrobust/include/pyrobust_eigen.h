// Makes a failed Eigen assertion throw instead of abort, even under NDEBUG. pybind11 raises it as a
// RuntimeError. It must come before Eigen, as it does with the flag `-include pyrobust_eigen.h`.
#pragma once

#if defined(__cplusplus)  // a build may pass the flag to its C files too

#if defined(eigen_assert)
#error "eigen_assert is defined already: include pyrobust_eigen.h first, or pass it to -include"
#endif

#include <stdexcept>
#include <string>

namespace pyrobust {

struct EigenAssertion : std::runtime_error {
  using std::runtime_error::runtime_error;
};

[[noreturn]] __attribute__((cold, noinline)) inline void fail_eigen_assertion(
    const char* condition, const char* file, int line, const char* function) {
  throw EigenAssertion(std::string(file) + ":" + std::to_string(line) +
                       ": Eigen's assertion failed: " + condition + "\n  in " + function);
}

}  // namespace pyrobust

#if defined(__CUDA_ARCH__)  // device code cannot throw
#define eigen_assert(...) static_cast<void>(sizeof(!(__VA_ARGS__)))
#else
#define eigen_assert(...)     \
  ((__VA_ARGS__)              \
       ? static_cast<void>(0) \
       : ::pyrobust::fail_eigen_assertion(#__VA_ARGS__, __FILE__, __LINE__, __PRETTY_FUNCTION__))
#endif

#endif
