// The decoder's walk through a kernel: scopes, labels, branches and calls.
#include "decoder.h"

#include <algorithm>
#include <utility>

namespace simulator {
namespace {

constexpr size_t kDeepestCall = 32;

void trap(Warp&, const Instruction&, Mask) { fail("a trap, or a failed assertion"); }

// Moves, loads and selections of doubles need no FP64 unit.
bool uses_fp64_unit(const Opcode& opcode) {
  static constexpr Text kOnlyMove[] = {"ld", "ldu", "st", "mov", "selp", "copysign"};
  return opcode.has("f64") && !std::ranges::count(kOnlyMove, opcode.name);
}

}  // namespace

Program decode(const Module& module, Text kernel) { return Decoder(module, kernel).program; }

size_t Program::static_shared_bytes() const {
  size_t total = 0;
  for (const Declaration& variable : variables) {
    if (variable.space != Space::shared) continue;
    total += -total % variable.alignment + variable.bytes;
  }
  return total;
}

Decoder::Decoder(const Module& module, Text kernel) : module_(module) {
  if (!module.functions.contains(kernel)) fail("there is no PTX for this kernel");
  const Function& function = module.functions.at(kernel);
  module_scope_[kCarry] = {Symbol::value, allocate(false)};
  program.most_threads = function.most_threads;
  program.parameter_count = function.parameters.size();
  std::vector<Symbol> arguments;
  for (const Declaration& each : function.parameters) arguments.push_back(add_variable(each));
  inline_function(function, arguments);
  add(nullptr, {}, Flow::exit);
  for (Instruction& instruction : program.code) {
    if (instruction.flow == Flow::branch) instruction.target = labels_[instruction.target];
  }
}

void Decoder::inline_function(const Function& function, const std::vector<Symbol>& arguments) {
  if (return_labels_.size() > kDeepestCall) fail("recursion is not simulated");
  if (arguments.size() != function.parameters.size()) unknown();
  std::deque<Scope> callers = std::exchange(scopes_, std::deque<Scope>(1));
  for (size_t i = 0; i < arguments.size(); ++i) {
    scopes_[0][function.parameters[i].name] = arguments[i];
  }
  return_labels_.push_back(new_label());
  const std::span<const Text> body = function.body;
  for (size_t i = 0; i < body.size(); ++i) {
    const Text piece = body[i];
    if (piece == "{") {
      open_scope(body.subspan(i + 1));
    } else if (piece == "}") {
      scopes_.pop_back();
    } else if (piece.ends_with(':')) {
      labels_[label_named(trim(piece, ":"))] = program.code.size();
    } else if (piece[0] == '.') {
      declare(piece);
    } else {
      decode_statement(piece);
    }
  }
  labels_[return_labels_.back()] = program.code.size();
  return_labels_.pop_back();
  scopes_ = std::move(callers);
  blank_ = {};
}

// A label can be used before it is met.
void Decoder::open_scope(std::span<const Text> rest) {
  Scope& scope = scopes_.emplace_back();
  for (int depth = 0, i = 0; depth >= 0; ++i) {
    depth += (rest[i] == "{") - (rest[i] == "}");
    if (depth != 0 || !rest[i].ends_with(':')) continue;
    const size_t label = new_label();
    scope[trim(rest[i], ":")] = {Symbol::label, {}, label};
    if (constexpr Text kTable = ".branchtargets"; rest[i + 1].starts_with(kTable)) {
      branch_tables_[label] = split(rest[i + 1].substr(kTable.size()), ",");
    }
  }
}

void Decoder::declare(Text statement) {
  if (statement.starts_with(".reg")) {
    const Operands words = split(statement, "., \t\n");
    const auto type = Type::named(words.at(1));
    if (!type) fail("unknown declaration: ", statement);
    const bool wide = type->width == 64;
    for (Text name : std::span(words).subspan(2)) {
      const Text family = name.substr(0, name.find('<'));
      scopes_.back()[family] = family == name ? Symbol{Symbol::value, allocate(wide)}
                                              : Symbol{Symbol::family, {0, wide}};
    }
  } else if (const Text word = split(statement, kBlank)[0];
             word != ".pragma" && word != ".loc" && word != ".branchtargets") {
    const Declaration variable = Declaration::parse(statement);
    // A function has one copy of a shared variable, however often it is inlined.
    Scope& scope = variable.space == Space::shared ? module_scope_ : scopes_.back();
    if (!scope.contains(variable.name)) scope[variable.name] = add_variable(variable);
  }
}

void Decoder::decode_statement(Text statement) try {
  Text rest = statement;
  const auto next_word = [&] {
    const Text word = rest.substr(0, rest.find_first_of(kBlank));
    rest = trim(rest.substr(word.size()));
    return word;
  };
  Text word = next_word();
  blank_ = {};
  blank_.statement = statement;
  blank_.is_counted = true;
  if (word[0] == '@') {
    blank_.runs_if = word[1] != '!';
    blank_.guard = target(trim(word, "@!"));
    word = next_word();
  }
  opcode = Opcode(word);
  operands = split(rest, ",");
  blank_.is_fp64 = uses_fp64_unit(opcode);
  Decoder& self = *this;
  const bool is_known = decode_control() || decode_access(self) || decode_collective(self) ||
                        decode_comparison(self) || decode_conversion(self) || decode_bits(self) ||
                        decode_float(self) || decode_integer(self);
  if (!is_known || !opcode.is_used_up()) unknown();
} catch (const std::exception& error) {
  fail(error.what(), "\n  at ", statement);
}

bool Decoder::decode_control() {
  const Text name = opcode.name;
  if (name != "vote") opcode.take("uni");
  if (name == "bra") {
    branch(label_named(operands.at(0)));
  } else if (name == "brx" && opcode.take("idx")) {
    if (blank_.runs_if) unknown();
    const Register index = source(operands.at(0)), matches = allocate(false);
    u64 position = 0;
    for (Text label : branch_tables_.at(label_named(operands.at(1)))) {
      auto equal = [](u32 a, u32 b) { return a == b; };
      add(Lanewise<decltype(equal)>::run, {matches, index, literal(position++, false)});
      branch(label_named(label));
      program.code.back().guard = matches;
      program.code.back().runs_if = true;
    }
    add(trap, {});
  } else if (name == "exit" || (name == "ret" && return_labels_.size() == 1)) {
    add(nullptr, {}, Flow::exit);
  } else if (name == "ret") {
    branch(return_labels_.back());
  } else if (name == "call") {
    decode_call();
  } else if (name == "trap") {
    add(trap, {});
  } else {
    return false;
  }
  return true;
}

// call (results), function, (arguments)
void Decoder::decode_call() {
  Text callee;
  std::vector<Symbol> arguments;
  for (Text operand : operands) {
    if (operand[0] != '(') {
      callee = operand;
      continue;
    }
    for (Text name : split(trim(operand, "()"), ",")) {
      const Symbol* symbol = find(name);
      if (!symbol) fail("unknown argument ", name);
      arguments.push_back(*symbol);
    }
  }
  if (callee == "__assertfail") return void(add(trap, {}));
  if (!module_.functions.contains(callee)) fail("unknown function ", callee);
  const size_t after = new_label();
  if (blank_.runs_if) {
    blank_.runs_if = !*blank_.runs_if;
    branch(after);
  } else {
    add(nullptr, {});
  }
  inline_function(module_.functions.at(callee), arguments);
  labels_[after] = program.code.size();
}

void Decoder::branch(size_t label) { add(nullptr, {}, Flow::branch).target = label; }

size_t Decoder::new_label() {
  labels_.push_back(0);
  return labels_.size() - 1;
}

size_t Decoder::label_named(Text name) {
  const Symbol* symbol = find(name);
  if (!symbol || symbol->kind != Symbol::label) fail("unknown label ", name);
  return symbol->index;
}

}  // namespace simulator
