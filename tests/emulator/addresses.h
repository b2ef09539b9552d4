// Records the global and shared accesses of one block. It follows cuda.h, under -fsanitize=thread:
// that makes g++ announce each access, and these functions take the place of the sanitiser's own.
#define UNTRACED __attribute__((no_sanitize_thread, optimize("O2")))

namespace emulator {
struct Access {
    char *address;
    char before[16];  // what a store replaced
    unsigned site;    // the instruction, as an offset in this library
    unsigned short thread;
    unsigned char size;
    bool is_store;
};
struct Trace {
    struct { unsigned x; } block, grid_size;
    Access *accesses;
    long count, capacity;
    struct { char *start, *end; } *buffers;
    long buffer_count;
};
extern "C" {
Trace trace;
extern char __ehdr_start[] __attribute__((visibility("hidden")));
}

UNTRACED static void record(char *address, long size, bool is_store, void *site) {
    bool is_traced = __start_emulator_shared <= address && address < __stop_emulator_shared;
    for (long k = 0; !is_traced && k < trace.buffer_count; k++)
        is_traced = trace.buffers[k].start <= address && address < trace.buffers[k].end;
    for (; is_traced && size > 0; address += 16, size -= 16) {  // no instruction moves more
        if (trace.count == trace.capacity) thread->fail("the trace is full", 0);
        Access &access = trace.accesses[trace.count++];
        access.address = address, access.size = size < 16 ? size : 16, access.is_store = is_store;
        access.site = (char *)site - 1 - __ehdr_start, access.thread = thread->place.x;
        if (is_store) __builtin_memcpy(access.before, address, access.size);
    }
}

extern "C" UNTRACED void undo_stores() {
    for (Access *access = trace.accesses + trace.count; access-- != trace.accesses;)
        if (access->is_store) __builtin_memcpy(access->address, access->before, access->size);
}
}  // namespace emulator

// g++ does not announce a struct that is passed to a call or returned from one, so none may be left.
#undef __global__
#define __global__ __attribute__((flatten))

// The emulator runs a grid of one block, which takes itself for the chosen one.
#undef blockIdx
#undef gridDim
#define blockIdx emulator::trace.block
#define gridDim emulator::trace.grid_size

#define HOOK(name, size, is_store, ...)                                  \
    extern "C" UNTRACED void __tsan_##name(char *address, ##__VA_ARGS__) { \
        emulator::record(address, size, is_store, __builtin_return_address(0)); \
    }
#define HOOKS(size) HOOK(read##size, size, false) HOOK(write##size, size, true)
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)
HOOK(read_range, size, false, long size) HOOK(write_range, size, true, long size)
extern "C" UNTRACED void __tsan_init() {}
