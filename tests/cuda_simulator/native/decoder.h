// Turns PTX statements into instructions. Each family of opcodes has a file of its own.
#pragma once

#include <deque>
#include <span>
#include <tuple>
#include <unordered_map>

#include "fault.h"
#include "launch.h"

namespace simulator {

using u16 = uint16_t;
using u32 = uint32_t;
using u64 = uint64_t;
using Operands = std::vector<Text>;

constexpr Text kCarry = "#carry";  // the register that add.cc sets

[[noreturn]] inline void unknown() { fail("unknown instruction"); }

template <class T>
constexpr Type kTypeOf = {std::is_floating_point_v<T> ? Type::floating
                          : std::is_signed_v<T>       ? Type::signed_int
                                                      : Type::unsigned_int,
                          8 * sizeof(T)};

// Calls `visit.operator()<T>()` with the one of `Types` that `type` names.
template <class... Types, class Visit>
void with_type(Type type, const Visit& visit) {
  const auto kind = type.kind == Type::bits ? Type::unsigned_int : type.kind;
  const auto attempt = [&]<class T>() {
    if (kTypeOf<T>.kind != kind || kTypeOf<T>.width != type.width) return false;
    visit.template operator()<T>();
    return true;
  };
  if (!(attempt.template operator()<Types>() || ...)) unknown();
}

template <class Visit>
void with_integer(Type type, const Visit& visit) {
  with_type<u16, u32, u64, int16_t, int32_t, int64_t>(type, visit);
}

// For work that is the same for all types of one width.
template <class Visit>
void with_width(Type type, const Visit& visit) {
  with_type<u32, u64>({Type::bits, type.width == 64 ? 64 : 32}, visit);
}

// The handler that applies a lambda to each lane, and the types of its result and arguments.
template <class Function, class Signature = decltype(&Function::operator())>
struct Lanewise;

template <class Function, class Result, class... Arguments>
struct Lanewise<Function, Result (Function::*)(Arguments...) const> {
  static constexpr Type kTypes[] = {kTypeOf<Result>, kTypeOf<Arguments>...};

  static void run(Warp& warp, const Instruction& instruction, Mask active) {
    [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
      apply(active, warp.lanes<Result>(instruction.operands[0]),
            warp.lanes<Arguments>(instruction.operands[kIndex + 1])...);
    }(std::index_sequence_for<Arguments...>{});
  }

  static void apply(Mask active, Lane<Result>* result, const Lane<Arguments>*... arguments) {
    if (active != kAllLanes) {
      return for_each_lane(active, [&](int i) { result[i] = Function{}(arguments[i]...); });
    }
#pragma GCC ivdep
    for (int i = 0; i < kLanes; ++i) result[i] = Function{}(arguments[i]...);
  }
};

class Decoder {
 public:
  Decoder(const Module& module, Text kernel);

  Program program;
  // Of the statement that is being decoded.
  Opcode opcode;
  Operands operands;

  // Sets the first of `names` to function(the others). By default they are the statement's.
  template <class Function>
  void compute(Function, const Operands& names) {
    compute(Lanewise<Function>::run, Lanewise<Function>::kTypes, names);
  }
  template <class Function>
  void compute(Function function) {
    compute(function, operands);
  }

  // The reference lasts until the next instruction is added.
  Instruction& add(Handler handler, const std::vector<Register>& registers, Flow flow = Flow::next);
  // A register, a literal or a variable's address, as wide as `type`.
  Register source(Text name, Type type = kTypeOf<u32>);
  // A register as it was declared. Nothing if the name is not a register's.
  std::optional<Register> find_register(Text name);
  Register target(Text name);
  Text temporary(Type type);
  bool is_kernel_parameter(Text name);

 private:
  struct Symbol {
    enum Kind { value, family, variable, label } kind;  // a family is such as %r<9>
    Register place{};
    size_t index = 0;  // of a variable or a label
  };
  using Scope = std::unordered_map<Text, Symbol>;

  void compute(Handler handler, std::span<const Type> types, const Operands& names);
  void inline_function(const Function& function, const std::vector<Symbol>& arguments);
  void open_scope(std::span<const Text> rest);
  void declare(Text statement);
  void decode_statement(Text statement);
  bool decode_control();
  void decode_call();
  void branch(size_t label);
  size_t new_label();
  size_t label_named(Text name);
  Symbol add_variable(const Declaration& variable);
  const Symbol* find(Text name);
  Register allocate(bool wide);
  Register literal(u64 bits, bool wide);

  const Module& module_;
  Scope module_scope_;
  std::deque<Scope> scopes_;
  std::deque<std::string> temporary_names_;
  std::map<std::pair<u64, bool>, Register> literals_;
  std::vector<u32> labels_;  // where each is in the code
  std::map<size_t, Operands> branch_tables_;
  std::vector<size_t> return_labels_;
  Instruction blank_;  // what the statement's instructions have in common
};

// Each gives false if the opcode is not of its family.
bool decode_access(Decoder& decoder);
bool decode_bits(Decoder& decoder);
bool decode_collective(Decoder& decoder);
bool decode_comparison(Decoder& decoder);
bool decode_conversion(Decoder& decoder);
bool decode_float(Decoder& decoder);
bool decode_integer(Decoder& decoder);

}  // namespace simulator
