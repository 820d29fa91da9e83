// cvt. It takes two steps, of which the first widens the source and loses nothing.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cmath>
#include <limits>
#include <utility>

#include "decoder.h"

namespace simulator {
namespace {

template <class Visit>
void with_any_integer(Type type, const Visit& visit) {
  with_type<uint8_t, u16, u32, u64, int8_t, int16_t, int32_t, int64_t>(type, visit);
}

bool is_float(Type type) { return type.kind == Type::floating || type.kind == Type::bfloat; }

template <class To>
To saturated(double x) {
  using Limits = std::numeric_limits<To>;
  if (x != x) return sizeof(To) == 8 ? To(u64{1} << 63) : 0;
  return x <= double(Limits::min())   ? Limits::min()
         : x >= double(Limits::max()) ? Limits::max()
                                      : To(x);
}

// The name of a register that holds the source as a double, rounded to a whole number if asked.
Text exact_double(Decoder& d, Type from) {
  const Text exact = d.temporary(kTypeOf<double>);
  const Operands names{exact, d.operands.at(1)}, in_place{exact, exact};
  // Rounding and saturation are for the last step, but flushing is for both.
  const Opcode whole = std::exchange(d.opcode, Opcode(d.opcode.has("ftz") ? "cvt.ftz" : "cvt"));
  if (from.kind == Type::bfloat) {
    d.compute([](u32 x) -> double { return std::bit_cast<float>(x << 16); }, names);
  } else if (from.width == 16) {
    d.compute([](u16 x) -> double { return __half2float(__half_raw{x}); }, names);
  } else {
    with_type<float, double>(
        from, [&]<class From>() { d.compute([](From x) -> double { return x; }, names); });
  }
  if (whole.has("rni")) d.compute([](double x) { return std::nearbyint(x); }, in_place);
  if (whole.has("rzi")) d.compute([](double x) { return std::trunc(x); }, in_place);
  if (whole.has("rmi")) d.compute([](double x) { return std::floor(x); }, in_place);
  if (whole.has("rpi")) d.compute([](double x) { return std::ceil(x); }, in_place);
  d.opcode = whole;
  d.opcode.take_one_of({"rni", "rzi", "rmi", "rpi"});
  return exact;
}

void convert_float(Decoder& d, Type to, Type from) {
  const Operands names{d.operands.at(0), exact_double(d, from)};
  if (!is_float(to)) {
    d.opcode.take("sat");
    return with_any_integer(
        to, [&]<class To>() { d.compute([](double x) { return saturated<To>(x); }, names); });
  }
  if (to.width > 16) {
    return with_type<float, double>(
        to, [&]<class To>() { d.compute([](double x) { return To(x); }, names); });
  }
  if (!d.opcode.take("rn")) unknown();
  if (to.kind == Type::bfloat) {
    return d.compute([](double x) { return __nv_bfloat16_raw(__double2bfloat16(x)).x; }, names);
  }
  d.compute([](double x) { return __half_raw(__double2half(x)).x; }, names);
}

template <class Exact>
void convert_integer(Decoder& d, Type to, const Operands& names) {
  if (is_float(to)) {
    return with_type<float, double>(
        to, [&]<class To>() { d.compute([](Exact x) { return To(x); }, names); });
  }
  with_any_integer(to, [&]<class To>() {
    if (!d.opcode.take("sat")) return d.compute([](Exact x) { return To(x); }, names);
    d.compute(
        [](Exact x) {
          using Limits = std::numeric_limits<To>;
          return std::in_range<To>(x) ? To(x) : x > 0 ? Limits::max() : Limits::min();
        },
        names);
  });
}

// cvt.pack.sat.u8.s32.b32 d, a, b, c shifts c up, and puts a and b below it.
void pack(Decoder& d) {
  const Type to = d.opcode.take_type();
  if (!d.opcode.take("sat") || !d.opcode.take("s32")) unknown();
  if (!d.opcode.take("b32")) d.operands.push_back("0");
  with_type<uint8_t, int8_t, u16, int16_t>(to, [&]<class To>() {
    d.compute([](int32_t a, int32_t b, u32 c) -> u32 {
      using Bits = std::make_unsigned_t<To>;
      constexpr int kWidth = 8 * sizeof(To);
      return (u64{c} << kWidth | Bits(saturated<To>(a))) << kWidth | Bits(saturated<To>(b));
    });
  });
}

}  // namespace

bool decode_conversion(Decoder& d) {
  if (d.opcode.name != "cvt") return false;
  if (d.opcode.take("pack")) return pack(d), true;
  const Type to = d.opcode.take_type(), from = d.opcode.take_type();
  if (is_float(from)) return convert_float(d, to, from), true;
  with_any_integer(from, [&]<class From>() {
    // For speed, what fits in 32 bits stays there.
    using Exact = std::conditional_t<(sizeof(From) < 4), int32_t, From>;
    Text exact = d.operands.at(1);
    if constexpr (sizeof(From) < 4) {
      const Opcode whole = std::exchange(d.opcode, Opcode("cvt"));
      exact = d.temporary(kTypeOf<Exact>);
      d.compute([](From x) -> Exact { return x; }, {exact, d.operands[1]});
      d.opcode = whole;
    }
    convert_integer<Exact>(d, to, {d.operands[0], exact});
  });
  return true;
}

}  // namespace simulator
