// setp, set, testp and selp.
#include <cmath>

#include "decoder.h"

namespace simulator {
namespace {

// A comparison is the set of outcomes for which it holds: less 1, equal 2, greater 4, unordered 8.
constexpr std::pair<Text, Text> kComparisons[] = {
    {"lt", "1"},   {"eq", "2"},   {"le", "3"},  {"gt", "4"},   {"ne", "5"},   {"ge", "6"},
    {"num", "7"},  {"nan", "8"},  {"ltu", "9"}, {"equ", "10"}, {"leu", "11"}, {"gtu", "12"},
    {"neu", "13"}, {"geu", "14"}, {"lo", "1"},  {"ls", "3"},   {"hi", "4"},   {"hs", "6"}};

Text take_outcomes(Opcode& opcode) {
  for (const auto& [name, outcomes] : kComparisons) {
    if (opcode.take(name)) return outcomes;
  }
  unknown();
}

void compare(Decoder& d, Text result, Type type) {
  const Operands names{result, d.operands.at(1), d.operands.at(2), take_outcomes(d.opcode)};
  with_type<u16, u32, u64, int16_t, int32_t, int64_t, float, double>(type, [&]<class T>() {
    d.compute(
        [](T a, T b, u32 outcomes) -> u32 {
          const u32 outcome = (a < b ? 1 : 0) | (a == b ? 2 : 0) | (a > b ? 4 : 0);
          return ((outcome ? outcome : 8) & outcomes) != 0;
        },
        names);
  });
}

// setp.lt.and p|q, a, b, c sets p to (a < b) and c, and q to !(a < b) and c.
void set_predicates(Decoder& d, const Operands& results, Type type) {
  const Text logic = d.opcode.take_one_of({"and", "or", "xor"});
  if (logic.empty() && results.size() == 1) return compare(d, results[0], type);
  const Text holds = d.temporary(kTypeOf<bool>), other = d.temporary(kTypeOf<bool>);
  compare(d, holds, type);
  d.compute([](bool c) { return c; }, {other, logic.empty() ? "0" : d.operands.at(3)});
  for (size_t i = 0; i < results.size(); ++i) {
    const Operands names{results[i], holds, i ? "1" : "0", other};
    if (logic == "and") {
      d.compute([](bool x, bool flip, bool c) { return x != flip && c; }, names);
    } else if (logic == "or") {
      d.compute([](bool x, bool flip, bool c) { return x != flip || c; }, names);
    } else {
      d.compute([](bool x, bool flip, bool c) { return (x != flip) != c; }, names);
    }
  }
}

template <class T>
void decode_test(Decoder& d) {
  if (d.opcode.take("finite")) return d.compute([](T a) { return std::isfinite(a); });
  if (d.opcode.take("infinite")) return d.compute([](T a) { return std::isinf(a); });
  if (d.opcode.take("number")) return d.compute([](T a) { return !std::isnan(a); });
  if (d.opcode.take("notanumber")) return d.compute([](T a) { return std::isnan(a); });
  unknown();
}

}  // namespace

bool decode_comparison(Decoder& d) {
  const Text name = d.opcode.name;
  if (name == "setp") {
    set_predicates(d, split(d.operands.at(0), "|"), d.opcode.take_type());
  } else if (name == "set") {
    const Type result = d.opcode.take_type();
    if (result.width != 32) unknown();
    const Text holds = d.temporary(kTypeOf<bool>);
    set_predicates(d, {holds}, d.opcode.take_type());
    d.compute([](bool x, u32 yes) { return x ? yes : 0; },
              {d.operands[0], holds, result.kind == Type::floating ? "1.0" : "-1"});
  } else if (name == "testp") {
    with_type<float, double>(d.opcode.take_type(), [&]<class T>() { decode_test<T>(d); });
  } else if (name == "selp") {
    with_width(d.opcode.take_type(),
               [&]<class T>() { d.compute([](T a, T b, u32 first) { return first ? a : b; }); });
  } else {
    return false;
  }
  return true;
}

}  // namespace simulator
