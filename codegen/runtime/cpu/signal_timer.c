/* A timer that says when Python's main thread should check for signals. It installs no handler, so
   the user's stay as they are. Its thread starts at a program's first poll, and ends soon after the last. */
#include <time.h>

enum { TICK_NANOSECONDS = 200 * 1000 * 1000, IDLE_TICKS = 10 };

static int ticks = IDLE_TICKS; /* since the last check; at IDLE_TICKS there is no thread */
static pthread_t main_thread;

static void *tick(void *unused) {
    do nanosleep(&(struct timespec){0, TICK_NANOSECONDS}, 0);
    while (__atomic_add_fetch(&ticks, 1, __ATOMIC_RELAXED) < IDLE_TICKS);
    return 0;
}

static void restart_timer(void) {
    if (__atomic_exchange_n(&ticks, 0, __ATOMIC_RELAXED) == IDLE_TICKS) start_thread(tick, 0);
}

static int is_main_thread(void) { return pthread_equal(pthread_self(), main_thread); }

/* The thread that forks is the child's main thread, and its only one. */
static void reset_timer_in_child(void) { ticks = IDLE_TICKS, main_thread = pthread_self(); }

__attribute__((constructor)) static void register_timer_atfork(void) { pthread_atfork(0, 0, reset_timer_in_child); }
