// The decoder's names: registers, literals and variables.
#include <cmath>

#include "decoder.h"

namespace simulator {
namespace {

constexpr auto kFlush = [](float x) { return std::abs(x) < 0x1p-126f ? std::copysign(0.f, x) : x; };

const std::map<Text, Special> kSpecials = {
    {"%tid.x", Special::thread},      {"%ctaid.x", Special::block},
    {"%ntid.x", Special::block_size}, {"%nctaid.x", Special::grid_size},
    {"%laneid", Special::lane},       {"%warpid", Special::warp},
    {"%lanemask_eq", Special::eq},    {"%lanemask_lt", Special::lt},
    {"%lanemask_le", Special::le},    {"%lanemask_gt", Special::gt},
    {"%lanemask_ge", Special::ge}};

// Grids and blocks have one dimension.
const std::map<Text, u64> kConstants = {{"%tid.y", 0},    {"%tid.z", 0},    {"%ctaid.y", 0},
                                        {"%ctaid.z", 0},  {"%ntid.y", 1},   {"%ntid.z", 1},
                                        {"%nctaid.y", 1}, {"%nctaid.z", 1}, {"WARP_SZ", kLanes}};

}  // namespace

Register Decoder::allocate(bool wide) {
  const Register place{program.register_bytes, wide};
  program.register_bytes += kLanes * (wide ? 8 : 4);
  return place;
}

Register Decoder::literal(u64 bits, bool wide) {
  const auto [entry, is_new] = literals_.try_emplace({bits, wide});
  if (is_new) program.literals.emplace_back(entry->second = allocate(wide), bits);
  return entry->second;
}

Text Decoder::temporary(Type type) {
  const Text name =
      temporary_names_.emplace_back(std::to_string(temporary_names_.size()).insert(0, 1, '#'));
  module_scope_[name] = {Symbol::value, allocate(type.width == 64)};
  return name;
}

Decoder::Symbol Decoder::add_variable(const Declaration& variable) {
  auto& variables = program.variables;
  // All dynamic shared arrays are the same memory.
  for (size_t i = 0; i < variables.size() && !variable.bytes; ++i) {
    if (!variables[i].bytes) return {Symbol::variable, {}, i};
  }
  if (variable.bytes >> (kVariableShift - 1) || (variables.size() + 2) >> (32 - kVariableShift)) {
    fail("too large a variable, or too many: ", variable.name);
  }
  variables.push_back(variable);
  return {Symbol::variable, {}, variables.size() - 1};
}

const Decoder::Symbol* Decoder::find(Text name) {
  const Text family = name.substr(0, name.find_last_not_of("0123456789") + 1);
  for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
    auto found = scope->find(name);
    if (found != scope->end() && found->second.kind != Symbol::family) return &found->second;
    found = scope->find(family);
    if (found != scope->end() && found->second.kind == Symbol::family && family != name) {
      const Register place = allocate(found->second.place.wide);
      return &((*scope)[name] = {Symbol::value, place});
    }
  }
  if (module_scope_.contains(name)) return &module_scope_[name];
  if (module_.variables.contains(name)) {
    return &(module_scope_[name] = add_variable(module_.variables.at(name)));
  }
  if (!kSpecials.contains(name)) return nullptr;
  const Register place = allocate(false);
  program.specials.emplace_back(place, kSpecials.at(name));
  return &(module_scope_[name] = {Symbol::value, place});
}

std::optional<Register> Decoder::find_register(Text name) {
  const Symbol* symbol = find(name);
  return symbol && symbol->kind == Symbol::value ? std::optional(symbol->place) : std::nullopt;
}

bool Decoder::is_kernel_parameter(Text name) {
  const Symbol* symbol = find(name);
  return symbol && symbol->kind == Symbol::variable && symbol->index < program.parameter_count;
}

Register Decoder::target(Text name) {
  if (name == "_") return allocate(true);
  const auto place = find_register(name);
  if (!place) fail("unknown register ", name);
  return *place;
}

Register Decoder::source(Text name, Type type) {
  const bool wide = type.width == 64;
  const auto through = [&](auto function, Register from) {
    const Register converted = allocate(wide);
    add(Lanewise<decltype(function)>::run, {converted, from});
    return converted;
  };
  if (name[0] == '!') return through([](bool x) { return !x; }, source(name.substr(1)));
  if (name[0] == '-' || std::isdigit(name[0])) return literal(literal_bits(name, type), wide);
  if (kConstants.contains(name)) return literal(kConstants.at(name), wide);
  const Operands terms = split(name, "+");
  if (const Symbol* symbol = find(terms[0]); symbol && symbol->kind == Symbol::variable) {
    const u64 offset = terms.size() > 1 ? literal_bits(terms[1], kTypeOf<u64>) : 0;
    return literal(variable_address(symbol->index, program.variables[symbol->index]) + offset,
                   wide);
  }
  const Register place = target(name);
  if (place.wide == wide) return place;
  if (wide) fail(name, " is too narrow");
  return through([](u64 x) { return u32(x); }, place);
}

Instruction& Decoder::add(Handler handler, const std::vector<Register>& registers, Flow flow) {
  Instruction& instruction = program.code.emplace_back(blank_);
  blank_.is_counted = blank_.is_fp64 = false;
  instruction.run = handler;
  instruction.flow = flow;
  for (size_t i = 0; i < registers.size(); ++i) instruction.operands.at(i) = registers[i];
  return instruction;
}

// This also deals with the modifiers that many opcodes share: rounding, .ftz and a float's .sat.
void Decoder::compute(Handler handler, std::span<const Type> types, const Operands& names) {
  if (names.size() != types.size()) unknown();
  const auto is_single = [](Type type) { return type.kind == Type::floating && type.width == 32; };
  const auto apply = [&](auto function, Register to, Register from) {
    add(Lanewise<decltype(function)>::run, {to, from});
    return to;
  };
  const bool flushes = opcode.take("ftz");
  const Register result = target(names[0]);
  const bool is_widened = result.wide && types[0].width < 64;
  if (!result.wide && types[0].width == 64) fail(names[0], " is too narrow");
  std::vector<Register> registers{is_widened ? allocate(false) : result};
  for (size_t i = 1; i < names.size(); ++i) {
    const Register place = source(names[i], types[i]);
    registers.push_back(flushes && is_single(types[i]) ? apply(kFlush, allocate(false), place)
                                                       : place);
  }
  const Text rounding = opcode.take_one_of({"rn", "rz", "rm", "rp"});
  add(handler, registers).rounding = rounding == "rz"   ? FE_TOWARDZERO
                                     : rounding == "rm" ? FE_DOWNWARD
                                     : rounding == "rp" ? FE_UPWARD
                                                        : FE_TONEAREST;
  if (flushes && is_single(types[0])) apply(kFlush, registers[0], registers[0]);
  if (is_single(types[0]) && opcode.take("sat")) {
    apply([](float x) { return x > 0 ? std::min(x, 1.f) : 0.f; }, registers[0], registers[0]);
  }
  if (is_widened && types[0].kind == Type::signed_int) {
    apply([](int32_t x) { return int64_t{x}; }, result, registers[0]);
  } else if (is_widened) {
    apply([](u32 x) { return u64{x}; }, result, registers[0]);
  }
}

}  // namespace simulator
