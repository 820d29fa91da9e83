// PTX text, split into functions, declarations and statements.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace simulator {

using Text = std::string_view;

struct Type {
  enum Kind { bits, unsigned_int, signed_int, floating, bfloat, predicate } kind;
  int width;

  static std::optional<Type> named(Text name);
  int bytes() const { return width / 8; }
};

enum class Space { generic, global, constant, shared, local, parameter };

std::optional<Space> space_named(Text name);

// Such as ".shared .align 4 .b8 name[256]".
struct Declaration {
  Space space = Space::generic;
  Type type{};
  Text name;
  size_t alignment = 1;
  size_t bytes = 0;  // 0 for dynamic shared memory
  Text initializer;

  static Declaration parse(Text text);
};

struct Function {
  std::vector<Declaration> parameters;  // the results come first
  // Statements without their semicolons, labels with their colons, and braces.
  std::vector<Text> body;
  unsigned most_threads = 1024;
};

// It refers to the text, which must outlive it.
struct Module {
  std::map<Text, Function> functions;
  std::map<Text, Declaration> variables;
  int architecture = 0;

  explicit Module(std::string& text);
};

// Such as "ld.global.v4.f32". Decoding takes each modifier that it understands, so that any
// that is left over makes the instruction unknown.
class Opcode {
 public:
  explicit Opcode(Text text = "none");

  Text name;

  bool has(Text modifier) const;
  bool take(Text modifier);
  Text take_one_of(std::initializer_list<Text> choices);  // or ""
  Type take_type();
  Space take_space();
  bool is_used_up() const { return modifiers_.empty(); }

 private:
  std::vector<Text> modifiers_;
};

inline constexpr Text kBlank = " \t\r\n";

Text trim(Text text, Text characters = kBlank);
// At each of the separators that is outside brackets. Empty parts are dropped.
std::vector<Text> split(Text text, Text separators);
// The bits of a literal, as a value of this type.
uint64_t literal_bits(Text literal, Type type);

}  // namespace simulator
