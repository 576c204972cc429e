/* Generates tokens from a language model. chat.py turns text into tokens and back.
 *
 * A request on standard input is a position, a count and that many tokens. They follow what the KV
 * cache holds before that position. The answer is one line of tokens. */
#include "llm.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct Chat {
  llm_module *module;
  llm_state cache;
  llm_sample_args sample;
  int64_t vocabulary;
  CUdeviceptr tokens, logits, workspace;
  size_t workspace_bytes;
} Chat;

static void fail(const char *message, const char *detail) {
  fprintf(stderr, "chat: %s%s%s\n", message, *detail ? ": " : "", detail);
  exit(1);
}

static void check(int status) {
  if (status)
    fail(llm_error_string(status), "");
}

static void check_cuda(CUresult result) { check(result ? LLM_ERROR_DRIVER + (int)result : 0); }

static double number(const char *text) {
  char *end;
  const double value = strtod(text, &end);
  if (end == text || *end || !(value >= 0 && value < 1e15))
    fail("expected a number from 0 up", text);
  return value;
}

static int64_t read_below(int64_t limit, const char *what) {
  int64_t value;
  if (scanf("%" SCNd64, &value) != 1 || value < 0 || value >= limit)
    fail("missing or out of range", what);
  return value;
}

static void start(Chat *chat, const char *checkpoint) {
  CUdevice device;
  CUcontext context;
  check_cuda(cuInit(0));
  check_cuda(cuDeviceGet(&device, 0));
  check_cuda(cuDevicePrimaryCtxRetain(&context, device));
  check_cuda(cuCtxSetCurrent(context));

  check(llm_load(&chat->module));
  const int status = llm_load_weights(chat->module, checkpoint);
  if (status)
    fail(llm_error_string(status), llm_error_detail(chat->module));
  check(llm_allocate_state(chat->module, &chat->cache));

  int64_t shape[2];
  check(llm_sample_shape(&chat->sample, "logits", shape, NULL));
  chat->vocabulary = shape[1];
  check_cuda(cuMemAlloc(&chat->logits, (size_t)chat->vocabulary * sizeof(float)));
  check_cuda(cuMemAlloc(&chat->tokens, (size_t)chat->cache.context * sizeof(int64_t)));
  chat->sample.logits = (void *)chat->logits;
  chat->sample.token = (void *)chat->tokens; /* Where the next step reads it. */
}

/* All entries share one workspace, which grows as needed. The launch reports bad sizes. */
static void *workspace(Chat *chat, size_t bytes) {
  if (bytes > chat->workspace_bytes && bytes != SIZE_MAX) {
    check_cuda(chat->workspace ? cuMemFree(chat->workspace) : CUDA_SUCCESS);
    check_cuda(cuMemAlloc(&chat->workspace, chat->workspace_bytes = 2 * bytes));
  }
  return (void *)chat->workspace;
}

#define LAUNCH(chat, entry, args)                                                                  \
  check(entry##_launch((chat)->module, args,                                                       \
                       workspace(chat, entry##_workspace_size((chat)->module, args)), NULL))

/* Runs the model on the first `length` tokens on the device, and draws the token after them. */
static int64_t next_token(Chat *chat, int64_t position, int64_t length) {
  void *tokens = (void *)chat->tokens, *logits = (void *)chat->logits;
  if (length == 1) {
    const llm_decode_args args = {
        .tokens = tokens, .position = position, .logits = logits, .state = &chat->cache};
    LAUNCH(chat, llm_decode, &args);
  } else {
    const llm_prefill_args args = {.tokens = tokens,
                                   .position = position,
                                   .length = length,
                                   .logits = logits,
                                   .state = &chat->cache};
    LAUNCH(chat, llm_prefill, &args);
  }
  ++chat->sample.offset; /* Each offset gives an independent draw. */
  LAUNCH(chat, llm_sample, &chat->sample);
  int64_t token;
  check_cuda(cuMemcpyDtoH(&token, chat->tokens, sizeof token));
  return token;
}

int main(int argc, char **argv) {
  if (argc < 8)
    fail("usage", "chat CHECKPOINT CONTEXT MOST_TOKENS TEMPERATURE TOP_K TOP_P SEED [STOP...]");
  const int64_t context = (int64_t)number(argv[2]), most_tokens = (int64_t)number(argv[3]);
  Chat chat = {.cache = {.batch = 1, .context = context},
               .sample = {.rows = 1,
                          .temperature = number(argv[4]),
                          .top_k = (int64_t)number(argv[5]),
                          .top_p = number(argv[6]),
                          .seed = (uint64_t)number(argv[7])}};
  start(&chat, argv[1]);

  for (int64_t position = 0; scanf(" ") != EOF && !feof(stdin);) {
    position = read_below(position + 1, "the position");
    int64_t length = read_below(context - position + 1, "the count, which must fit the context");
    for (int64_t i = 0; i < length; ++i) {
      const int64_t token = read_below(chat.vocabulary, "a token");
      check_cuda(cuMemcpyHtoD(chat.tokens + (size_t)i * sizeof token, &token, sizeof token));
    }
    bool stops = false;
    for (int64_t count = 0; count < most_tokens && position < context && !stops; ++count) {
      const int64_t token = next_token(&chat, position, length);
      position += length, length = 1;
      printf("%" PRId64 " ", token);
      fflush(stdout);
      for (int i = 8; i < argc; ++i)
        stops |= token == (int64_t)number(argv[i]);
    }
    putchar('\n');
    fflush(stdout);
  }
  llm_free_state(chat.module, &chat.cache);
  llm_unload(chat.module);
  return 0;
}
