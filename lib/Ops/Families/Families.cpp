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
    addConcatenationOps(ops);
    addPaddingOps(ops);
    addRearrangingOps(ops);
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
    addViewScatterOps(ops);
    addScanOps(ops);
    addSortOps(ops);
    addSearchOps(ops);
    addHistogramOps(ops);
    addPoolOps(ops);
    addResampleOps(ops);
    addResampleGradientOps(ops);
    addPlacementOps(ops);
    addSegmentOps(ops);
    addContractionOps(ops);
    addIntegerProductOps(ops);
    addScaledProductOps(ops);
    addGroupedProductOps(ops);
    addEinsumOps(ops);
    addConvolutionOps(ops);
    addAttentionOps(ops);
    addFlexibleAttentionOps(ops);
    addRecurrentOps(ops);
    addQuantOps(ops);
    addForeachOps(ops);
    addLossOps(ops);
    addCriterionOps(ops);
    addDistanceOps(ops);
    addBagOps(ops);
    addGridSampleOps(ops);
    addRoiAlignOps(ops);
    addFourierOps(ops);
    addSpectrogramOps(ops);
    addSpecialOps(ops);
    addGammaOps(ops);
    addBesselOps(ops);
    addControlOps(ops);
    addLoopOps(ops);
    addCallOps(ops);
    addAssemblyOps(ops);
    addAssertOps(ops);
    addPrimitiveOps(ops);
    return ops;
  }();
  return table;
}

} // namespace fusec
