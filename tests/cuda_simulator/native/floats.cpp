// Floating-point arithmetic. An approximate instruction gives the host's best answer, which can
// differ from a GPU's in the last bits.
#include <cmath>

#include "decoder.h"

namespace simulator {
namespace {

// A GPU's float32 arithmetic gives only one NaN.
float result(float x) { return x == x ? x : std::bit_cast<float>(0x7fffffff); }
double result(double x) { return x; }

// NaN loses, and -0 is less than +0.
template <class T>
T least(T a, T b) {
  return a < b || b != b || (a == b && std::signbit(a)) ? a : b;
}

template <class T>
void decode_arithmetic(Decoder& d) {
  const Text name = d.opcode.name;
  d.opcode.take_one_of({"approx", "full"});
  if (name == "add") return d.compute([](T a, T b) { return result(a + b); });
  if (name == "sub") return d.compute([](T a, T b) { return result(a - b); });
  if (name == "mul") return d.compute([](T a, T b) { return result(a * b); });
  if (name == "div") return d.compute([](T a, T b) { return result(a / b); });
  if (name == "fma" || name == "mad") {
    return d.compute([](T a, T b, T c) { return result(std::fma(a, b, c)); });
  }
  if (name == "min") return d.compute([](T a, T b) { return result(least(a, b)); });
  if (name == "max") return d.compute([](T a, T b) { return result(-least(-a, -b)); });
  if (name == "neg") return d.compute([](T a) { return -a; });
  if (name == "abs") return d.compute([](T a) { return std::abs(a); });
  if (name == "copysign") return d.compute([](T sign, T a) { return std::copysign(a, sign); });
  if (name == "rcp") return d.compute([](T a) { return result(1 / a); });
  if (name == "sqrt") return d.compute([](T a) { return result(std::sqrt(a)); });
  if (name == "rsqrt") return d.compute([](T a) { return result(T(1 / std::sqrt(double{a}))); });
  if (name == "ex2") return d.compute([](T a) { return result(std::exp2(a)); });
  if (name == "lg2") return d.compute([](T a) { return result(std::log2(a)); });
  if (name == "sin") return d.compute([](T a) { return result(std::sin(a)); });
  if (name == "cos") return d.compute([](T a) { return result(std::cos(a)); });
  if (name == "tanh") return d.compute([](T a) { return result(std::tanh(a)); });
  unknown();
}

}  // namespace

bool decode_float(Decoder& d) {
  if (!d.opcode.has("f32") && !d.opcode.has("f64")) return false;
  with_type<float, double>(d.opcode.take_type(), [&]<class T>() { decode_arithmetic<T>(d); });
  return true;
}

}  // namespace simulator
