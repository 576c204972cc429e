// Gathers the families of records.
#include "Records.h"

#include <algorithm>

namespace fusec::onnx {

Bindings Record::run(Site &node) const {
  if (results)
    return results(node);
  if (oneResult)
    return {oneResult(node)};
  return {node.inputCount() == 1 ? call(sameAs, {node[0]}) : call(sameAs, {node[0], node[1]})};
}

void Records::add(const char *name, Var (*body)(Site &)) { byName[name].oneResult = body; }
void Records::add(const char *name, Bindings (*body)(Site &)) { byName[name].results = body; }
void Records::addSameAs(const char *name, const char *op) { byName[name].sameAs = op; }

const Record *Records::find(std::string_view name) const {
  const auto found = byName.find(name);
  return found == byName.end() ? nullptr : &found->second;
}

const Records &records() {
  static const Records table = [] {
    Records ops;
    for (auto *add : {addAttention, addCasts, addControl, addConvolution, addCreation,
                      addElementwise, addFourier, addIndexing, addMicrosoftAttention, addNorms,
                      addPools, addProducts, addQuantization, addRecurrent, addReductions,
                      addResampling, addSequences, addShapes, addSlices})
      add(ops);
    return ops;
  }();
  return table;
}

const char *whyUnknown(std::string_view name) {
  constexpr std::string_view sizedByData[] = {"Compress", "NonMaxSuppression", "NonZero", "Unique"};
  return std::ranges::count(sizedByData, name) > 0
             ? "the size of its result depends on data, but fusec must know every size at launch"
             : "this op is not supported";
}

} // namespace fusec::onnx
