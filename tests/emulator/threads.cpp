// Runs a grid: one block at a time, and one thread at a time, until it ends or waits for others.
// The order is a legal one, chosen so that code which relies on an order goes wrong.
#include "threads.h"

#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

using namespace emulator;
enum { WARP = 32, MOST_THREADS = 1024 };
// CUDA allows a thread 512 KB. The odd size spreads the stacks over the cache's sets.
enum { STACK = 576 * 1024 + 320 };

#if defined(__x86_64__) && !defined(PORTABLE)
struct Context { void **top; };
// Ten times as fast as swapcontext, which asks the system for the signal mask.
extern "C" void switch_context(Context *from, Context *to);
asm(".text; .hidden switch_context; switch_context:"
    "push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15;"
    "mov %rsp, (%rdi); mov (%rsi), %rsp;"
    "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; pop %rax; jmp *%rax");
static void make_context(Context *context, char *stack, void (*entry)()) {
    context->top = (void **)(stack + STACK) - 8;
    context->top[6] = (void *)entry;
}
#else
#include <ucontext.h>
typedef ucontext_t Context;
#define switch_context swapcontext
static void make_context(Context *context, char *stack, void (*entry)()) {
    getcontext(context);
    context->uc_stack.ss_sp = stack;
    context->uc_stack.ss_size = STACK;
    makecontext(context, entry, 0);
}
#endif

enum State { ENDED, AT_BARRIER, AT_SHUFFLE };
static struct Fiber {
    Context context;
    State state;
    int line;
    unsigned source;  // the lane that it reads; past the warp, its own
    unsigned long long sent, received;
} fibers[MOST_THREADS];
static Context scheduler;
static Thread thread;
static const Kernel *kernel;
static void **arguments;
static bool on_fibers;
static sigjmp_buf escape;
static char fault[200];
static const char DIVERGENT[] = "a barrier that only some threads reach";
static const char PARTIAL[] = "a shuffle in a partial warp";

static void fail(const char *cause, int line) {
    snprintf(fault, sizeof fault, line ? "block %u, thread %u: %s, on line %d" : "block %u, thread %u: %s",
             thread.block.x, thread.place.x, cause, line);
    siglongjmp(escape, 1);
}

static Fiber &wait(State state, int line) {
    if (!on_fibers) fail(state == AT_BARRIER ? DIVERGENT : PARTIAL, line);
    Fiber &fiber = fibers[thread.place.x];
    fiber.state = state, fiber.line = line;
    switch_context(&fiber.context, &scheduler);
    return fiber;
}

static void barrier(int line) { wait(AT_BARRIER, line); }

static unsigned long long shuffle(unsigned mask, unsigned long long bits, unsigned source, int line) {
    if (~mask) fail(PARTIAL, line);
    fibers[thread.place.x].sent = bits, fibers[thread.place.x].source = source;
    return wait(AT_SHUFFLE, line).received;
}

static void fiber_main() {
    kernel->run(&thread, arguments);
    wait(ENDED, 0);
}

// The thread that runs k-th. Neighbours come in both orders, and thread 0 never comes first.
static unsigned in_turn(unsigned k) {
    const unsigned warps = (thread.block_size.x + WARP - 1) / WARP;
    const unsigned warp = thread.block.x % 2 ? k / WARP : warps - 1 - k / WARP;
    return warp * WARP + (k + 1) * 13 % WARP;
}

// Whether these threads all wait for the same thing. If any has this state, they must.
static bool all_wait(State state, unsigned first, unsigned count, const char *cause) {
    const Fiber *waiting = 0;
    const unsigned end = first + count;
    for (unsigned t = first; t < end && t < thread.block_size.x; t++)
        if (fibers[t].state == state) waiting = &fibers[t];
    for (unsigned t = first; waiting && t < end; t++)
        if (t >= thread.block_size.x || fibers[t].state != state || fibers[t].line != waiting->line)
            thread.place.x = t, fail(cause, waiting->line);
    return waiting;
}

// A warp runs up to the next barrier, through all its shuffles, before another warp moves.
static void run_warp(unsigned turn, unsigned ahead) {
    const unsigned first = in_turn(turn) / WARP * WARP;
    for (;; ahead = MOST_THREADS) {
        for (unsigned k = turn; k < turn + WARP; k++)
            if ((thread.place.x = in_turn(k)) < thread.block_size.x && thread.place.x != ahead)
                switch_context(&scheduler, &fibers[thread.place.x].context);
        if (!all_wait(AT_SHUFFLE, first, WARP, PARTIAL)) return;
        for (unsigned lane = 0; lane < WARP; lane++) {
            Fiber *fiber = &fibers[first + lane];
            fiber->received = fibers[first + (fiber->source < WARP ? fiber->source : lane)].sent;
        }
    }
}

static void run_block(char *stacks) {
    const unsigned size = thread.block_size.x, turns = (size + WARP - 1) / WARP * WARP;
    memset(kernel->shared, 0xff, kernel->shared_end - kernel->shared);  // NaN, or -1
    unsigned k = 0;
    while (in_turn(k) >= size) k++;
    unsigned ahead = thread.place.x = in_turn(k);
    on_fibers = true;
    make_context(&fibers[ahead].context, stacks + (long)ahead * STACK, fiber_main);
    switch_context(&scheduler, &fibers[ahead].context);
    if (fibers[ahead].state == ENDED) {  // it never waited, so the others need no stacks
        for (on_fibers = false; ++k < turns;)
            if ((thread.place.x = in_turn(k)) < size) kernel->run(&thread, arguments);
        return;
    }
    for (unsigned t = 0; t < size; t++)
        if (t != ahead) make_context(&fibers[t].context, stacks + (long)t * STACK, fiber_main);
    do {
        for (k = 0; k < turns; k += WARP) run_warp(k, ahead);
        ahead = MOST_THREADS;
    } while (all_wait(AT_BARRIER, 0, size, DIVERGENT));
}

static void on_signal(int number) {
    fail(number == SIGFPE ? "an integer division by zero" : "an illegal address", 0);
}

extern "C" const long stack_bytes = (long)STACK * MOST_THREADS;

// Gives the fault, or null.
extern "C" const char *launch(const Kernel *chosen, unsigned grid, unsigned block, void **given,
                              char *stacks) {
    static const int signals[] = {SIGSEGV, SIGFPE};
    static struct sigaction ours, theirs[2];
    ours.sa_handler = on_signal, ours.sa_flags = SA_NODEFER;
    kernel = chosen, arguments = given, fault[0] = 0;
    thread = {{0}, {grid}, {block}, {grid}, barrier, shuffle, fail};
    for (int k = 0; k < 2; k++) sigaction(signals[k], &ours, &theirs[k]);
    if (!sigsetjmp(escape, 0))
        while (thread.block.x--) run_block(stacks);
    for (int k = 0; k < 2; k++) sigaction(signals[k], &theirs[k], 0);
    return fault[0] ? fault : 0;
}
