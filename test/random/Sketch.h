// A random graph while it is being written. The compiler works out each statement's shape and type.
#pragma once

#include "Case.h"

#include <random>

namespace fusec::fuzz {

/// What is known of a tensor's elements.
struct Contents {
  /// Whole numbers that every order of evaluation gets exactly, so that they may decide a choice.
  bool isExact = true;
  double bound = 4; ///< Of their magnitude, if they are exact.
};

struct Item {
  std::string name;
  DType type = DType::F32;
  Shape shape;
  int storage = 0; ///< Views share their source's.
  bool isUsed = false;

  int rank() const { return static_cast<int>(shape.size()); }
};

/// The draws use no standard distribution, so that a seed means one graph everywhere.
class Sketch {
public:
  explicit Sketch(uint64_t seed);

  int64_t between(int64_t least, int64_t most);
  bool chance(int percent) { return between(0, 99) < percent; }
  template <typename T> T oneOf(std::initializer_list<T> choices) {
    return choices.begin()[between(0, std::ssize(choices) - 1)];
  }
  std::vector<int> permutation(int count);
  DType anyType();
  Expr symbol(int64_t value);
  /// A literal or a symbol, whose value is at most `most`.
  Expr extent(int64_t most);
  /// Now and then another spelling of the size, which the launch must check to be equal.
  Expr respelled(const Expr &size);
  Shape anyShape();
  /// An earlier item, most often a recent one.
  Item anyItem();
  /// An earlier item other than `other` for which `fits` holds.
  std::optional<Item> findItem(const Item &other, const std::function<bool(const Item &)> &fits);

  void set(const std::string &setting, int64_t value) { settings[setting] = value; }
  void allowElements(int64_t count) { mostElements = count; }
  int64_t valueOf(const Expr &size) const { return evaluate(size, settings); }
  Contents &contents(const Item &item) { return storages[item.storage]; }

  /// Declares an input that later statements may pick.
  Item input(DType type, const Shape &shape);
  /// Declares an input of indices below `limit`, and gives its name.
  std::string indices(const Shape &shape, const Expr &limit);
  /// Adds `NAME = formula`, unless the compiler refuses it or it is too large. Of a call with two
  /// results, `result` picks one.
  std::optional<Item> define(const std::string &formula, Contents contents, int result = -1);
  /// Likewise for a call with `count` results, none of them exact.
  void defineAll(const std::string &formula, int count);
  std::optional<Item> view(const std::string &formula, const Item &source);
  /// Adds a statement that writes to `target`, unless the compiler refuses it.
  void update(const std::string &statement, const Item &target, Contents contents);

  Lines finish() &&;

private:
  Shape anyStrides(const Shape &shape, bool mayOverlap);
  std::optional<Parameter> tryStatement(const std::string &statement, const std::string &name);
  static Contents limitedTo(DType type, Contents contents);
  std::string newName(char letter) { return fmt::format("{}{}", letter, names++); }

  std::mt19937_64 random;
  Settings settings;
  Lines lines{""};
  std::vector<Item> items;
  std::vector<Contents> storages;
  std::vector<Expr> symbols;
  int names = 0;
  int64_t mostElements;
  int symbolicPercent;
  DType usualType;
};

/// Whether `name` is a whole word of `text`, and where.
size_t findName(const std::string &text, const std::string &name);

} // namespace fusec::fuzz
