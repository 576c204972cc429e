# make && build/app, with fusec on the PATH
FUSEC ?= fusec
FUSECFLAGS ?= --arch sm_80,sm_90
CUDA_HOME ?= /usr/local/cuda
CFLAGS ?= -O2

build/app: main.c build/rmsnorm.c
	$(CC) $(CFLAGS) -Ibuild -I"$(CUDA_HOME)/include" $^ -o $@ \
	  $(LDFLAGS) -L"$(CUDA_HOME)/lib64/stubs" -lcuda

# This also writes the header, and a list of the files that the graph reads.
build/rmsnorm.c: rmsnorm.fuse
	mkdir -p build
	"$(FUSEC)" $(FUSECFLAGS) $< -o $@ -MD -MP

-include build/rmsnorm.d
