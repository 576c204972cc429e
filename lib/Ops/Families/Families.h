// The families of ops: each file of this folder defines one of these, and Families.cpp calls all.
#pragma once

#include "fusec/Ops/OpTable.h"
#include "fusec/Support/Tensor.h"

namespace fusec {

void addShapeOps(OpTable &ops);
void addSliceOps(OpTable &ops);
void addStorageOps(OpTable &ops);
void addCopyOps(OpTable &ops);
void addCreateOps(OpTable &ops);
void addConcatenationOps(OpTable &ops);
void addPaddingOps(OpTable &ops);
void addRearrangingOps(OpTable &ops);
void addUnaryOps(OpTable &ops);
void addBinaryOps(OpTable &ops);
void addTernaryOps(OpTable &ops);
void addLogicOps(OpTable &ops);
void addActivationOps(OpTable &ops);
void addReduceOps(OpTable &ops);
void addNormOps(OpTable &ops);
void addRandomOps(OpTable &ops);
void addMultinomialOps(OpTable &ops);
void addIndexOps(OpTable &ops);
void addScatterOps(OpTable &ops);
void addViewScatterOps(OpTable &ops);
void addScanOps(OpTable &ops);
void addSortOps(OpTable &ops);
void addSearchOps(OpTable &ops);
void addHistogramOps(OpTable &ops);
void addPoolOps(OpTable &ops);
void addResampleOps(OpTable &ops);
void addResampleGradientOps(OpTable &ops);
void addPlacementOps(OpTable &ops);
void addSegmentOps(OpTable &ops);
void addContractionOps(OpTable &ops);
void addIntegerProductOps(OpTable &ops);
void addScaledProductOps(OpTable &ops);
void addGroupedProductOps(OpTable &ops);
void addEinsumOps(OpTable &ops);
void addConvolutionOps(OpTable &ops);
void addAttentionOps(OpTable &ops);
void addFlexibleAttentionOps(OpTable &ops);
void addRecurrentOps(OpTable &ops);
void addQuantOps(OpTable &ops);
void addForeachOps(OpTable &ops);
void addLossOps(OpTable &ops);
void addCriterionOps(OpTable &ops);
void addDistanceOps(OpTable &ops);
void addBagOps(OpTable &ops);
void addGridSampleOps(OpTable &ops);
void addRoiAlignOps(OpTable &ops);
void addFourierOps(OpTable &ops);
void addSpectrogramOps(OpTable &ops);
void addSpecialOps(OpTable &ops);
void addGammaOps(OpTable &ops);
void addBesselOps(OpTable &ops);
void addControlOps(OpTable &ops);
void addLoopOps(OpTable &ops);
void addCallOps(OpTable &ops);
void addAssemblyOps(OpTable &ops);
void addAssertOps(OpTable &ops);
void addPrimitiveOps(OpTable &ops);

/// A constant that the module holds.
Val fromData(Trace &trace, const Tensor &tensor);

/// Adds a node, unless it breaks a rule of the primitive graph.
Vals addNode(Trace &trace, Primitive primitive, const Vals &operands, Shape shape,
             std::vector<DType> types);

} // namespace fusec
