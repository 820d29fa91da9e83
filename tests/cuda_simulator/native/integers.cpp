// Integer arithmetic. The build defines signed overflow to wrap, as it does in PTX.
#include "decoder.h"

namespace simulator {
namespace {

template <class T>
using Doubled = std::conditional_t<
    std::is_signed_v<T>,
    std::conditional_t<sizeof(T) == 2, int32_t,
                       std::conditional_t<sizeof(T) == 4, int64_t, __int128>>,
    std::conditional_t<sizeof(T) == 2, u32,
                       std::conditional_t<sizeof(T) == 4, u64, unsigned __int128>>>;

template <class T>
bool is_minus_one(T value) {
  return std::is_signed_v<T> && value == T(-1);
}

template <class T>
void decode_product(Decoder& d) {
  using Wide = Doubled<T>;
  if (d.opcode.name == "mul") d.operands.push_back("0");
  if (d.opcode.take("lo")) return d.compute([](T a, T b, T c) -> T { return a * b + c; });
  if (d.opcode.take("hi")) {
    return d.compute([](T a, T b, T c) -> T { return (Wide(a) * b >> 8 * sizeof(T)) + c; });
  }
  if constexpr (sizeof(T) < 8) {
    if (d.opcode.take("wide")) return d.compute([](T a, T b, Wide c) { return Wide(a) * b + c; });
  }
  unknown();
}

template <class T>
void decode_arithmetic(Decoder& d) {
  const Text name = d.opcode.name;
  if (name == "add") return d.compute([](T a, T b) -> T { return a + b; });
  if (name == "sub") return d.compute([](T a, T b) -> T { return a - b; });
  if (name == "mul" || name == "mad") return decode_product<T>(d);
  if (name == "min") return d.compute([](T a, T b) { return a < b ? a : b; });
  if (name == "max") return d.compute([](T a, T b) { return a > b ? a : b; });
  if (name == "neg") return d.compute([](T a) -> T { return -a; });
  if (name == "abs") return d.compute([](T a) -> T { return a > 0 ? a : -a; });
  if (name == "sad") {
    return d.compute([](T a, T b, T c) -> T { return c + (a < b ? b - a : a - b); });
  }
  if (name == "div") {
    return d.compute([](T a, T b) -> T { return !b ? unspecified : is_minus_one(b) ? -a : a / b; });
  }
  if (name == "rem") {
    return d.compute([](T a, T b) -> T { return !b ? unspecified : is_minus_one(b) ? 0 : a % b; });
  }
  unknown();
}

// The part of a word with this index, as a number of T's signedness.
template <class T, int kWidth>
T part(T word, int index) {
  return T(word << (32 - kWidth * (index + 1))) >> (32 - kWidth);
}

template <class A, class B>
void decode_dot_product(Decoder& d) {
  if (d.opcode.name == "dp4a") {
    return d.compute([](A a, B b, u32 sum) {
      for (int i = 0; i < 4; ++i) sum += part<A, 8>(a, i) * part<B, 8>(b, i);
      return sum;
    });
  }
  d.operands.push_back(d.opcode.take_one_of({"lo", "hi"}) == "hi" ? "16" : "0");
  d.compute([](A a, B b, u32 sum, u32 shift) {
    for (int i = 0; i < 2; ++i) sum += part<A, 16>(a, i) * part<B, 8>(b >> shift, i);
    return sum;
  });
}

template <class T>
void decode_product_of_24_bits(Decoder& d) {
  if (d.opcode.name == "mul24") d.operands.push_back("0");
  d.operands.push_back(d.opcode.take_one_of({"lo", "hi"}) == "hi" ? "16" : "0");
  d.compute([](T a, T b, T c, u32 shift) -> T {
    return (int64_t(part<T, 24>(a, 0)) * int64_t(part<T, 24>(b, 0)) >> shift) + c;
  });
}

// add.cc, addc, sub.cc, subc, mad.cc and madc. A subtraction's carry is its borrow.
template <class T>
void decode_with_carry(Decoder& d) {
  const Text name = d.opcode.name, result = d.operands.at(0), sum = d.temporary(kTypeOf<T>);
  const Text carry = name.ends_with('c') ? kCarry : "0";
  Text a = d.operands.at(1), b = d.operands.at(2);
  if (name.starts_with("mad")) {
    const Text product = d.temporary(kTypeOf<T>), addend = d.operands.at(3);
    d.operands = {product, a, b, "0"};
    decode_product<T>(d);
    a = product, b = addend;
  }
  using U = std::make_unsigned_t<T>;
  const bool sets_carry = d.opcode.take("cc");
  if (name.starts_with("sub")) {
    d.compute([](U a, U b, bool c) -> U { return a - b - c; }, {sum, a, b, carry});
    const auto borrows = [](U a, U b, bool c) { return c ? a <= b : a < b; };
    if (sets_carry) d.compute(borrows, {kCarry, a, b, carry});
  } else {
    d.compute([](U a, U b, bool c) -> U { return a + b + c; }, {sum, a, b, carry});
    const auto carries = [](U a, U total, bool c) { return c ? total <= a : total < a; };
    if (sets_carry) d.compute(carries, {kCarry, a, sum, carry});
  }
  d.compute([](U x) { return x; }, {result, sum});
}

}  // namespace

bool decode_integer(Decoder& d) {
  const Text name = d.opcode.name;
  const Type type = d.opcode.take_type();
  if (name == "dp4a" || name == "dp2a") {
    with_type<u32, int32_t>(type, [&]<class A>() {
      with_type<u32, int32_t>(d.opcode.take_type(),
                              [&]<class B>() { decode_dot_product<A, B>(d); });
    });
  } else if (name == "mul24" || name == "mad24") {
    with_type<u32, int32_t>(type, [&]<class T>() { decode_product_of_24_bits<T>(d); });
  } else if (d.opcode.has("cc") || name == "addc" || name == "subc" || name == "madc") {
    with_type<u32, u64, int32_t, int64_t>(type, [&]<class T>() { decode_with_carry<T>(d); });
  } else {
    with_integer(type, [&]<class T>() { decode_arithmetic<T>(d); });
  }
  return true;
}

}  // namespace simulator
