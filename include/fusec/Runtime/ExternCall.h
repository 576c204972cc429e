/* What an extern function gets. All modules share these types, so one function can serve many. */
#ifndef FUSEC_EXTERN_CALL_DEFINED
#define FUSEC_EXTERN_CALL_DEFINED

#include <stdint.h>

struct CUstream_st;

typedef struct fusec_extern_tensor {
  void *data;        /* On the device, contiguous, and aligned to its elements. */
  const char *dtype; /* Such as "bf16". */
  int rank;
  const int64_t *shape;
} fusec_extern_tensor;

/* It lasts until the function returns. */
typedef struct fusec_extern_call {
  const fusec_extern_tensor *inputs, *outputs;
  const int64_t *integers;
  const double *floats;
  int input_count, output_count, integer_count, float_count;
  struct CUstream_st *stream;
  void *context; /* The arguments' extern_context. */
} fusec_extern_call;

/* Enqueues work in the call's stream that fills the outputs and leaves the inputs as they are.
 * Gives 0, or else the launch stops. */
typedef int fusec_extern(const fusec_extern_call *call);

#endif
