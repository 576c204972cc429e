// Shorthands for the calls that most records make.
#include "Var.h"

#include "Emitter.h"

#include <algorithm>
#include <numeric>

namespace fusec::onnx {
namespace {

Emitter *findEmitter(std::span<const Operand> args) {
  for (const Operand &arg : args) {
    if (const auto *x = arg.as<Var>())
      return &x->emitter();
    if (const auto *items = arg.as<Operand::List>())
      if (Emitter *emitter = findEmitter(*items))
        return emitter;
  }
  return nullptr;
}

} // namespace

Definition &Var::definition() const {
  if (!target)
    fail({}, "an input that it needs is missing");
  return *target;
}

DType Var::type() const { return definition().traced.type(); }
const Shape &Var::shape() const { return definition().traced.shape(); }
const Emitted *Var::producer() const { return definition().producer; }
Emitter &Var::emitter() const { return *definition().emitter; }
std::optional<Elements> Var::elements() const { return emitter().elementsOf(*this); }

int Var::axis(int64_t given) const {
  if (given < -rank() || given >= rank())
    fail({}, "{} has no axis {}", describe(definition().traced), given);
  return int(given < 0 ? given + rank() : given);
}

Var Var::to(DType dtype) const { return dtype == type() ? *this : call("to", {*this, dtype}); }

Var Var::reshape(const Shape &sizes) const {
  return sizes == shape() ? *this : call("reshape", {*this, sizes});
}

Var Var::permute(const std::vector<int64_t> &order) const {
  return order == axisRange(0, rank()) ? *this : call("permute", {*this, order});
}

Var Var::transpose(int64_t a, int64_t b) const { return call("transpose", {*this, a, b}); }
Var Var::unsqueeze(int64_t at) const { return call("unsqueeze", {*this, at}); }
Var Var::select(int64_t at, const Expr &index) const { return call("select", {*this, at, index}); }

Var Var::narrow(int64_t at, const Expr &start, const Expr &length) const {
  return start == 0 && length == size(at) ? *this : call("narrow", {*this, at, start, length});
}

Var Var::along(int at, int axes) const {
  Shape sizes(std::max(axes - at, 1), 1);
  sizes[0] = product(shape());
  return reshape(sizes[0] == 1 ? Shape() : sizes);
}

Operand::Operand(Var x) {
  if (x)
    value = x;
}

Operand::Operand(Literal literal) {
  if (isFloat(literal.type))
    value = literal.toFloat();
  else if (literal.type == DType::Bool)
    value = literal.bits != 0;
  else
    value = Expr(literal.toInt());
}

Operand::Operand(Expr size) : value(std::move(size)) {}
Operand::Operand(int number) : value(Expr(number)) {}
Operand::Operand(int64_t number) : value(Expr(number)) {}
Operand::Operand(double number) : value(number) {}
Operand::Operand(bool truth) : value(truth) {}
Operand::Operand(DType type) : value(std::string(toString(type))) {}
Operand::Operand(const char *word) : value(std::string(word)) {}
Operand::Operand(std::string word) : value(std::move(word)) {}
Operand::Operand(std::initializer_list<Operand> items) : value(List(items)) {}
Operand::Operand(List items) : value(std::move(items)) {}
Operand::Operand(const Vars &items) : value(List(items.begin(), items.end())) {}
Operand::Operand(const Shape &items) : value(List(items.begin(), items.end())) {}
Operand::Operand(const std::vector<int64_t> &items) : value(List(items.begin(), items.end())) {}
Operand::Operand(const Operand &) = default;
Operand &Operand::operator=(const Operand &) = default;
Operand::~Operand() = default;

Vars callMany(const char *op, Operands args, KeywordOperands keywords) {
  Emitter *emitter = findEmitter(args);
  if (!emitter)
    fail({}, "an input that it needs is missing");
  return emitter->callMany(op, args, keywords);
}

Var call(const char *op, Operands args, KeywordOperands keywords) {
  return callMany(op, args, keywords).front();
}

Var operator+(const Var &a, const Operand &b) { return call("add", {a, b}); }
Var operator-(const Var &a, const Operand &b) { return call("sub", {a, b}); }
Var operator*(const Var &a, const Operand &b) { return call("mul", {a, b}); }
Var operator/(const Var &a, const Operand &b) { return call("div", {a, b}); }

std::vector<int64_t> axisRange(int64_t first, int64_t end) {
  std::vector<int64_t> axes(std::max<int64_t>(end - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

} // namespace fusec::onnx
