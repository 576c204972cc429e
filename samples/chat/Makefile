# make, for a GPU; or make EMULATOR=/folder/of/libfusec-emulator.so. README.md has the other steps.
FUSEC ?= fusec
FUSECFLAGS ?= --arch sm_90
CUDA_HOME ?= /usr/local/cuda
CFLAGS ?= -O2

ifdef EMULATOR
  TARGET_FLAGS = --for-emulator
  LDLIBS = -L"$(EMULATOR)" -Wl,-rpath,"$(abspath $(EMULATOR))" -lfusec-emulator
else
  LDLIBS = -L"$(CUDA_HOME)/lib64" -L"$(CUDA_HOME)/lib64/stubs" -Wl,-rpath,"$(CUDA_HOME)/lib64" \
    -lcuda -lcublasLt
endif

build/chat: chat.c build/llm.c
	$(CC) $(CFLAGS) -Ibuild -I"$(CUDA_HOME)/include" $^ -o $@ $(LDFLAGS) $(LDLIBS)

# This also writes the header.
build/llm.c: llm.json
	mkdir -p build
	"$(FUSEC)" $(FUSECFLAGS) $(TARGET_FLAGS) --name llm $< -o $@
