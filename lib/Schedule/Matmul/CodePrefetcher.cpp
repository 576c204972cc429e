// Every step has the same points, so its loads fill the same registers.
#include "CodePrefetcher.h"

namespace fusec {

CodePrefetcher::CodePrefetcher(const MatmulContext &context, Expr batch, Expr column,
                               const Expr &firstStep)
    : context(context), batch(std::move(batch)), column(std::move(column)),
      carried(context.b, load(firstStep)) {}

/// Past the end of K it is the last step again.
std::unique_ptr<Points> CodePrefetcher::pointsAt(const Expr &step) const {
  const Matmul &matmul = context.matmul;
  const int k = context.tiling.k;
  const Expr steps = ceilDiv(matmul.size(matmul.k), k);
  context.b.require(gt(steps, 0));
  // As a variable, the step has the same form wherever it comes from.
  const Expr held = context.b.hold(min(step, steps - 1), steps);
  return std::make_unique<Points>(context, context.lane(), warpSize, 4,
                                  Segment{matmul.k, held * k, k, k / 4},
                                  Segment{matmul.n, column, context.tiling.columnsPerWarp()},
                                  std::vector<Segment>{{matmul.batch, batch}});
}

std::vector<Reg> CodePrefetcher::load(const Expr &step) {
  const Nest &nest = context.matmul.nest;
  const std::unique_ptr<Points> points = pointsAt(step);
  std::vector<int> roots;
  for (const Operand &right : std::span(context.operands).subspan(1))
    roots.push_back(right.value.node);
  const std::vector<int> ops = points->values.pending(roots);
  points->values.issueLoads(ops);

  std::vector<Reg> loaded;
  std::map<Reg, size_t> places;
  readers.clear();
  for (int number : ops) {
    if (!nest.ops[number].as<nest::Load>())
      continue;
    for (Point point : points->tile.points(nest.ops[number].axes)) {
      const auto [place, isNew] = places.emplace(points->values.at({number}, point), loaded.size());
      if (isNew) {
        loaded.push_back(place->first);
        readers.emplace_back();
      }
      readers[place->second].emplace_back(number, point);
    }
  }
  return loaded;
}

std::unique_ptr<Points> CodePrefetcher::take(const Expr &step) {
  const auto before = readers;
  next = load(step + 1);
  ensure(readers == before, "each step has the same loads");
  std::unique_ptr<Points> points = pointsAt(step);
  const std::vector<Reg> values = carried.read();
  for (size_t i = 0; i < values.size(); ++i)
    for (const auto &[number, point] : readers[i])
      points->values.define(number, point, {values[i]});
  return points;
}

} // namespace fusec
