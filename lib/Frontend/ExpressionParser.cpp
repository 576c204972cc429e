// Parses expressions by precedence climbing. Operators bind and mean what they do in Python.
#include "ExpressionParser.h"

#include "Reading.h"
#include "fusec/Frontend/Frontend.h"

#include <algorithm>
#include <charconv>
#include <utility>

namespace fusec {
namespace {

using Complex = std::complex<double>;

struct Operator {
  std::string_view spelling;
  std::string_view op;
  int precedence = 0;
  bool worksOnSizes = false;
};

constexpr int comparison = 0;

constexpr Operator binaryOperators[] = {
    {"==", "eq", comparison},
    {"!=", "ne", comparison},
    {"<", "lt", comparison},
    {"<=", "le", comparison},
    {">", "gt", comparison},
    {">=", "ge", comparison},
    {"|", "bitwise_or", 1},
    {"^", "bitwise_xor", 2},
    {"&", "bitwise_and", 3},
    {"<<", "bitwise_left_shift", 4},
    {">>", "bitwise_right_shift", 4},
    {"+", "add", 5, true},
    {"-", "sub", 5, true},
    {"*", "mul", 6, true},
    {"//", "floor_divide", 6, true},
    {"%", "remainder", 6, true},
    {"/", "div", 6},
    {"@", "matmul", 6},
};

constexpr Operator updateOperators[] = {
    {"+=", "add_"}, {"-=", "sub_"}, {"*=", "mul_"}, {"/=", "div_"}};

template <size_t N> const Operator *findOperator(const Operator (&table)[N], const Token &token) {
  const Operator *found = std::ranges::find(table, token.text, &Operator::spelling);
  return found == std::end(table) ? nullptr : found;
}

template <typename... Arguments>
OpNode makeCall(std::string_view op, SourceLoc loc, Arguments... arguments) {
  OpNode call{.op = {std::string(op), loc}};
  (call.args.push_back(std::move(arguments)), ...);
  return call;
}

template <typename Number> Number parseNumber(std::string_view text, SourceLoc loc) {
  Number number{};
  auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (end != text.data() + text.size() || error == std::errc::invalid_argument)
    fail(loc, "'{:.40}' is not a number", text);
  if (error != std::errc())
    fail(loc, "this number does not fit in 64 bits");
  return number;
}

Argument toNumber(std::string_view text, SourceLoc loc) {
  if (text.ends_with('j'))
    return {Complex(0, parseNumber<double>(text.substr(0, text.size() - 1), loc)), loc};
  if (text.find_first_of(".eE") != std::string_view::npos)
    return {parseNumber<double>(text, loc), loc};
  return {parseNumber<int64_t>(text, loc), loc};
}

/// `1 + 2j` is a literal, not an addition.
std::optional<Complex> toComplex(const Argument &left, const Token &sign, const Argument &right) {
  const auto *imaginary = std::get_if<Complex>(&right.value);
  if (!imaginary || imaginary->real() != 0 || !(sign.is("+") || sign.is("-")))
    return std::nullopt;
  double imag = sign.is("+") ? imaginary->imag() : -imaginary->imag();
  if (const auto *integer = std::get_if<int64_t>(&left.value))
    return Complex(static_cast<double>(*integer), imag);
  const auto *real = std::get_if<double>(&left.value);
  return real ? std::optional(Complex(*real, imag)) : std::nullopt;
}

std::string sizeText(Argument size) {
  const auto *integer = std::get_if<int64_t>(&size.value);
  return integer ? std::to_string(*integer) : std::get<std::string>(std::move(size.value));
}

std::string spellSize(OpNode call, std::string_view sizeOperator) {
  std::string text = sizeText(std::move(call.args[0]));
  if (call.args.size() == 1)
    return std::string(sizeOperator) + text;
  std::string right = sizeText(std::move(call.args[1]));
  if (sizeOperator.empty())
    return fmt::format("{}({}, {})", call.op.text, text, right);
  text += fmt::format(" {} {}", sizeOperator, right);
  return text;
}

} // namespace

ExpressionParser::ExpressionParser(Lexer &lexer, OpGraph &graph) : lexer(lexer), graph(graph) {
  try {
    for (Lexer ahead = lexer; ahead.peek().kind != Token::Kind::EndOfFile;) {
      const Token &token = ahead.peek();
      if (token.isName() && token.text.find_first_of(".\\") != std::string_view::npos)
        dottedNames.insert(ahead.takeName("a name").text);
      else
        ahead.take();
    }
  } catch (const Error &) { // NOLINT(bugprone-empty-catch): parsing reports it, in the file's order
  }
}

OpNode ExpressionParser::parseCall(std::string_view resultStem) {
  constexpr size_t longestStem = 40;
  stem = isBareName(resultStem) && resultStem.size() <= longestStem ? resultStem : "t";
  Operand operand = parseBinary(0);
  if (const Operator *update = findOperator(updateOperators, lexer.peek())) {
    Argument target = settle(std::move(operand)).argument;
    SourceLoc loc = lexer.take().loc;
    return makeCall(update->op, loc, std::move(target), parseArgument());
  }
  if (operand.call)
    return std::move(*operand.call);
  SourceLoc loc = operand.argument.loc;
  return makeCall("alias", loc, std::move(operand.argument));
}

Argument ExpressionParser::parseConstant() {
  size_t nodes = graph.nodes.size();
  Argument argument = parseArgument();
  if (graph.nodes.size() > nodes)
    fail(graph.nodes[nodes].op.loc,
         "a declaration cannot call '{}'; sizes have + - * // %, min and max, over symbols",
         graph.nodes[nodes].op.text);
  return argument;
}

ExpressionParser::Operand ExpressionParser::parseBinary(int lowestPrecedence) {
  Operand left = parseUnary();
  for (bool compared = false;;) {
    const Operator *found = findOperator(binaryOperators, lexer.peek());
    if (!found || found->precedence < lowestPrecedence)
      return left;
    Token token = lexer.take();
    if (std::exchange(compared, found->precedence == comparison))
      fail(token.loc, "comparisons do not chain; write (a < b) & (b < c)");
    lexer.skipLineEnds();
    left = settle(std::move(left));
    Operand right = settle(parseBinary(found->precedence + 1));
    if (std::optional<Complex> literal = toComplex(left.argument, token, right.argument))
      left = {.argument = {*literal, left.argument.loc}};
    else
      left = {.call = makeCall(found->op, token.loc, std::move(left.argument),
                               std::move(right.argument)),
              .isSize = found->worksOnSizes && left.isSize && right.isSize,
              .sizeOperator = found->spelling};
  }
}

ExpressionParser::Operand ExpressionParser::parseUnary() {
  // Every cycle of the grammar passes through here.
  if (++depth > maxNesting)
    fail(lexer.peek().loc, "nested deeper than the limit of {} levels", maxNesting);
  Operand result;
  if (lexer.peek().is("-") || lexer.peek().is("~")) {
    Token sign = lexer.take();
    bool negates = sign.is("-");
    bool isLiteral = negates && !lexer.peekSecond().is("**");
    if (isLiteral && lexer.peek().kind == Token::Kind::Number) {
      result.argument = toNumber(fmt::format("-{}", lexer.take().text), sign.loc);
      result.isSize = std::holds_alternative<int64_t>(result.argument.value);
    } else if (isLiteral && lexer.accept("inf")) {
      result.argument = {std::string("-inf"), sign.loc};
    } else {
      Operand operand = settle(parseUnary());
      result.call = makeCall(negates ? "neg" : "bitwise_not", sign.loc, operand.argument);
      result.isSize = negates && operand.isSize;
      result.sizeOperator = sign.text;
    }
  } else {
    result = parsePower();
  }
  --depth;
  return result;
}

ExpressionParser::Operand ExpressionParser::parsePower() {
  Operand base = parsePrimary();
  while (lexer.accept("["))
    base = parseSubscripts(std::move(base));
  if (!lexer.peek().is("**"))
    return base;
  Argument left = settle(std::move(base)).argument;
  SourceLoc loc = lexer.take().loc;
  lexer.skipLineEnds();
  return {.call = makeCall("pow", loc, std::move(left), settle(parseUnary()).argument)};
}

ExpressionParser::Operand ExpressionParser::parsePrimary() {
  Token token = lexer.peek();
  if (token.kind == Token::Kind::Number) {
    Argument number = toNumber(lexer.take().text, token.loc);
    return {.argument = number, .isSize = std::holds_alternative<int64_t>(number.value)};
  }
  if (lexer.accept("true") || lexer.accept("True"))
    return {.argument = {true, token.loc}};
  if (lexer.accept("false") || lexer.accept("False"))
    return {.argument = {false, token.loc}};
  if (lexer.accept("none") || lexer.accept("None") || lexer.accept("null"))
    return {.argument = {{}, token.loc}};
  if (token.is("["))
    return {.argument = parseList()};
  if (token.is("{"))
    return {.argument = toArgument(lexer.takeJson())};
  if (!lexer.accept("("))
    return parseNamed();
  Operand inner = parseBinary(0);
  if (lexer.peek().is(","))
    fail(lexer.peek().loc, "lists go in square brackets");
  lexer.expect(")");
  inner.isBracketed = true;
  return inner;
}

ExpressionParser::Operand ExpressionParser::parseNamed() {
  Word name = lexer.takeName("an expression");
  if (lexer.accept("("))
    return parseArguments(std::move(name));
  bool isSymbol = isBareName(name.text) && name.text.find('.') == std::string::npos &&
                  name.text != "inf" && name.text != "nan" && !values.contains(name.text);
  return {.argument = {std::move(name.text), name.loc}, .isSize = isSymbol};
}

ExpressionParser::Operand ExpressionParser::parseArguments(Word op) {
  OpNode call{.op = std::move(op)};
  bool isSize = call.op.text == "min" || call.op.text == "max";
  std::set<std::string> keywords;
  while (!lexer.accept(")")) {
    if (lexer.peek().isName() && lexer.peekSecond().is("=")) {
      Word name = lexer.takeName("a keyword");
      if (!keywords.insert(name.text).second)
        fail(name.loc, "duplicate keyword '{}'", name.text);
      lexer.take();
      call.kwargs.push_back({std::move(name), parseArgument()});
    } else if (call.kwargs.empty()) {
      Operand operand = settle(parseBinary(0));
      isSize = isSize && operand.isSize;
      call.args.push_back(std::move(operand.argument));
    } else {
      fail(lexer.peek().loc, "a positional argument cannot follow a keyword argument");
    }
    if (!lexer.peek().is(")") && !lexer.accept(","))
      lexer.unexpected("',' or ')'");
  }
  isSize = isSize && call.args.size() == 2 && call.kwargs.empty();
  return {.call = std::move(call), .isSize = isSize};
}

Argument ExpressionParser::parseList() {
  SourceLoc loc = lexer.take().loc;
  Argument::List items;
  while (!lexer.accept("]")) {
    items.push_back(parseArgument());
    if (!lexer.peek().is("]") && !lexer.accept(","))
      lexer.unexpected("',' or ']'");
  }
  return {std::move(items), loc};
}

/// A view that still lacks its tensor and its axis, or nothing for `:`.
std::optional<OpNode> ExpressionParser::parseSubscript() {
  SourceLoc loc = lexer.peek().loc;
  auto parseBound = [&] {
    bool isOmitted = lexer.peek().is(":") || lexer.peek().is(",") || lexer.peek().is("]");
    return isOmitted ? Argument{{}, loc} : parseArgument();
  };
  auto isNone = [](const Argument &bound) { return bound.value.index() == 0; };

  Argument start = lexer.peek().is(":") ? parseBound() : parseArgument();
  if (!lexer.accept(":"))
    return isNone(start) ? makeCall("unsqueeze", loc) : makeCall("select", loc, std::move(start));
  OpNode slice = makeCall("slice", loc, std::move(start), parseBound());
  if (Argument step = lexer.accept(":") ? parseBound() : Argument(); !isNone(step))
    slice.args.push_back(std::move(step));
  return std::ranges::all_of(slice.args, isNone) ? std::nullopt : std::optional(std::move(slice));
}

ExpressionParser::Operand ExpressionParser::parseSubscripts(Operand base) {
  base = settle(std::move(base));
  std::vector<std::optional<OpNode>> leading, trailing;
  bool hasEllipsis = false;
  do {
    if (!hasEllipsis && lexer.accept("..."))
      hasEllipsis = true;
    else
      (hasEllipsis ? trailing : leading).push_back(parseSubscript());
    if (leading.size() + trailing.size() > maxNesting)
      fail(lexer.peek().loc, "more than the limit of {} subscripts", maxNesting);
  } while (lexer.accept(","));
  lexer.expect("]");

  // The rank is unknown here, so the axes after `...` count from the end.
  auto apply = [&](std::vector<std::optional<OpNode>> &views, int64_t axis, int64_t step) {
    for (std::optional<OpNode> &view : views) {
      bool keepsAxis = !view || view->op.text != "select";
      if (view) {
        view->args.insert(view->args.begin(),
                          {settle(std::move(base)).argument, Argument{axis, view->op.loc}});
        base = {.call = std::move(view)};
      }
      axis += keepsAxis ? step : 0;
    }
  };
  std::ranges::reverse(trailing);
  apply(leading, 0, 1);
  apply(trailing, -1, -1);
  return base;
}

ExpressionParser::Operand ExpressionParser::settle(Operand operand) {
  if (!operand.call)
    return operand;
  OpNode call = std::move(*operand.call);
  SourceLoc loc = call.op.loc;
  if (!operand.isSize) {
    std::string name = freshName();
    call.results.emplace_back(Word{name, loc});
    appendNode(graph, std::move(call));
    return {.argument = {std::move(name), loc}};
  }
  if (call.args.size() == 2 && !operand.sizeOperator.empty())
    loc = call.args[0].loc;
  std::string text = spellSize(std::move(call), operand.sizeOperator);
  return {.argument = {operand.isBracketed ? "(" + text + ")" : std::move(text), loc},
          .isSize = true};
}

std::string ExpressionParser::freshName() {
  std::string name;
  do
    name = fmt::format("{}.{}", stem, ++namesMade[stem]);
  while (dottedNames.contains(name));
  return name;
}

} // namespace fusec
