// Appends records and values to the runtime's tables. Equal ones are stored once.
#pragma once

#include "fusec/Expr/Expr.h"
#include "fusec/Runtime/Tables.h"

#include <array>
#include <unordered_map>

namespace fusec::host {

class TableWriter {
public:
  TableWriter();

  template <typename Record> RtList list(const std::vector<Record> &records) {
    static_assert(alignof(Record) == sizeof(int32_t));
    return {add({reinterpret_cast<const char *>(records.data()), records.size() * sizeof(Record)}),
            static_cast<int32_t>(records.size())};
  }
  template <typename Record> RtPlace record(const Record &record) {
    return list(std::vector{record}).start;
  }
  RtPlace text(const std::string &text) { return add({text.c_str(), text.size() + 1}); }

  RtValueId constant(int64_t value);
  RtValueId leaf(RtOp op, int32_t a = 0);
  RtValueId apply(RtOp op, RtValueId a, RtValueId b);

  /// Fills in the values of `tables`, and puts it first.
  std::vector<int32_t> finish(RtTables tables) &&;

private:
  RtPlace add(std::string_view bytes);
  RtValueId add(RtValue value);

  std::vector<int32_t> words;
  std::unordered_map<std::string, RtPlace> places;
  std::vector<RtValue> values;
  std::map<std::array<int32_t, 3>, RtValueId> ids;
};

/// Turns expressions into values.
class ExprWriter {
public:
  explicit ExprWriter(TableWriter &out) : out(out) {}

  /// Replaces any earlier meaning of the symbol.
  void define(const std::string &symbol, RtValueId value);
  RtValueId symbol(const std::string &name) const { return symbols.at(name); }
  RtValueId operator()(const Expr &expr);
  RtList operator()(std::span<const Expr> exprs);

private:
  /// What is added and what is subtracted, so that `a - b >= 0` can be `a >= b`.
  std::pair<RtValueId, RtValueId> sides(const Expr &expr);
  RtValueId sum(std::span<const RtValueId> terms);
  RtValueId product(const Term &term, int64_t coefficient);
  RtValueId atom(const Atom &atom);

  TableWriter &out;
  std::map<std::string, RtValueId> symbols;
  std::unordered_map<Expr, RtValueId> known;
};

} // namespace fusec::host
