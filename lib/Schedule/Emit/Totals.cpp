// Folds a tile's points into each row's tuple.
#include "Totals.h"

#include <utility>

namespace fusec {

std::vector<Point> Totals::rowsOf(int number) const {
  const NestOp &op = nest.ops[number];
  return tile.points(op.axes & ~op.combinedAxes());
}

void Totals::startCarrying(int number) {
  std::vector<std::vector<int>> carried(rowsOf(number).size());
  for (auto &row : carried)
    for (Reg value : folderOf(number).identity())
      row.push_back(b.newVariable(value));
  const NestOp &op = nest.ops[number];
  const auto *reduce = op.as<nest::Reduce>();
  // All rows of a thread count the same points.
  if (reduce && reduce->combiner == Combiner::Welford && op.operands.size() == 1)
    for (auto &row : carried)
      row.back() = carried[0].back();
  if (tiling.compensates && reduce && reduce->combiner == Combiner::Sum &&
      reduce->over == tiling.sideAxes && isFloat(op.types[0]))
    for (size_t row = 0; row < carried.size(); ++row)
      roundings[number].push_back(b.newVariable(folderOf(number).identity()[0]));
  variables[number] = std::move(carried);
}

void Totals::carry(int number) {
  using enum ScalarOp;
  std::vector<Tuple> totals = read(number);
  if (!roundings.contains(number))
    return write(number, absorb(number, std::move(totals)));
  const std::vector<Tuple> terms = absorb(number);
  for (size_t row = 0; row < totals.size(); ++row) {
    const Reg before = totals[row][0], term = terms[row][0], after = b.apply(Add, {before, term});
    const Reg lost = b.apply(Sub, {term, b.apply(Sub, {after, before})});
    const int rounding = roundings[number][row];
    b.write(rounding, b.apply(Add, {b.read(rounding), lost}));
    totals[row] = {after};
  }
  write(number, totals);
}

std::vector<Tuple> Totals::finish(int number) {
  using enum ScalarOp;
  std::vector<Tuple> totals = read(number);
  if (!roundings.contains(number))
    return totals;
  for (size_t row = 0; row < totals.size(); ++row) {
    const Reg total = totals[row][0];
    const Reg corrected = b.apply(Add, {total, b.read(roundings[number][row])});
    // An infinite total has made its rounding error a NaN.
    totals[row] = {b.select(b.apply(Eq, {corrected, corrected}), corrected, total)};
  }
  return totals;
}

std::vector<Tuple> Totals::read(int number) {
  const auto &carried = variables.at(number);
  std::map<int, Reg> known;
  std::vector<Tuple> rows(carried.size());
  for (size_t row = 0; row < rows.size(); ++row) {
    for (int variable : carried[row]) {
      if (!known.contains(variable))
        known[variable] = b.read(variable);
      rows[row].push_back(known[variable]);
    }
  }
  return rows;
}

void Totals::write(int number, const std::vector<Tuple> &rows) {
  for (size_t row = 0; row < rows.size(); ++row)
    for (size_t i = 0; i < rows[row].size(); ++i)
      b.write(variables.at(number)[row][i], rows[row][i]);
}

/// Whether `op` picks an extreme's index, and the indices of a row rise within each mask.
bool Totals::hasRisingIndices(const NestOp &op, Point row) {
  Combiner combiner = op.as<nest::Reduce>()->combiner;
  if (combiner != Combiner::ArgMax && combiner != Combiner::ArgMin)
    return false;
  const auto *index = nest[op.operands[1]].as<nest::Index>();
  if (!index || nest.type(op.operands[1]) != DType::I64)
    return false;
  std::map<Reg, Expr> lastByMask;
  for (Point point : tile.points(op.combinedAxes())) {
    Expr position = values.resolve(index->expr, row + point);
    auto [last, isFirst] =
        lastByMask.emplace(b.mask(tile.isInside(point, op.combinedAxes())), position);
    if (!isFirst && !always(lt(std::exchange(last->second, position), position)))
      return false;
  }
  return true;
}

std::vector<Tuple> Totals::absorb(int number, std::vector<Tuple> totals) {
  const NestOp &op = nest.ops[number];
  b.origin = op.origin;
  Folder folder = folderOf(number);
  std::vector<Point> rows = rowsOf(number);
  totals.resize(rows.size());
  const std::vector<Value> &operands = absorbedValues(nest, op);
  for (size_t row = 0; row < rows.size(); ++row) {
    std::vector<MaskedTuple> elements;
    for (Point point : tile.points(op.combinedAxes()))
      if (Expr inside = tile.isInside(point, op.combinedAxes()); !never(inside))
        elements.push_back({values.at(operands, rows[row] + point), b.mask(inside)});
    if (hasRisingIndices(op, rows[row]))
      elements = folder.extremesOfRuns(elements);
    // A thread has few rows, each with a mask of its own, which one addition can take as it is.
    if (op.combinedAxes() == tiling.sideAxes || (tiling.chainsProducts && operands != op.operands))
      for (const MaskedTuple &element : elements)
        totals[row] = folder.absorb(totals[row], std::span(&element, 1));
    else if (!elements.empty())
      totals[row] = folder.absorb(totals[row], elements);
    if (totals[row].empty())
      totals[row] = folder.identity();
  }
  return totals;
}

} // namespace fusec
