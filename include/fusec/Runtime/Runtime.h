/* The runtime that follows a module's tables. Each stub holds a copy of its source, and fusec-run
 * links it. It is C99 and also C++.
 *
 * A stub's public names all have an underscore, so those here have none. */
#pragma once

#include "fusec/Runtime/Tables.h"

#include <stddef.h>

/* A stub makes the functions static. */
#if !defined(RT_API) && defined(__cplusplus)
#define RT_API extern "C"
#elif !defined(RT_API)
#define RT_API
#endif

enum RtStatus {
  RtSuccess,
  RtErrorNullArgument,
  RtErrorSize,
  RtErrorTooLarge,
  RtErrorNullTensor,
  RtErrorMisaligned,
  RtErrorWorkspace,
  RtErrorDevice,
  RtErrorOutOfMemory,
  RtErrorFirstRequirement,
  RtErrorLibrary = 900000000,
  RtErrorFile,
  RtErrorWeights,
  RtErrorName,
  RtErrorNullExtern,
  RtErrorExtern,
  RtErrorCommunicator,
  RtErrorNccl,
  RtErrorDriver = 1000000000 /* Plus the CUresult. */
};

enum { RtAlignmentBytes = 256, RtWeightAlignmentBytes = 16, RtDetailBytes = 1024 };

typedef struct RtModule RtModule;
typedef struct RtCall RtCall;

/* What was compiled for one architecture. */
typedef struct RtImage {
  const int32_t *words;
  const void *cubin; /* Starts with 0 if there is only PTX. */
  const void *ptx;
  const void *constants;
  size_t constantBytes;
  /* For later GPUs, without the kernels that they lack. Starts with 0 if they can load `ptx`. */
  const void *portablePtx;
} RtImage;

/* An RtMatrix and an RtProduct at the sizes of one launch. They have no padding. */
typedef struct RtOperand {
  uint64_t address;
  int64_t leading, batchStride, isTransposed;
} RtOperand;

typedef struct RtMatmul {
  int64_t type, resultType, allowsTf32;
  int64_t batch, rows, columns, depth;
  RtOperand left, right, result;
  uint64_t bias, scratch, scratchBytes;
} RtMatmul;

/* What runs kernels: a GPU or the emulator. Functions that give an int give a status. */
typedef struct RtDevice {
  /* Picks the module's image from `images`, which ascend, and fills in what it offers. */
  int (*open)(RtModule *, const RtImage *images, int count);
  /* Also frees `allocations`, some of which may be 0. It follows even a failed `open`. */
  void (*close)(RtModule *, const uint64_t *allocations, int count);

  int (*allocate)(const RtModule *, size_t bytes, uint64_t *address);
  void (*release)(const RtModule *, uint64_t address);
  /* These four are in order with the null stream. */
  int (*upload)(const RtModule *, uint64_t to, const void *from, size_t bytes);
  int (*copy)(const RtModule *, uint64_t to, uint64_t from, size_t bytes);
  int (*clear)(const RtModule *, uint64_t to, size_t bytes, void *stream);
  int (*wait)(const RtModule *);
  /* Waits for the stream. */
  int (*download)(const RtModule *, void *to, uint64_t from, size_t bytes, void *stream);

  /* The call's `params` point to the arguments. */
  int (*launch)(RtCall *, const RtLaunch *, int64_t blocks, int64_t sharedBytes);
  /* Whether the library has an algorithm. This is no status. */
  int (*canMultiply)(RtCall *, const RtMatmul *);
  int (*multiply)(RtCall *, const RtProduct *, const RtMatmul *);
  /* Fills an argument of the launch that is enqueued next. `to` is on RtTensorMapAlignment. */
  int (*encodeTensorMap)(RtCall *, const RtTensorMap *, void *to);
} RtDevice;

typedef struct RtFunction {
  void *handle;
  int64_t sharedLimit;    /* The most that a launch may ask for; -1 if the kernel cannot run. */
  int mostResidentBlocks; /* On a multiprocessor, by their registers and threads. */
} RtFunction;

struct RtModule {
  const RtDevice *device;
  void *context, *code, *library; /* The device's own. */
  int driverVersion;              /* Likewise. */
  const RtImage *image;
  int64_t multiprocessors;
  int sharedBytes;       /* The most that a block can have. */
  RtFunction *functions; /* One for each kernel. */
  uint64_t constants;
  uint64_t weights;   /* The allocation that holds the prepared tensors. */
  uint64_t *prepared; /* Their addresses; null until the weights are in. */
  char detail[RtDetailBytes];
};

/* Lets tests take other variants than the preferred ones. */
typedef struct RtChooser {
  /* Gives a variant's number, given that of the preferred one. */
  int (*choose)(struct RtChooser *, RtCall *, const RtChoice *, int preferred);
} RtChooser;

/* The library's answer for a product, which equal layers need not ask for again. */
typedef struct RtAlgorithm {
  RtMatmul key;
  int64_t exists;
  uint64_t choice[8];
} RtAlgorithm;

/* What a launch takes of the GPU. */
typedef struct RtFootprint {
  int64_t blocks;
  int64_t sharedBytes; /* Of each multiprocessor. */
  int hasSeveralWaves; /* Its blocks cannot all run at once. */
} RtFootprint;

enum { RtCachedValues = 512, RtCachedAlgorithms = 16 };

/* One launch in progress. It lives on the stack. */
struct RtCall {
  const int32_t *words;
  const RtValue *values;
  const RtModule *module;
  const RtEntry *entry;
  const char *args, *state;
  uint64_t workspace;
  void *stream;
  RtChooser *chooser;
  int status;   /* The first fault. */
  int enqueues; /* The plan is followed twice: to find any fault, and then to enqueue. */

  int stage, choiceDepth, repeatDepth;
  const int32_t *slots;
  int64_t counters[RtMostNestedRepeats];
  uint64_t *paramWords;
  void **params;
  RtFootprint lastLaunch; /* Has no blocks before the first. */

  int algorithmCount;
  RtAlgorithm algorithms[RtCachedAlgorithms];
  RtValueId cachedIds[RtCachedValues];
  int64_t cachedValues[RtCachedValues];
};

#define RT_TABLES(words) RT_AT(RtTables, words, 0)

/* Values.c */

/* `module` may be null where only sizes are asked for. */
RT_API void rtBeginCall(RtCall *, const int32_t *words, const RtModule *module);
/* Notes a fault, unless there is one already. Gives the first. */
RT_API int rtRefuse(RtCall *, int status);
RT_API int64_t rtValue(RtCall *, RtValueId);
RT_API int64_t rtConstant(const int32_t *words, RtValueId);
RT_API int rtCheckSizes(RtCall *, RtList checks, RtList tensors);

/* Module.c */

/* Fills a zeroed module, whose `context` the device may have been given. `rtClose` must follow. */
RT_API int rtOpen(RtModule *, const RtDevice *, const RtImage *images, int count);
RT_API void rtClose(RtModule *);
/* For a device's `open`: takes the newest image that is no newer than `sm`. */
RT_API int rtChooseImage(RtModule *, const RtImage *images, int count, int sm);

/* Launch.c */

RT_API size_t rtWorkspaceSize(const RtModule *, int entry, const void *args);
RT_API int rtLaunch(const RtModule *, int entry, const void *args, uint64_t workspace, void *stream,
                    RtChooser *);
/* `shape` and `strides` may each be null. */
RT_API int rtShape(const int32_t *words, int entry, const void *args, const char *name,
                   int64_t *shape, int64_t *strides);
RT_API const RtKernel *rtKernel(const RtCall *, const RtLaunch *);
RT_API const RtBuffer *rtBuffer(const RtCall *, RtSlot);
RT_API uint64_t rtAddress(RtCall *, RtSlot);
RT_API int rtIsLegal(RtCall *, const RtVariant *);
