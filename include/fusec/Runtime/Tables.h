/* A compiled module as data: one array of 32-bit words, which starts with an RtTables.
 * Each record is a struct of words. Records refer to each other by their place in the array. */
#pragma once

#include <stdint.h>

typedef int32_t RtPlace;   /* Of a record, or of a string that ends in 0. */
typedef int32_t RtValueId; /* Into RtTables.values. */

typedef struct RtList {
  RtPlace start;
  int32_t count;
} RtList;

enum RtOp {
  /* Leaves. */
  RtOpConstant,   /* a, b: the low and the high half */
  RtOpField,      /* a: the offset of 8 bytes in the arguments */
  RtOpBoolField,  /* a: the offset of a bool in the arguments */
  RtOpStateField, /* a: the offset of 8 bytes in the state */
  RtOpPrepared,   /* a: the number of a prepared tensor, whose address this is */
  RtOpWorkspace,
  RtOpConstants,
  RtOpMultiprocessors,
  RtOpCounter, /* a: how many repeats enclose the counter's own */
  /* Operations on the values a and b, as in Expr.h. */
  RtOpAdd,
  RtOpSubtract,
  RtOpMultiply,
  RtOpFloorDiv,
  RtOpMod,
  RtOpMin,
  RtOpMax,
  RtOpAtLeast,
  RtOpEqual,
  /* Operations on a alone. */
  RtOpLog2Ceil,
  RtOpPow2
};

/* 64 bits that a launch works out: a size, a condition, an address or a scalar. */
typedef struct RtValue {
  int32_t op, a, b;
  int32_t usesCounter;
} RtValue;

/* Steps name a buffer by its slot in their stage, so equal layers share their steps. */
typedef int32_t RtSlot;

typedef struct RtBuffer {
  RtValueId base, offset, bytes;
} RtBuffer;

enum RtStepKind {
  RtStepLaunch,
  RtStepProduct,
  RtStepChoice,
  RtStepRepeat,
  RtStepWhile,
  RtStepExtern,
  RtStepCollective
};

/* The records of each kind mirror those of Kernel/Plan.h. */
typedef struct RtStep {
  int32_t kind;
  RtPlace record;
} RtStep;

typedef struct RtLaunch {
  int32_t kernel;
  RtValueId blocks, sharedBytes;
  /* Words: an RtValueId, ~slot for a buffer's address, or the RtPlace of an RtTensorMap. */
  RtList arguments;
} RtLaunch;

enum { RtTensorMapBytes = 128, RtTensorMapAlignment = 64, RtMostTensorMapRank = 5 };

/* Its lists are innermost first. */
typedef struct RtTensorMap {
  RtSlot buffer;
  int32_t type;
  RtValueId startBytes;
  RtList extents, strideBytes; /* Of RtValueId. */
  RtList box;                  /* Likewise. */
  int32_t swizzleBytes;
  /* Of RtValueId, for each spatial dimension. Empty unless the map is for im2col mode. */
  RtList pixelSteps, lowerCorner, upperCorner;
} RtTensorMap;

typedef struct RtMatrix {
  RtSlot buffer; /* Negative if there is no such matrix. */
  RtValueId startBytes, leading, batchStride;
  int32_t isTransposed;
} RtMatrix;

typedef struct RtProduct {
  int32_t type, resultType, allowsTf32;
  RtValueId batch, rows, columns, depth;
  RtMatrix left, right, result, bias;
  RtSlot scratch;
} RtProduct;

typedef struct RtAlignment {
  RtSlot buffer;
  int32_t bytes;
} RtAlignment;

typedef struct RtVariant {
  RtPlace label;
  RtList alignments;
  RtList required; /* Of RtValueId. */
  RtValueId preferred;
  RtList steps;
} RtVariant;

typedef struct RtChoice {
  RtList variants;
} RtChoice;

enum { RtMostNestedRepeats = 16 };

typedef struct RtRepeat {
  RtValueId count;
  RtList steps;
} RtRepeat;

typedef struct RtWhile {
  RtSlot flag;
  RtList steps;
} RtWhile;

enum { RtMostExternTensors = 64, RtMostExternNumbers = 512 };

typedef struct RtExternTensor {
  RtSlot buffer;
  RtPlace type; /* Its name. */
  RtList shape; /* Of RtValueId. */
} RtExternTensor;

typedef struct RtExtern {
  RtValueId function, context;
  RtList tensors; /* The inputs, then the outputs. */
  int32_t inputCount;
  RtList integers, floats; /* Of RtValueId. A float's value is its bits. */
} RtExtern;

/* As in Graph/Callee.h. */
enum RtCollectiveKind { RtAllReduce, RtAllGather, RtReduceScatter };
enum RtReduction { RtSum, RtProductOfRanks, RtMax, RtMin, RtAverage };

typedef struct RtCollective {
  int32_t kind, reduction, type, ranks;
  RtValueId communicator;
  RtValueId count; /* The elements of the smaller tensor. */
  RtSlot input, output;
} RtCollective;

/* A step at the top level of a plan. */
typedef struct RtStage {
  RtStep step;
  RtList slots; /* Words: the number of each slot's buffer. */
} RtStage;

/* A launch gives `status` unless the condition holds. */
typedef struct RtCheck {
  RtValueId condition;
  int32_t status;
} RtCheck;

/* A tensor that the caller points to. */
typedef struct RtTensor {
  RtPlace name;
  RtValueId address, elements, bytes;
  int32_t alignment, isOptional;
  RtList shape, strides; /* Of RtValueId. */
} RtTensor;

typedef struct RtEntry {
  int32_t stateField; /* The offset of the arguments' pointer to the state, or -1. */
  int32_t usesWeights;
  RtList checks, tensors, buffers, stages;
  RtValueId workspaceBytes;
} RtEntry;

/* One of RtTensorMapBytes is a tensor map. */
typedef struct RtParam {
  int32_t bytes, count;
} RtParam;

typedef struct RtKernel {
  RtPlace name;
  int32_t threads, clusterSize, mostSharedBytes, launchesEarly, streamsWeights;
  int32_t isArchitectureSpecific; /* Later GPUs lack it. */
  RtList params;
} RtKernel;

/* As in Support/DType.h. */
enum RtType {
  RtBool,
  RtU8,
  RtU16,
  RtU32,
  RtI8,
  RtI16,
  RtI32,
  RtI64,
  RtF8E4M3,
  RtF8E5M2,
  RtF8E8M0,
  RtF16,
  RtBF16,
  RtF32,
  RtF64,
  RtC64,
  RtC128,
  RtTypeCount
};

/* A tensor of the checkpoint. Its sizes are constants. */
typedef struct RtWeight {
  RtList names; /* Words: places in RtTables.weightNames. Its own name is the first. */
  int32_t type, alignment;
  RtList shape; /* Of RtValueId. */
  RtValueId bytes;
  int32_t prepared; /* The prepared tensor that is this weight unchanged, or -1. */
} RtWeight;

/* A name under which a checkpoint may have a weight. */
typedef struct RtWeightName {
  RtPlace name;
  int32_t weight;
} RtWeightName;

/* As in Graph/Weights.h. Its sizes are constants. */
typedef struct RtPrepared {
  RtValueId bytes, offset;
  int32_t parent, weight;
  int32_t preparation; /* An entry, whose arguments point to the sources and then to the result. */
  RtList sources;      /* Words: the numbers of weights. */
} RtPrepared;

typedef struct RtTables {
  int32_t sm, callsLibrary;
  RtList values, kernels;
  RtList entries; /* The preparations come last. */
  RtList stateChecks, stateTensors;
  RtList weights, prepared;
  RtList weightNames; /* In strcmp's order. */
} RtTables;

#define RT_AT(type, words, place) ((const type *)(const void *)((words) + (place)))
#define RT_ITEMS(type, words, list) RT_AT(type, words, (list).start)
