// The tokens of the text form.
#pragma once

#include "Json.h"

namespace fusec {

struct Token {
  enum class Kind : uint8_t { Word, String, Number, Punctuation, EndOfLine, EndOfFile };
  Kind kind = Kind::EndOfFile;
  std::string_view text; ///< As spelled, so a string has its quotes.
  SourceLoc loc;

  bool is(std::string_view spelling) const { return text == spelling; }
  bool isName() const { return kind == Kind::Word || kind == Kind::String; }
  bool endsStatement() const { return kind == Kind::EndOfLine || kind == Kind::EndOfFile; }
};

/// Skips comments, and the line ends inside brackets. A copy looks ahead.
class Lexer {
public:
  explicit Lexer(std::string_view source);

  const Token &peek() const { return current; }
  Token peekSecond() const;
  Token take();
  /// Takes the next token if it is spelled so.
  bool accept(std::string_view spelling);
  void expect(std::string_view spelling);
  void skipLineEnds();

  /// Takes a word or a string.
  Word takeName(std::string_view what);
  /// Takes the tokens of one JSON value.
  Json takeJson();

  /// Fails at the next token, which is not the `expected` one.
  [[noreturn]] void unexpected(std::string_view expected) const;

private:
  void consume(size_t length);
  void skipBlanks();
  Token scan();

  std::string_view rest;
  SourceLoc here{1, 1};
  int openBrackets = 0;
  Token outermostBracket;
  Token current;
};

/// Whether a name needs no quotes.
bool isBareName(std::string_view name);

} // namespace fusec
