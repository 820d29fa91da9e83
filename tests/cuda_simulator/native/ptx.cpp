#include "ptx.h"

#include <algorithm>
#include <bit>

#include "fault.h"

namespace simulator {
namespace {

constexpr size_t kNowhere = Text::npos;

size_t number_in(Text text) { return std::stoull(std::string(text)); }

void blank_comments(std::string& text) {
  for (size_t at = 0; (at = text.find('/', at)) != kNowhere; ++at) {
    if (text[at + 1] != '/' && text[at + 1] != '*') continue;
    const size_t end = text[at + 1] == '/' ? text.find('\n', at) : text.find("*/", at) + 2;
    std::fill(text.begin() + at, text.begin() + std::min(end, text.size()), ' ');
  }
}

bool is_function_header(Text line) {
  return line.find(".entry") != kNowhere || line.find(".func") != kNowhere;
}

// Removes and gives the next statement, label, brace or function header. "" at the end.
Text next_piece(Text& rest) {
  rest = trim(rest);
  const auto cut = [&](size_t length, size_t skipped = 0) {
    const Text piece = rest.substr(0, length);
    rest.remove_prefix(std::min(piece.size() + skipped, rest.size()));
    return trim(piece);
  };
  if (rest.empty() || rest[0] == '{' || rest[0] == '}') return cut(1);
  const Text word = rest.substr(0, rest.find_first_of(" \t\r\n:;"));
  for (Text directive : {".version", ".target", ".address_size", ".file", ".loc"}) {
    if (word == directive) return cut(rest.find('\n'));
  }
  if (word == ".section") return cut(rest.find('}'), 1);
  if (rest.substr(word.size()).starts_with(':') && word.find('.') == kNowhere) {
    return cut(word.size() + 1);
  }
  if (word[0] == '.' && is_function_header(rest.substr(0, rest.find('\n')))) {
    return cut(rest.find_first_of("{;"));
  }
  const Text statement = cut(rest.find(';'), 1);
  return statement.empty() ? next_piece(rest) : statement;
}

// Such as ".func (results) name(parameters) .maxntid 256, 1, 1". Gives the name.
Text parse_header(Text header, Function& function) {
  Text name;
  if (const size_t at = header.find(".maxntid"); at != kNowhere) {
    function.most_threads = number_in(header.substr(at + Text(".maxntid").size()));
  }
  for (Text word : split(header, kBlank)) {
    const size_t open = word.find('(');
    if (name.empty() && word[0] != '.') name = word.substr(0, open);
    if (open == kNowhere) continue;
    for (Text parameter : split(trim(word.substr(open), "()"), ",")) {
      function.parameters.push_back(Declaration::parse(parameter));
    }
  }
  return name;
}

}  // namespace

Text trim(Text text, Text characters) {
  const size_t first = text.find_first_not_of(characters);
  if (first == kNowhere) return {};
  return text.substr(first, text.find_last_not_of(characters) + 1 - first);
}

std::vector<Text> split(Text text, Text separators) {
  std::vector<Text> parts;
  int depth = 0;
  for (size_t start = 0, at = 0; at <= text.size(); ++at) {
    if (at == text.size() || (depth == 0 && separators.find(text[at]) != kNowhere)) {
      if (const Text part = trim(text.substr(start, at - start)); !part.empty()) {
        parts.push_back(part);
      }
      start = at + 1;
    } else {
      const char c = text[at];
      depth += (c == '(' || c == '[' || c == '{') - (c == ')' || c == ']' || c == '}');
    }
  }
  return parts;
}

uint64_t literal_bits(Text literal, Type type) {
  const std::string text(literal);
  const char radix = text.size() > 2 && text[0] == '0' ? std::tolower(text[1]) : 0;
  if (radix == 'f') return std::stoull(text.substr(2), nullptr, 16);
  if (radix != 'd' && text.find('.') == kNowhere) return std::stoull(text, nullptr, 0);
  const double value = radix == 'd'
                           ? std::bit_cast<double>(std::stoull(text.substr(2), nullptr, 16))
                           : std::stod(text);
  return type.width == 64 ? std::bit_cast<uint64_t>(value) : std::bit_cast<uint32_t>(float(value));
}

std::optional<Type> Type::named(Text name) {
  static const std::map<Text, Type> types = {
      {"b8", {bits, 8}},           {"b16", {bits, 16}},         {"b32", {bits, 32}},
      {"b64", {bits, 64}},         {"u8", {unsigned_int, 8}},   {"u16", {unsigned_int, 16}},
      {"u32", {unsigned_int, 32}}, {"u64", {unsigned_int, 64}}, {"s8", {signed_int, 8}},
      {"s16", {signed_int, 16}},   {"s32", {signed_int, 32}},   {"s64", {signed_int, 64}},
      {"f16", {floating, 16}},     {"f32", {floating, 32}},     {"f64", {floating, 64}},
      {"bf16", {bfloat, 16}},      {"pred", {predicate, 1}}};
  const auto found = types.find(name);
  return found == types.end() ? std::nullopt : std::optional(found->second);
}

std::optional<Space> space_named(Text name) {
  if (name == "global") return Space::global;
  if (name == "const") return Space::constant;
  if (name == "shared" || name == "shared::cta") return Space::shared;
  if (name == "local") return Space::local;
  if (name == "param") return Space::parameter;
  return std::nullopt;
}

Declaration Declaration::parse(Text text) {
  Declaration result;
  const std::vector<Text> sides = split(text, "=");
  if (sides.size() > 1) result.initializer = trim(sides[1], "{}");
  const std::vector<Text> words = split(sides[0], kBlank);
  // What follows .ptr describes the memory that is pointed to.
  for (size_t i = 0; i + 1 < words.size() && words[i] != ".ptr"; ++i) {
    if (words[i] == ".align") result.alignment = number_in(words[i + 1]);
    result.space = space_named(words[i].substr(1)).value_or(result.space);
    result.type = Type::named(words[i].substr(1)).value_or(result.type);
  }
  if (result.space == Space::generic || !result.type.width) fail("unknown declaration: ", text);
  const size_t open = words.back().find('[');
  const Text count = open == kNowhere ? "1" : trim(words.back().substr(open), "[]");
  result.name = words.back().substr(0, open);
  result.bytes = count.empty() ? 0 : number_in(count) * result.type.bytes();
  result.alignment = std::max<size_t>(result.alignment, result.type.bytes());
  return result;
}

Module::Module(std::string& text) {
  blank_comments(text);
  Text rest = text;
  for (Text piece; !(piece = next_piece(rest)).empty();) {
    if (piece.starts_with(".target")) {
      architecture = number_in(piece.substr(piece.find('_') + 1));
    } else if (is_function_header(piece)) {
      if (!rest.starts_with('{')) continue;  // only a prototype
      Function function;
      const Text name = parse_header(piece, function);
      int depth = 0;
      do {
        const Text next = function.body.emplace_back(next_piece(rest));
        if (next.empty()) fail(name, " has no end");
        depth += (next == "{") - (next == "}");
      } while (depth > 0);
      functions[name] = std::move(function);
    } else if (!piece.starts_with(".version") && !piece.starts_with(".address_size") &&
               !piece.starts_with(".file") && !piece.starts_with(".section")) {
      const Declaration variable = Declaration::parse(piece);
      variables[variable.name] = variable;
    }
  }
}

Opcode::Opcode(Text text) : modifiers_(split(text, ".")) {
  name = modifiers_.front();
  modifiers_.erase(modifiers_.begin());
}

bool Opcode::has(Text modifier) const { return std::ranges::count(modifiers_, modifier); }

bool Opcode::take(Text modifier) { return std::erase(modifiers_, modifier); }

Text Opcode::take_one_of(std::initializer_list<Text> choices) {
  for (Text choice : choices) {
    if (take(choice)) return choice;
  }
  return "";
}

Type Opcode::take_type() {
  for (auto each = modifiers_.begin(); each != modifiers_.end(); ++each) {
    if (const auto type = Type::named(*each)) {
      modifiers_.erase(each);
      return *type;
    }
  }
  fail("unknown instruction");
}

Space Opcode::take_space() {
  for (Text modifier : modifiers_) {
    if (const auto space = space_named(modifier)) {
      take(modifier);
      return *space;
    }
  }
  return Space::generic;
}

}  // namespace simulator
