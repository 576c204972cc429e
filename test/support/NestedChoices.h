// A plan with choices within choices.
#pragma once

#include "TestKernel.h"

namespace fusec::test {

/// Each launch has its own count of blocks, and "clustered" alone uses kernel 1.
inline Plan nestedChoices() {
  const Symbol rows{"M", {1, 100}, 2};
  const Expr m = Expr::symbol(rows);
  const auto launch = [](const Expr &blocks, int kernel = 0) {
    return Launch{kernel, blocks, 0, {BufferRef{0}}};
  };
  TestKernel k;
  k.output(DType::F32, 1);
  Plan plan = k.finish();
  plan.interface.name = "nested";
  plan.interface.symbols = {rows};
  plan.interface.requirements = {{ne(m, 6), "six will not do"}};
  plan.kernels.push_back(plan.kernels[0]);
  plan.kernels[1].name = "other";
  plan.kernels[1].clusterSize = 16;
  const Choice inner{{{"short", {}, {le(m, 8)}, 1, {launch(1)}}, {"long", {}, {}, 1, {launch(2)}}}};
  const Choice first{
      {{"vector", {{{0}, 16}}, {}, ge(m, 10), {inner}}, {"scalar", {}, {}, 1, {launch(3)}}}};
  const Repeat repeat{"$i", 3, {launch(4 * Expr::symbol({"$i"}))}};
  const Choice second{{{"clustered", {}, {}, 1, {launch(16, 1)}}, {"plain", {}, {}, 1, {repeat}}}};
  plan.steps = {first, second};
  verify(plan);
  return plan;
}

} // namespace fusec::test
