/* Reads JSON in place, as far as safetensors files and their indices need. */
#pragma once

#include "fusec/Runtime/Runtime.h"

/* After a mistake, `isBad` is set and every list ends. */
typedef struct RtJson {
  char *at; /* The text ends in 0. */
  int isBad;
} RtJson;

/* For `for (int n = 0; rtJsonHasItem(json, n); ++n)`, at the start of a list. */
RT_API int rtJsonHasItem(RtJson *, int number);
/* Likewise for an object. Gives the member's key, or null at the end. */
RT_API const char *rtJsonKey(RtJson *, int number);
/* The result lies in the text, and is never null. */
RT_API const char *rtJsonString(RtJson *);
/* A whole number from 0 to below 2^63. */
RT_API uint64_t rtJsonCount(RtJson *);
RT_API void rtJsonSkip(RtJson *);
/* Whether all was well, and nothing but blanks is left. */
RT_API int rtJsonEnds(RtJson *);
