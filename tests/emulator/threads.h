// What passes between a compiled kernel and threads.cpp, which runs it.
namespace emulator {
struct Thread {
    struct { unsigned x; } place, block, block_size, grid_size;
    void (*barrier)(int line);
    unsigned long long (*shuffle)(unsigned mask, unsigned long long, unsigned source, int line);
    void (*fail)(const char *cause, int line);
};
struct Kernel {
    long most_threads;
    const long *sizes;  // of the parameters, negated for pointers, then 0
    void (*run)(Thread *, void **arguments);
    char *shared, *shared_end;
};
}  // namespace emulator
