// Each move adds a statement or two about an earlier item. A move that does not apply adds nothing.
#include "Generator.h"

#include "Attention.h"
#include "Products.h"
#include "Sketch.h"
#include "Windows.h"

#include <fmt/ranges.h>

#include <algorithm>

namespace fusec::fuzz {
namespace {

using fmt::format;

constexpr Contents rounded{.isExact = false};

bool broadcastsTo(const Shape &from, const Shape &to) {
  return from.size() <= to.size() &&
         std::equal(from.rbegin(), from.rend(), to.rbegin(),
                    [](const Expr &a, const Expr &b) { return a == 1 || a == b; });
}

/// The moves on the item `x`, along `axis` where they need one.
class Moves {
public:
  Moves(Sketch &sketch, Item item)
      : graph(sketch), x(std::move(item)), held(graph.contents(x)),
        axis(graph.chance(35) ? x.rank() - 1 : static_cast<int>(graph.between(0, x.rank() - 1))),
        extent(x.shape.empty() ? 1 : x.shape[axis]), length(graph.valueOf(extent)) {}

  using Move = void (Moves::*)();

  /// Each as often as its weight. A graph leaves some moves out and favours others, as faults
  /// tend to need several moves of one kind.
  static std::vector<Move> repertoire(Sketch &sketch) {
    constexpr std::pair<int, Move> weighted[] = {
        {7, &Moves::permute},   {7, &Moves::reshape}, {6, &Moves::slice},  {5, &Moves::rearrange},
        {4, &Moves::join},      {3, &Moves::pad},     {5, &Moves::unary},  {3, &Moves::cast},
        {13, &Moves::binary},   {14, &Moves::reduce}, {7, &Moves::center}, {5, &Moves::normalize},
        {5, &Moves::scan},      {3, &Moves::order},   {4, &Moves::gather}, {7, &Moves::scatter},
        {7, &Moves::overwrite}, {4, &Moves::patch},   {2, &Moves::create}, {8, &Moves::compose}};
    std::vector<Move> moves(8, &Moves::binary);
    for (auto [weight, move] : weighted)
      moves.insert(moves.end(), weight * sketch.oneOf<size_t>({0, 0, 0, 1, 1, 1, 6}), move);
    return moves;
  }

  void make(Move move) { x.shape.empty() ? binary() : (this->*move)(); }

private:
  Shape withExtent(const Expr &size) const {
    Shape shape = x.shape;
    shape[axis] = size;
    return shape;
  }

  /// An earlier item or a new input that broadcasts to `shape`.
  Item operand(const Shape &shape, bool hasSameType) {
    auto found = graph.findItem(x, [&](const Item &item) {
      return broadcastsTo(item.shape, shape) && (!hasSameType || item.type == x.type);
    });
    if (found && graph.chance(70))
      return *found;
    Shape smaller(shape.begin() + (graph.chance(30) ? graph.between(0, std::ssize(shape)) : 0),
                  shape.end());
    for (Expr &size : smaller)
      size = graph.chance(15) ? 1 : graph.respelled(size);
    return graph.input(hasSameType ? x.type : graph.anyType(), smaller);
  }

  std::vector<int> someAxes() {
    std::vector<int> axes;
    bool isSingle = graph.chance(60);
    for (int other = 0; other < x.rank(); ++other)
      if (other == axis || (!isSingle && graph.chance(60)))
        axes.push_back(other);
    return axes;
  }

  double countOf(const std::vector<int> &axes) const {
    double count = 1;
    for (int other : axes)
      count *= static_cast<double>(graph.valueOf(x.shape[other]));
    return count;
  }

  std::string asFloat() const { return isFloat(x.type) ? x.name : format("to({}, f32)", x.name); }

  void permute() { graph.view(format("permute({}, {})", x.name, graph.permutation(x.rank())), x); }

  void reshape() {
    Shape shape = x.shape;
    if (axis > 0 && graph.chance(60)) {
      shape[axis - 1] = shape[axis - 1] * shape[axis];
      shape.erase(shape.begin() + axis--);
    }
    int64_t part = graph.oneOf({2, 2, 3, 4, 8, 32});
    if (graph.valueOf(shape[axis]) % part == 0) {
      shape[axis] = floorDiv(shape[axis], part);
      shape.insert(shape.begin() + axis + graph.between(0, 1), part);
    } else if (graph.chance(30)) {
      std::ranges::reverse(shape);
    }
    graph.view(format("reshape({}, {})", x.name, toString(shape)), x);
  }

  void slice() {
    if (graph.chance(15)) {
      graph.view(format("select({}, {}, {})", x.name, axis, graph.between(-1, length - 1)), x);
      return;
    }
    std::string half = toString(floorDiv(extent, 2));
    auto start = graph.oneOf<std::string>({"0", "0", "1", "2", "8", "-3", half});
    auto end = graph.oneOf<std::string>({"none", "none", "none", "-1", "-4", "16", half});
    graph.view(
        format("slice({}, {}, {}, {}, {})", x.name, axis, start, end, graph.oneOf({1, 1, 1, 2, 3})),
        x);
  }

  void rearrange() {
    Shape grown = x.shape;
    int64_t window = graph.between(1, std::min<int64_t>(length, 12));
    switch (graph.between(0, 5)) {
    case 0: graph.define(format("flip({}, {})", x.name, someAxes()), held); break;
    case 1:
      graph.define(format("roll({}, [{}], [{}])", x.name, graph.between(-9, 9), axis), held);
      break;
    case 2: // A clone, as writes through windows that overlap would race.
      graph.define(
          format("clone(unfold({}, {}, {}, {}))", x.name, axis, window, graph.between(1, window)),
          held);
      break;
    case 3: graph.define(format("repeat_interleave({}, 2, {})", x.name, axis), held); break;
    case 4: graph.define(format("tril({}, {})", x.name, graph.between(-2, 2)), held); break;
    default:
      int64_t place = graph.between(0, x.rank());
      grown.insert(grown.begin() + place, graph.extent(16));
      graph.view(format("expand(unsqueeze({}, {}), {})", x.name, place, toString(grown)), x);
    }
  }

  void join() {
    auto found = graph.findItem(x, [&](const Item &item) {
      return item.rank() == x.rank() && item.shape == withExtent(item.shape[axis]);
    });
    if (!found)
      found = graph.chance(30) ? x : graph.input(x.type, withExtent(graph.extent(length + 1)));
    Contents other = graph.contents(*found);
    graph.define(format("{}([{}, {}], {})",
                        found->shape == x.shape && graph.chance(30) ? "stack" : "cat", x.name,
                        found->name, axis),
                 {held.isExact && other.isExact, std::max(held.bound, other.bound)});
  }

  void pad() {
    std::vector<int64_t> widths;
    for (int other = x.rank() - 1; other >= axis; --other)
      for (int side = 0; side < 2; ++side)
        widths.push_back(graph.oneOf({0, 0, 1, 1, 2, 4, -1}));
    graph.define(format("constant_pad_nd({}, {}, {})", x.name, widths, graph.between(0, 1)),
                 {held.isExact, held.bound + 1});
  }

  void unary() {
    if (graph.chance(50))
      graph.define(format("{}({})", graph.oneOf({"abs", "neg", "relu", "clone"}), x.name), held);
    else if (graph.chance(50))
      graph.define(format("clamp({}, -2, 3)", x.name), {held.isExact, 3});
    else if (held.isExact)
      graph.define(format("{}({})", graph.oneOf({"sigmoid", "tanh", "gelu", "erf"}), asFloat()),
                   rounded);
  }

  void cast() {
    DType type = graph.oneOf({DType::Bool, DType::I16, DType::I32, DType::I64, DType::F16,
                              DType::BF16, DType::F32, DType::F32, DType::F64});
    // NaN and what is out of range become any integer.
    if (held.isExact && isFloat(x.type) && isInteger(type))
      graph.define(format("to(clamp(nan_to_num({}), -99, 99), {})", x.name, toString(type)), held);
    else if (held.isExact || type == DType::F32)
      graph.define(format("to({}, {})", x.name, toString(type)), held);
  }

  void binary() { combineWith(operand(x.shape, false)); }

  void combineWith(const Item &y) {
    Contents other = graph.contents(y);
    bool isExact = held.isExact && other.isExact;
    Contents either{isExact, std::max(held.bound, other.bound)};
    switch (graph.between(0, isExact ? 6 : 4)) {
    case 0:
    case 1:
      graph.define(format("{} {} {}", x.name, graph.oneOf({'+', '-'}), y.name),
                   {isExact, held.bound + other.bound});
      break;
    case 2:
    case 3:
      graph.define(format("{} * {}", y.name, x.name),
                   {isExact, std::max(either.bound, held.bound * other.bound)});
      break;
    case 4: graph.define(format("maximum({}, {})", x.name, y.name), either); break;
    case 5: graph.define(format("where({0} > 0, {0}, {1})", x.name, y.name), either); break;
    default:
      if (either.bound <= 256)
        graph.define(format("{} {} {}", x.name, graph.oneOf({"<", "=="}), y.name), {});
    }
  }

  std::optional<Item> reduction(bool keepsAxes) {
    std::vector<int> axes = someAxes();
    auto over = [&](const char *op, const std::string &operand) {
      return format("{}({}, {}, keepdim={})", op, operand, axes, keepsAxes);
    };
    int64_t kind = graph.between(0, held.isExact ? 11 : 6);
    if (kind < 5)
      return graph.define(over("sum", x.name), {held.isExact, held.bound * countOf(axes)});
    if (kind < 7)
      return graph.define(over(graph.oneOf({"amax", "amin"}), x.name), held);
    if (kind < 9) {
      const char *op = graph.oneOf({"argmax", "argmin"});
      return graph.define(format("{}({}, {}, {})", op, x.name,
                                 graph.chance(25) ? "none" : std::to_string(axis), keepsAxes),
                          {true, static_cast<double>(graph.valueOf(product(x.shape)))});
    }
    if (kind == 9)
      return graph.define(over(graph.oneOf({"any", "all"}), x.name), {});
    return graph.define(over(graph.oneOf({"var", "mean", "logsumexp"}), asFloat()), rounded);
  }

  void reduce() {
    reduction(graph.chance(50));
    // Reductions of one item along different axes may share a kernel.
    if (graph.chance(25))
      Moves(graph, x).reduction(false);
  }

  void center() {
    if (auto total = reduction(true))
      combineWith(*total);
  }

  void normalize() {
    if (!held.isExact || held.bound > 64)
      return;
    if (graph.chance(50)) {
      graph.define(format("{}({}, {})", graph.oneOf({"softmax", "log_softmax"}), asFloat(), axis),
                   rounded);
      return;
    }
    Shape row(x.shape.begin() + axis, x.shape.end());
    graph.define(format("{}({}, {}, eps=0.5)", graph.oneOf({"layer_norm", "rms_norm"}), asFloat(),
                        toString(row)),
                 rounded);
  }

  void scan() {
    auto count = static_cast<double>(length);
    if (!held.isExact || graph.chance(70))
      graph.define(format("cumsum({}, {})", x.name, axis), {held.isExact, held.bound * count});
    else
      graph.define(format("cummax({}, {})", x.name, axis), {true, held.bound + count},
                   static_cast<int>(graph.between(0, 1)));
  }

  void order() {
    if (!held.isExact)
      return;
    int64_t count = graph.between(1, std::min<int64_t>(length, 8));
    bool descends = graph.chance(50);
    std::string call = format("topk({}, {}, {}, {})", x.name, count, axis, descends);
    if (graph.chance(50))
      call = format("sort({}, {}, {})", x.name, axis, descends);
    graph.define(call, {true, held.bound + static_cast<double>(length)},
                 static_cast<int>(graph.between(0, 1)));
  }

  /// Indices along the axis: an input, or a function of an earlier item.
  std::string indices(const Shape &shape) {
    auto found = graph.findItem(x, [&](const Item &item) {
      return item.shape == shape && item.type == DType::I64 && graph.contents(item).isExact;
    });
    return found ? format("remainder({}, {})", found->name, toString(extent))
                 : graph.indices(shape, extent);
  }

  void gather() {
    if (length == 0)
      return;
    if (graph.chance(20) && held.isExact) {
      graph.define(format("gather({0}, {1}, argmax({0}, {1}, true))", x.name, axis), held);
      return;
    }
    Expr count = graph.chance(40) ? extent : graph.extent(length + 4);
    bool isWhole = graph.chance(50);
    graph.define(format("{}({}, {}, {})", isWhole ? "gather" : "index_select", x.name, axis,
                        indices(isWhole ? withExtent(count) : Shape{count})),
                 held);
  }

  void scatter() {
    if (length == 0 || !held.isExact)
      return;
    Expr count = graph.chance(50) ? extent : graph.extent(length);
    Item source = operand(withExtent(count), true);
    std::string updates = format("expand({}, {})", source.name, toString(withExtent(count)));
    Contents result{graph.contents(source).isExact,
                    held.bound +
                        graph.contents(source).bound * static_cast<double>(graph.valueOf(count))};
    // Atomic sums in a narrow type round after each step, in any order.
    bool sums = result.isExact && result.bound <= (isNarrowFloat(x.type) ? 0x1p8 : 0x1p24);
    std::string op = "index_copy", index;
    if (int64_t kind = graph.between(0, sums ? 3 : 1); kind == 0) {
      if (graph.valueOf(count) > length)
        return;
      index = format("remainder(arange({}) + {}, {})", toString(count), graph.indices({}, extent),
                     toString(extent));
    } else if (kind == 1) {
      op = "scatter_reduce";
      index = indices(withExtent(count));
      updates += ", amax";
    } else {
      op = kind == 2 ? "index_add" : "scatter_add";
      index = indices(kind == 2 ? Shape{count} : withExtent(count));
    }
    std::string arguments = format("({}, {}, {}, {})", x.name, axis, index, updates);
    if (graph.chance(60))
      graph.update(op + "_" + arguments, x, result);
    else
      graph.define(op + arguments, result);
  }

  void overwrite() {
    Item source = operand(x.shape, true);
    if (graph.chance(30))
      source = x;
    Contents other = graph.contents(source);
    std::string value = source.name;
    if (source.name == x.name)
      value = graph.chance(50) ? format("flip({}, [{}])", x.name, axis)
                               : format("amax({}, [{}], true)", x.name, axis);
    graph.update(format("{}({}, {})", graph.oneOf({"add_", "add_", "copy_"}), x.name, value), x,
                 {held.isExact && other.isExact, held.bound + other.bound});
  }

  /// Ops and idioms that join several primitives. {0} is the item and {1} the axis.
  void compose() {
    const char *moving = graph.oneOf({
        "diagonal({0}, 1, {1}, 0)",
        "reflection_pad1d({0}, [2, 1])",
        "replication_pad1d({0}, [1, 3])",
        "cat([-slice({0}, {1}, {2} // 2), slice({0}, {1}, 0, {2} // 2)], {1})",
        "flatten(stack([{0}[..., 1::2], {0}[..., ::2]], -1), -2)",
        "reshape(transpose({0}, 0, {1}), {3})",
        "flip(flatten({0}), [0])",
        "{0} * {0}[..., :1]",
        "maximum({0}, transpose({0}, 0, {1}))",
        "max_pool2d({0}, [3, 2], [2, 1], [1, 1])",
        "diff({0}, 1, {1})",
        "amax(unfold({0}, {1}, 3, 2), [-1])",
        "{0} - amax({0}, [{1}], true) + amin({0})",
    });
    const char *combining = graph.oneOf({
        "flip(cumsum(flip({0}, [{1}]), {1}), [{1}])",
        "reshape(cumsum(flatten(transpose({0}, 0, {1})), 0), {3})",
        "sum({0} - amax({0}, [-1], true), [0])",
        "sum({0} * amax({0}, [{1}], true), [{1}], true) - {0}",
        "cumsum({0} - amin({0}, [{1}], true), {1})",
        "sum(reshape(transpose({0}, 0, {1}), [-1, 4]), [1])",
        "gather({0}, {1}, argsort({0}, {1}))",
    });
    const bool isMoved = !held.isExact || graph.chance(55);
    const double count = isMoved ? 1 : static_cast<double>(graph.valueOf(product(x.shape)));
    // The clone keeps later writes from reaching the item through a view.
    graph.define(format(fmt::runtime(format("clone({})", isMoved ? moving : combining)), x.name,
                        axis, format("({})", toString(extent)), toString(x.shape)),
                 {held.isExact, (held.bound + 2) * (held.bound + 2) * count});
  }

  /// A write to a part of the item.
  void patch() {
    std::string part = format("slice({}, {}, {}, none, {})", x.name, axis, graph.between(0, 2),
                              graph.between(1, 2));
    if (graph.chance(30))
      graph.update(format("copy_(slice({0}, {1}, 1), clone(slice({0}, {1}, 0, -1)))", x.name, axis),
                   x, held);
    else if (graph.chance(50))
      graph.update(format("add_({0}, amin({0}, [{1}], true))", part, axis), x,
                   {held.isExact, 2 * held.bound});
    else if (held.isExact)
      graph.update(format("masked_fill_({0}, {0} > 0, 1)", part), x, {true, held.bound + 1});
  }

  void create() {
    std::optional<Item> made;
    if (graph.chance(30))
      made = graph.define(format("arange({})", toString(x.shape.back())),
                          {true, static_cast<double>(graph.valueOf(x.shape.back()))});
    else if (graph.chance(50))
      made = graph.define(format("randint(0, 4, {})", toString(withExtent(1))), {});
    else
      made = graph.define(format("rand({}) < 0.5", toString(x.shape)), {});
    if (made)
      combineWith(*made);
  }

  Sketch &graph;
  Item x;
  Contents held;
  int axis;
  Expr extent;
  int64_t length;
};

} // namespace

Lines generate(uint64_t seed) {
  Sketch sketch(seed);
  const bool attends = seed % 16 == 5, slides = seed % 8 == 6;
  const bool multiplies = attends || slides || seed % 4 == 3;
  if (attends) {
    addAttention(sketch);
  } else if (slides) {
    addWindows(sketch);
  } else if (multiplies) {
    addProduct(sketch);
  } else {
    Shape shape = sketch.anyShape();
    sketch.input(sketch.anyType(), shape);
  }
  const std::vector<Moves::Move> moves = Moves::repertoire(sketch);
  for (int64_t left = multiplies ? sketch.between(0, 3) : sketch.between(2, 12); left > 0; --left) {
    Moves::Move move = moves[sketch.between(0, std::ssize(moves) - 1)];
    Moves(sketch, sketch.anyItem()).make(move);
  }
  return std::move(sketch).finish();
}

} // namespace fusec::fuzz
