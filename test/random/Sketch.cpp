// Sizes, inputs and outputs of a random graph.
#include "Sketch.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <numeric>

namespace fusec::fuzz {

using enum DType;

constexpr size_t mostSymbols = 5;

size_t findName(const std::string &text, const std::string &name) {
  auto isWordAt = [&](size_t at) {
    return at < text.size() && (std::isalnum(text[at]) != 0 || text[at] == '_');
  };
  size_t at = text.find(name);
  while (at != std::string::npos && (isWordAt(at - 1) || isWordAt(at + name.size())))
    at = text.find(name, at + 1);
  return at;
}

Sketch::Sketch(uint64_t seed) : random(seed) {
  mostElements = oneOf({100, 300, 300, 300, 1000, 1000, 2000, 2000, 2000, 6000, 20000, 70000});
  symbolicPercent = oneOf({0, 0, 30, 70});
  usualType = oneOf({F32, F32, F32, F32, BF16, F16, F64, I32, I64});
  settings["sm"] = oneOf({75, 80, 90, 90, 90});
  settings["sms"] = oneOf({1, 2, 3, 4, 8, 132});
  settings["misalign"] = chance(10) ? 1 : 0;
  settings["specials"] = chance(10) ? 1 : 0;
  settings["emulate"] = chance(10) ? 1 : 0;
  settings["flag"] = chance(20) ? 1 : 0;
  settings["deterministic"] = chance(10) ? 1 : 0;
  settings["seed"] = between(0, 99);
}

int64_t Sketch::between(int64_t least, int64_t most) {
  return least + static_cast<int64_t>(random() % std::max<int64_t>(most - least + 1, 1));
}

std::vector<int> Sketch::permutation(int count) {
  std::vector<int> order(count);
  std::iota(order.begin(), order.end(), 0);
  for (int i = 1; i < count; ++i)
    std::swap(order[i], order[between(0, i)]);
  return order;
}

DType Sketch::anyType() {
  return chance(75) ? usualType : oneOf({Bool, U8, I8, I16, I32, I64, F16, BF16, F32, F64});
}

Expr Sketch::symbol(int64_t value) {
  Symbol made{std::string(1, static_cast<char>('A' + symbols.size()))};
  std::string line = fmt::format("symbol {} with hint={}", made.name,
                                 oneOf<int64_t>({value, value, 8, 8, 256, 4096, 4096, 1 << 20}));
  // A bound keeps down the number of variants, and with it the time to compile.
  if (chance(30))
    line = fmt::format("symbol {} with max={}", made.name, value * between(1, 3) + 2);
  else if (chance(10))
    line = fmt::format("symbol {} with min={}", made.name, value / 2);
  else if (value % 8 == 0 && chance(40))
    line += ", multiple_of=8";
  lines.push_back(line);
  settings[made.name] = value;
  return symbols.emplace_back(Expr::symbol(made));
}

Expr Sketch::extent(int64_t most) {
  int64_t value = oneOf({1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 8, 9, 12, 16, 16, 17, 24, 32, 33, 64});
  if (most >= 100 && chance(25))
    value = oneOf({96, 100, 128, 130, 255, 256, 257, 512, 1000, 1023, 1024});
  if (most > 2000 && chance(70))
    value = between(most / 8, most) / oneOf({1, 1, 2, 4});
  if (value > 1024 && chance(60))
    value -= value % oneOf({8, 8, 64, 1024});
  value = value <= most ? value : between(1, most);
  if (!chance(symbolicPercent))
    return chance(1) ? 0 : value;
  if (!symbols.empty() && (symbols.size() == mostSymbols || chance(15))) {
    Expr known = symbols[between(0, std::ssize(symbols) - 1)];
    return valueOf(known) <= most ? known : value;
  }
  return symbol(chance(18) ? between(0, 1) : value);
}

Expr Sketch::respelled(const Expr &size) {
  if (size == 1 || symbols.size() == mostSymbols || !chance(symbolicPercent / 5))
    return size;
  return chance(70) || valueOf(size) == 1 ? symbol(valueOf(size)) : valueOf(size);
}

Shape Sketch::anyShape() {
  Shape shape(oneOf({1, 2, 2, 2, 2, 3, 3, 3, 4}));
  int64_t room = mostElements;
  for (int axis : permutation(static_cast<int>(shape.size()))) {
    shape[axis] = extent(room == mostElements && shape.size() > 1 ? room / 2 : room);
    room /= std::max<int64_t>(valueOf(shape[axis]), 1);
  }
  return shape;
}

Shape Sketch::anyStrides(const Shape &shape, bool mayOverlap) {
  Shape strides(shape.size());
  std::vector<int> order = permutation(static_cast<int>(shape.size()));
  if (chance(40))
    std::ranges::sort(order, std::greater());
  Expr step = chance(15) ? 2 : 1;
  for (int axis : order) {
    if (mayOverlap && chance(10))
      continue;
    strides[axis] = step;
    step = step * shape[axis] + (chance(25) ? oneOf({1, 4, 8}) : 0);
  }
  return strides;
}

Item Sketch::anyItem() {
  int64_t last = std::ssize(items) - 1;
  const Item &first = items[chance(55) ? last : between(0, last)];
  const Item &second = items[between(0, last)];
  // Reductions would soon leave nothing but scalars to work on.
  return chance(40) && second.rank() >= first.rank() &&
                 valueOf(product(second.shape)) > valueOf(product(first.shape))
             ? second
             : first;
}

std::optional<Item> Sketch::findItem(const Item &other,
                                     const std::function<bool(const Item &)> &fits) {
  for (int number : permutation(static_cast<int>(items.size())))
    if (items[number].name != other.name && fits(items[number]))
      return items[number];
  return std::nullopt;
}

Item Sketch::input(DType type, const Shape &shape) {
  Item item{newName('x'), type, shape, static_cast<int>(storages.size()), true};
  std::string line = fmt::format(R"(input {}: {}{} with meta={{"range": [{}, 4]}})", item.name,
                                 toString(type), toString(shape), type == U8 ? 0 : -4);
  if (!shape.empty() && chance(25))
    line += ", strides=" + toString(anyStrides(shape, true));
  lines.push_back(line);
  storages.emplace_back();
  return items.emplace_back(item);
}

std::string Sketch::indices(const Shape &shape, const Expr &limit) {
  std::string name = newName('x');
  lines.push_back(fmt::format(R"(input {}: i64{} with meta={{"range": [0, "{}"]}})", name,
                              toString(shape), toString(limit)));
  return name;
}

Contents Sketch::limitedTo(DType type, Contents contents) {
  if (type == Bool)
    return {contents.isExact, 1};
  // Integers wrap, and stay exact.
  double most = Literal::highest(type).toFloat();
  if (isInteger(type))
    return {contents.isExact, type == U8 ? most : std::min(contents.bound, most + 1)};
  most = type == BF16 ? 0x1p8 : (type == F16 ? 0x1p11 : 0x1p24);
  return {contents.isExact && contents.bound <= most, contents.bound};
}

std::optional<Parameter> Sketch::tryStatement(const std::string &statement,
                                              const std::string &name) {
  lines[0] = toLine(settings);
  lines.push_back(statement);
  std::optional<Parameter> result = describeValue(lines, name);
  constexpr size_t mostAxes = 5;
  if (!result || result->shape.size() > mostAxes ||
      valueOf(product(result->shape)) > 2 * mostElements) {
    lines.pop_back();
    return std::nullopt;
  }
  for (Item &item : items)
    item.isUsed |= findName(statement, item.name) != std::string::npos;
  return result;
}

std::optional<Item> Sketch::define(const std::string &formula, Contents contents, int result) {
  std::string name = newName('v');
  std::string names = result < 0 ? name : (result == 0 ? name + ", _" : "_, " + name);
  auto made = tryStatement(names + " = " + formula, name);
  if (!made)
    return std::nullopt;
  storages.push_back(limitedTo(made->type, contents));
  return items.emplace_back(
      Item{name, made->type, made->shape, static_cast<int>(storages.size()) - 1});
}

void Sketch::defineAll(const std::string &formula, int count) {
  std::vector<std::string> results(count);
  std::ranges::generate(results, [&] { return newName('v'); });
  if (tryStatement(fmt::format("{} = {}", fmt::join(results, ", "), formula), results[0]))
    for (const std::string &result : results)
      if (chance(85))
        define(result + " * 2", {false});
}

std::optional<Item> Sketch::view(const std::string &formula, const Item &source) {
  if (!define(formula, {}))
    return std::nullopt;
  items.back().storage = source.storage;
  return items.back();
}

void Sketch::update(const std::string &statement, const Item &target, Contents written) {
  if (!tryStatement(statement, target.name))
    return;
  Contents &old = contents(target);
  old =
      limitedTo(target.type, {old.isExact && written.isExact, std::max(old.bound, written.bound)});
  std::ranges::find(items, target.storage, &Item::storage)->isUsed &= chance(30);
}

Lines Sketch::finish() && {
  for (const Item &item : items) {
    if (item.isUsed && !chance(10) && &item != &items.back())
      continue;
    // A later write may have left it open whether a reshape of the item is a view.
    if (!describeValue(lines, item.name))
      continue;
    lines.push_back("output " + item.name);
    if (!item.shape.empty() && chance(15))
      lines.back() += " with strides=" + toString(anyStrides(item.shape, false));
  }
  settings["weights"] = chance(30);
  lines[0] = toLine(settings);
  return std::move(lines);
}

} // namespace fusec::fuzz
