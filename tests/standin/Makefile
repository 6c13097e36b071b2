# A stand-in for the CUDA driver and runtime, for machines without a GPU.
#
#     make -C tests/standin OUT=DIR
#     cc -Itests/standin/include app.c -LDIR -lcudart_static     (or -lcudart, -lcuda)
#     LD_LIBRARY_PATH=DIR ./a.out
#
# `make OUT=DIR check` compares the stand-in with a real driver's recorded behaviour.
# STANDIN_RAW_OVERLAY=1 at run time hides the driver's MAP_FIXED calls from hooks in libc.
# STANDIN_VERSION=14000 makes it claim that version.

ifndef OUT
$(error set OUT to the directory to build in)
endif

FLAGS := -O2 -fno-strict-aliasing -Wall -Wextra -Werror -fPIC -D_GNU_SOURCE= -Iinclude
HEADERS := $(wildcard include/*.h include/*/*.h driver/*.h runtime/*.h) raw_syscall.h Makefile
DRIVER := $(wildcard driver/*.c)
RUNTIME := $(addprefix $(OUT)/,runtime.o streamed.o streamed-per-thread.o)
HIDDEN_RUNTIME := $(RUNTIME:.o=.hidden.o)
# Like the real runtime, ours has no line tables and keeps its own frame on the stack.
RUNTIME_FLAGS := $(FLAGS) -fno-optimize-sibling-calls -fno-ipa-icf

.PHONY: all check
all: $(OUT)/libcuda.so $(OUT)/libcudart.so $(OUT)/libcudart_static.a

check: $(OUT)/conformance
	LD_LIBRARY_PATH=$(OUT) $< | diff -u conformance/expected.txt -

$(OUT):
	mkdir -p $@

# -Bsymbolic: cuGetProcAddress hands out the driver's own functions, never a preload's.
$(OUT)/libcuda.so.1: $(DRIVER) $(HEADERS) | $(OUT)
	$(CC) $(FLAGS) -fvisibility=hidden -shared -Wl,-Bsymbolic,-soname,libcuda.so.1 $(DRIVER) -o $@

$(OUT)/libcuda.so: $(OUT)/libcuda.so.1
	ln -sf libcuda.so.1 $@

$(OUT)/%.o: runtime/%.c $(HEADERS) | $(OUT)
	$(CC) $(RUNTIME_FLAGS) -c $< -o $@

$(OUT)/%.hidden.o: runtime/%.c $(HEADERS) | $(OUT)
	$(CC) $(RUNTIME_FLAGS) -fvisibility=hidden -c $< -o $@

$(OUT)/streamed-per-thread.o $(OUT)/streamed-per-thread.hidden.o: runtime/streamed.c $(HEADERS) | $(OUT)
	$(CC) $(RUNTIME_FLAGS) $(if $(findstring .hidden.o,$@),-fvisibility=hidden) \
		-DCUDA_API_PER_THREAD_DEFAULT_STREAM -c $< -o $@

$(OUT)/libcudart.so: $(RUNTIME)
	$(CC) -shared -Wl,-Bsymbolic,-soname,libcudart.so $^ -o $@

$(OUT)/libcudart_static.a: $(HIDDEN_RUNTIME)
	$(RM) $@
	$(AR) rcs $@ $^

$(OUT)/conformance: $(wildcard conformance/*.[ch]) kernels.h $(OUT)/libcuda.so
	$(CC) $(FLAGS) $(filter %.c,$^) -L$(OUT) -lcuda -o $@
