// Moves, logic, shifts and bit fields.
#include <algorithm>

#include "decoder.h"

namespace simulator {
namespace {

template <class T>
constexpr u32 kWidth = 8 * sizeof(T);

u64 low_bits(u32 count) { return count >= 64 ? ~u64{0} : (u64{1} << count) - 1; }

// mov can also pack a list such as {low, high} into a register, and unpack one.
template <class T>
void decode_move(Decoder& d, Type type) {
  static constexpr Text kNumbers[] = {"0", "8", "16", "24", "32", "40", "48"};
  const Text to = d.operands.at(0), from = d.operands.at(1);
  if (to[0] != '{' && from[0] != '{') return d.compute([](T x) { return x; });
  const Operands parts = split(trim(to[0] == '{' ? to : from, "{}"), ",");
  const size_t bytes = type.bytes() / parts.size();
  for (size_t i = 0; i < parts.size(); ++i) {
    const Text shift = kNumbers[i * bytes];
    if (to[0] == '{') {
      d.compute([](T whole, u32 by) { return u32(whole >> by); }, {parts[i], from, shift});
    } else {
      d.compute([](T low, u32 part, u32 by) -> T { return (low & low_bits(by)) | T(part) << by; },
                {to, to, parts[i], shift});
    }
  }
}

template <class T>
void decode_logic(Decoder& d, Type type) {
  const Text name = d.opcode.name;
  if (name == "and") return d.compute([](T a, T b) { return a & b; });
  if (name == "or") return d.compute([](T a, T b) { return a | b; });
  if (name == "xor") return d.compute([](T a, T b) { return a ^ b; });
  if (type.kind == Type::predicate) return d.compute([](bool a) { return !a; });
  d.compute([](T a) { return ~a; });
}

template <class T>
void decode_shift(Decoder& d) {
  if (d.opcode.name == "shl") {
    return d.compute([](T a, u32 by) -> T { return by < kWidth<T> ? a << by : 0; });
  }
  d.compute([](T a, u32 by) -> T {
    return std::is_signed_v<T> || by < kWidth<T> ? a >> std::min(by, kWidth<T> - 1) : 0;
  });
}

void decode_funnel_shift(Decoder& d) {
  d.operands.push_back(d.opcode.take_one_of({"wrap", "clamp"}) == "wrap" ? "31" : "-1");
  if (d.opcode.take_one_of({"l", "r"}) == "l") {
    return d.compute([](u32 low, u32 high, u32 by, u32 mask) {
      return u32((u64{high} << 32 | low) << std::min(by & mask, 32u) >> 32);
    });
  }
  d.compute([](u32 low, u32 high, u32 by, u32 mask) {
    return u32((u64{high} << 32 | low) >> std::min(by & mask, 32u));
  });
}

template <class T>
T extract_field(T value, u32 position, u32 length) {
  position &= 255, length &= 255;
  if (length == 0) return 0;
  const u32 inside = position < kWidth<T> ? std::min(length, kWidth<T> - position) : 0;
  const u64 field = inside ? u64(value) >> position & low_bits(inside) : 0;
  const bool sign =
      std::is_signed_v<T> && value >> std::min(position + length - 1, kWidth<T> - 1) & 1;
  return sign ? field | ~low_bits(inside) : field;
}

template <class T>
void decode_field(Decoder& d) {
  using U = std::make_unsigned_t<T>;
  const Text name = d.opcode.name;
  if (name == "popc") return d.compute([](U a) -> u32 { return std::popcount(a); });
  if (name == "clz") return d.compute([](U a) -> u32 { return std::countl_zero(a); });
  if (name == "bfe") {
    return d.compute([](T a, u32 at, u32 length) { return extract_field(a, at, length); });
  }
  if (name == "bfi") {
    return d.compute([](U field, U base, u32 at, u32 length) -> U {
      if ((at &= 255) >= kWidth<U>) return base;
      const U mask = low_bits(length & 255) << at;
      return (base & ~mask) | (field << at & mask);
    });
  }
  if (name == "brev") {
    return d.compute([](U a) {
      U reversed = 0;
      for (u32 i = 0; i < kWidth<U>; ++i) reversed = reversed << 1 | (a >> i & 1);
      return reversed;
    });
  }
  d.operands.push_back(d.opcode.take("shiftamt") ? "1" : "0");
  d.compute([](T a, bool as_shift) -> u32 {
    const u32 zeros = std::countl_zero(U(std::is_signed_v<T> && U(a) >> (kWidth<T> - 1) ? ~a : a));
    return zeros == kWidth<T> ? ~0u : as_shift ? zeros : kWidth<T> - 1 - zeros;
  });
}

u32 permute_bytes(u32 low, u32 high, u32 selectors) {
  u32 result = 0;
  for (int i = 0; i < 4; ++i, selectors >>= 4) {
    const int8_t byte = (selectors & 4 ? high : low) >> 8 * (selectors & 3);
    result |= u32(uint8_t(selectors & 8 ? byte >> 7 : byte)) << 8 * i;
  }
  return result;
}

u32 look_up_bits(u32 a, u32 b, u32 c, u32 table) {
  u32 result = 0;
  for (int row = 0; row < 8; ++row) {
    if (table >> row & 1) result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
  }
  return result;
}

}  // namespace

bool decode_bits(Decoder& d) {
  const Text name = d.opcode.name;
  const auto is = [&](std::initializer_list<Text> names) {
    return std::ranges::count(names, name);
  };
  const auto words_only = [&] { with_type<u32>(d.opcode.take_type(), []<class>() {}); };
  if (is({"mov", "cvta"})) {
    // An address is the same in its own space as in the generic one.
    if (name == "cvta") d.opcode.take("to"), d.opcode.take_space();
    const Type type = d.opcode.take_type();
    if (type.kind == Type::predicate) return d.compute([](bool x) { return x; }), true;
    with_width(type, [&]<class T>() { decode_move<T>(d, type); });
  } else if (is({"and", "or", "xor", "not"})) {
    const Type type = d.opcode.take_type();
    // True may be written as -1, but registers hold it as 1.
    if (type.kind == Type::predicate) std::ranges::replace(d.operands, "-1", "1");
    with_width(type, [&]<class T>() { decode_logic<T>(d, type); });
  } else if (is({"shl", "shr"})) {
    with_integer(d.opcode.take_type(), [&]<class T>() { decode_shift<T>(d); });
  } else if (is({"popc", "clz", "bfe", "bfi", "brev", "bfind"})) {
    with_type<u32, u64, int32_t, int64_t>(d.opcode.take_type(),
                                          [&]<class T>() { decode_field<T>(d); });
  } else if (name == "shf") {
    words_only();
    decode_funnel_shift(d);
  } else if (name == "prmt") {
    words_only();
    d.compute([](u32 a, u32 b, u32 c) { return permute_bytes(a, b, c); });
  } else if (name == "lop3") {
    words_only();
    d.compute([](u32 a, u32 b, u32 c, u32 table) { return look_up_bits(a, b, c, table); });
  } else if (name == "bmsk") {
    words_only();
    d.operands.push_back(d.opcode.take_one_of({"wrap", "clamp"}) == "wrap" ? "31" : "-1");
    d.compute([](u32 at, u32 length, u32 mask) -> u32 {
      return low_bits(length & mask) << std::min(at & mask, 32u);
    });
  } else {
    return false;
  }
  return true;
}

}  // namespace simulator
