// Splits the text form into tokens.
#include "Lexer.h"

#include <algorithm>

namespace fusec {
namespace {

using Kind = Token::Kind;

/// Longer ones come first.
constexpr std::string_view punctuation[] = {"...", "**", "//", "<<", ">>", "<=", ">=", "==", "!=",
                                            "+=",  "-=", "*=", "/=", "+",  "-",  "*",  "/",  "%",
                                            "@",   "&",  "|",  "^",  "~",  "<",  ">",  "=",  ",",
                                            ":",   "(",  ")",  "[",  "]",  "{",  "}"};

constexpr std::string_view reservedWords[] = {"true", "false", "none", "True", "False",
                                              "None", "null",  "with", "as",   "_"};

bool isDigit(char c) { return c >= '0' && c <= '9'; }
bool startsWord(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; }
bool continuesWord(char c) { return startsWord(c) || isDigit(c) || c == '.'; }

bool startsNumber(std::string_view text) {
  return isDigit(text[0]) || (text.size() > 1 && text[0] == '.' && isDigit(text[1]));
}

size_t wordLength(std::string_view text) {
  return std::ranges::find_if_not(text, continuesWord) - text.begin();
}

/// Takes in any letters that follow, so that `2x` is one bad number.
size_t numberLength(std::string_view text) {
  size_t length = wordLength(text);
  bool endsInExponent = text[length - 1] == 'e' || text[length - 1] == 'E';
  if (endsInExponent && length < text.size() && (text[length] == '+' || text[length] == '-'))
    length += 1 + wordLength(text.substr(length + 1));
  return length;
}

[[noreturn]] void failOnCharacter(char c, SourceLoc loc) {
  if (c == '\'')
    fail(loc, "strings go in double quotes");
  if (c == '\r')
    fail(loc, "this line ends in a carriage return alone; save the graph with LF or CRLF");
  if (c > ' ' && c < '\x7F')
    fail(loc, "unexpected character '{}'", c);
  fail(loc, "unexpected byte 0x{:02X}; only comments and quoted names may go beyond ASCII",
       static_cast<unsigned char>(c));
}

std::pair<Kind, size_t> classify(std::string_view text, SourceLoc loc) {
  if (text.empty())
    return {Kind::EndOfFile, 0};
  if (text[0] == '\n')
    return {Kind::EndOfLine, 1};
  if (startsWord(text[0]))
    return {Kind::Word, wordLength(text)};
  if (startsNumber(text))
    return {Kind::Number, numberLength(text)};
  if (text[0] == '"') {
    size_t length = quotedLength(text);
    if (length == std::string_view::npos)
      fail(loc, "this string has no closing quote");
    return {Kind::String, length};
  }
  for (std::string_view mark : punctuation)
    if (text.starts_with(mark))
      return {Kind::Punctuation, mark.size()};
  failOnCharacter(text[0], loc);
}

int bracketChange(const Token &token) {
  if (token.is("(") || token.is("[") || token.is("{"))
    return 1;
  return token.is(")") || token.is("]") || token.is("}") ? -1 : 0;
}

} // namespace

Lexer::Lexer(std::string_view source) : rest(source) { current = scan(); }

void Lexer::consume(size_t length) {
  if (rest.starts_with('\n'))
    here = {here.line + 1, 1};
  else
    here.column += static_cast<int>(length);
  rest.remove_prefix(length);
}

void Lexer::skipBlanks() {
  while (!rest.empty()) {
    if (rest[0] == '#')
      consume(std::min(rest.find_first_of("\r\n"), rest.size()));
    else if (rest[0] == ' ' || rest[0] == '\t' || rest.starts_with("\r\n") ||
             (rest[0] == '\n' && openBrackets > 0))
      consume(1);
    else
      return;
  }
}

Token Lexer::scan() {
  skipBlanks();
  auto [kind, length] = classify(rest, here);
  Token token{kind, rest.substr(0, length), here};
  consume(length);
  if (openBrackets == 0)
    outermostBracket = token;
  else if (kind == Kind::EndOfFile)
    fail(outermostBracket.loc, "this '{}' is never closed", outermostBracket.text);
  openBrackets = std::max(0, openBrackets + bracketChange(token));
  return token;
}

Token Lexer::peekSecond() const { return Lexer(*this).scan(); }

Token Lexer::take() {
  Token taken = current;
  current = scan();
  return taken;
}

bool Lexer::accept(std::string_view spelling) {
  if (!current.is(spelling))
    return false;
  take();
  return true;
}

void Lexer::expect(std::string_view spelling) {
  if (!accept(spelling))
    unexpected(fmt::format("'{}'", spelling));
}

void Lexer::skipLineEnds() {
  while (current.kind == Kind::EndOfLine)
    take();
}

Word Lexer::takeName(std::string_view what) {
  if (current.kind == Kind::String) {
    Json json = takeJson();
    return {std::get<std::string>(std::move(json.value)), json.loc};
  }
  if (current.kind != Kind::Word)
    unexpected(what);
  if (!isBareName(current.text))
    fail(current.loc, "'{0}' is a keyword; as a name, write \"{0}\"", current.text);
  Token token = take();
  return {std::string(token.text), token.loc};
}

Json Lexer::takeJson() {
  if (current.endsStatement())
    unexpected("a JSON value");
  Token first = current;
  accept("-");
  Token last = take();
  for (int depth = bracketChange(last); depth > 0; depth += bracketChange(last))
    last = take();
  return parseJson({first.text.begin(), last.text.end()}, first.loc);
}

void Lexer::unexpected(std::string_view expected) const {
  if (current.endsStatement())
    fail(current.loc, "expected {} before the end of the line", expected);
  fail(current.loc, "expected {}, not '{:.40}'", expected, current.text);
}

bool isBareName(std::string_view name) {
  return !name.empty() && startsWord(name[0]) && wordLength(name) == name.size() &&
         std::ranges::find(reservedWords, name) == std::end(reservedWords);
}

} // namespace fusec
