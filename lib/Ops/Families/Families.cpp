// Gathers the families into the table.
#include "Families.h"

namespace fusec {

const OpTable &opTable() {
  static const OpTable table = [] {
    OpTable ops;
    addShapeOps(ops);
    addSliceOps(ops);
    addStorageOps(ops);
    addCopyOps(ops);
    addCreateOps(ops);
    addPadCatOps(ops);
    addUnaryOps(ops);
    addBinaryOps(ops);
    addTernaryOps(ops);
    addLogicOps(ops);
    addActivationOps(ops);
    addReduceOps(ops);
    addNormOps(ops);
    addRandomOps(ops);
    addMultinomialOps(ops);
    addIndexOps(ops);
    addScatterOps(ops);
    addScanOps(ops);
    addSortOps(ops);
    addSearchOps(ops);
    addPoolOps(ops);
    addResampleOps(ops);
    addContractionOps(ops);
    addEinsumOps(ops);
    addConvolutionOps(ops);
    addAttentionOps(ops);
    addRecurrentOps(ops);
    addQuantOps(ops);
    addForeachOps(ops);
    addLossOps(ops);
    addCriterionOps(ops);
    addDistanceOps(ops);
    addBagOps(ops);
    addGridSampleOps(ops);
    addSpecialOps(ops);
    addGammaOps(ops);
    addBesselOps(ops);
    addControlOps(ops);
    addWhileOps(ops);
    addAssemblyOps(ops);
    addAssertOps(ops);
    addPrimitiveOps(ops);
    return ops;
  }();
  return table;
}

} // namespace fusec
