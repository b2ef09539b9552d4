/* A work-stealing thread pool for parallel loops. The caller works too, and steals the chunks that
   others have not begun, so a worker that is asleep or descheduled never holds up a loop. */
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>

enum { MOST_THREADS = 256, CHUNKS_EACH = 8, SPINS = 4000 };

static struct {
    pthread_mutex_t lock;
    pthread_cond_t woken;
    int started;
    atomic_int busy, sleeping;
    _Alignas(64) atomic_uint job; /* odd while workers may join it */
    _Alignas(64) atomic_int inside; /* the number of workers in the job */
    df_call *call;
    df_task *task;
    const void *captured;
    df_i64 count, length; /* iterations in all, and in a chunk */
    int threads;
    struct { _Alignas(64) atomic_int taken; } queues[MOST_THREADS];
} pool = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};

static void relax(void) {
#if defined __x86_64__
    __builtin_ia32_pause();
#elif defined __aarch64__
    __asm__ volatile("isb");
#endif
}

/* Runs chunks until none is left. A thread starts on the same block of iterations each time, whose
   data its cache may still hold, and then steals from the other blocks. */
static void work(int self) {
    df_i64 block = (pool.count + pool.threads - 1) / pool.threads;
    for (int k = 0; k < pool.threads; k++) {
        int queue = (self + k) % pool.threads;
        df_i64 stop = (queue + 1) * block < pool.count ? (queue + 1) * block : pool.count, begin;
        while ((begin = queue * block + pool.length * pool.queues[queue].taken++) < stop)
            pool.task(pool.call, pool.captured, begin, stop - begin < pool.length ? stop : begin + pool.length);
    }
}

/* Spins, then sleeps, until there is a new job, and joins it. */
static void *worker_main(void *number) {
    int self = (int)(long)number;
    for (unsigned done = 0, job;; done = job) {
        for (int spins = 0; (job = pool.job) == done; spins++, relax()) {
            if (spins < SPINS) continue;
            pthread_mutex_lock(&pool.lock);
            pool.sleeping++;
            while (pool.job == done) pthread_cond_wait(&pool.woken, &pool.lock);
            pool.sleeping--;
            pthread_mutex_unlock(&pool.lock);
        }
        if (job % 2 == 0) continue;
        pool.inside++;
        if (pool.job == job && self < pool.threads) work(self);
        pool.inside--;
    }
    return 0;
}

static int start_thread(void *(*function)(void *), long number) {
    sigset_t all, old; /* signals are for Python's threads */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &old);
    pthread_t thread;
    int has_started = !pthread_create(&thread, 0, function, (void *)number);
    if (has_started) pthread_detach(thread);
    pthread_sigmask(SIG_SETMASK, &old, 0);
    return has_started;
}

/* Runs `task` over the iterations 0 to `count`. If the pool is in use, the caller runs them all. */
static void parallel_for(df_call *call, df_task *task, const void *captured, df_i64 count) {
    int threads = call->threads < MOST_THREADS ? call->threads : MOST_THREADS;
    if (threads == 1 || atomic_exchange(&pool.busy, 1)) return task(call, captured, 0, count);
    while (pool.started + 1 < threads && start_thread(worker_main, pool.started + 1)) pool.started++;
    pool.call = call, pool.task = task, pool.captured = captured;
    pool.count = count, pool.threads = threads;
    pool.length = (count + threads * CHUNKS_EACH - 1) / (threads * CHUNKS_EACH);
    for (int k = 0; k < threads; k++) pool.queues[k].taken = 0;
    pool.job++;
    if (pool.sleeping) {
        pthread_mutex_lock(&pool.lock);
        pthread_cond_broadcast(&pool.woken);
        pthread_mutex_unlock(&pool.lock);
    }
    work(0);
    pool.job++;
    for (int spins = 0; pool.inside;) {
        if (spins < SPINS) spins++, relax();
        else sched_yield();
        if (*call->due) df_on_poll(call); /* only this thread can stop the others */
    }
    pool.busy = 0;
}

/* A forked child has none of the workers, and starts its own. */
static void reset_pool_in_child(void) {
    pthread_mutex_init(&pool.lock, 0);
    pthread_cond_init(&pool.woken, 0);
    pool.started = 0, pool.busy = 0, pool.sleeping = 0, pool.inside = 0, pool.job = 0;
}

__attribute__((constructor)) static void register_pool_atfork(void) { pthread_atfork(0, 0, reset_pool_in_child); }
