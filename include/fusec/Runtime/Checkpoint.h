/* Finds a module's weights in safetensors files, and reads them a chunk at a time. */
#pragma once

#include "fusec/Runtime/Runtime.h"

#include <stdio.h>

/* What the checkpoint has under one of the weights' names. */
typedef struct RtStored {
  int file; /* Counted from 1; 0 if no file should have it. */
  int isFound;
  int type;
  uint64_t start; /* In the file. */
} RtStored;

typedef struct RtCheckpoint {
  const int32_t *words;
  char *detail; /* RtDetailBytes, for what went wrong. */
  int faults;   /* In the weights' names, shapes and dtypes. */
  char **paths; /* Of the safetensors files. */
  int pathCount;
  RtStored *stored; /* One for each of RtTables.weightNames. */
  FILE *stream;
  int streamFile;
  unsigned char *chunks;
} RtCheckpoint;

/* `path` is a safetensors file, an index of shards, or a folder with either under its usual name.
 * Succeeds if every weight is there and fits. `rtCloseCheckpoint` must follow in any case. */
RT_API int rtOpenCheckpoint(RtCheckpoint *, const int32_t *words, const char *path, char *detail);
RT_API void rtCloseCheckpoint(RtCheckpoint *);

/* Takes the bytes of a weight from `offset` on, in its own dtype. Gives a status. */
typedef int (*RtChunkTaker)(void *taker, size_t offset, const void *data, size_t bytes);
RT_API int rtReadWeight(RtCheckpoint *, int weight, RtChunkTaker, void *taker);

/* The place of `name` in RtTables.weightNames, or -1. */
RT_API int rtFindWeightName(const int32_t *words, const char *name);
RT_API const char *rtWeightName(const int32_t *words, int weight);

/* Adds to a list of faults in `detail`, and counts them. `rtEndFaults` gives the status. */
RT_API void rtAddFault(char *detail, int *faults, const char *format, ...);
RT_API int rtEndFaults(char *detail, int faults);
