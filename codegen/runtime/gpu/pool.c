/* Keeps freed device memory for later calls, where the device's library has no pool of its own.
   A pool serves one queue. The queue keeps order, so a block can be reused at once. */
#include <pthread.h>

enum { POOL_BLOCKS = 256 };

typedef struct { Object *memory; df_i64 size; } Block;
typedef struct {
    pthread_mutex_t lock; /* no Python code runs while it is held */
    df_i64 room;          /* in bytes */
    int count;
    Block blocks[POOL_BLOCKS]; /* the latest last */
} Pool;

static Object *remove_block(Pool *pool, int place) {
    const Block block = pool->blocks[place];
    __builtin_memmove(pool->blocks + place, pool->blocks + place + 1, (--pool->count - place) * sizeof block);
    return pool->room += block.size, block.memory;
}

/* Returns the latest block of exactly this size, or null. */
static Object *take_block(Pool *pool, df_i64 size) {
    Object *memory = 0;
    pthread_mutex_lock(&pool->lock);
    for (int place = pool->count; place-- && !memory;)
        if (pool->blocks[place].size == size) memory = remove_block(pool, place);
    pthread_mutex_unlock(&pool->lock);
    return memory;
}

/* Adds a block, and drops the oldest while there are too many. */
static void keep_block(Pool *pool, Object *memory, df_i64 size) {
    Object *dropped[POOL_BLOCKS];
    int count = 0;
    pthread_mutex_lock(&pool->lock);
    pool->blocks[pool->count++] = (Block){new_reference(memory), size}, pool->room -= size;
    while (pool->room < 0 || pool->count == POOL_BLOCKS) dropped[count++] = remove_block(pool, 0);
    pthread_mutex_unlock(&pool->lock);
    while (count) Py_DecRef(dropped[--count]);
}

static void empty_pool(Pool *pool) {
    Object *dropped[POOL_BLOCKS];
    int count = 0;
    pthread_mutex_lock(&pool->lock);
    while (pool->count) dropped[count++] = remove_block(pool, pool->count - 1);
    pthread_mutex_unlock(&pool->lock);
    while (count) Py_DecRef(dropped[--count]);
}

/* Nothing else refers to it by now. In a forked child, a thread that is gone may hold its lock. */
static void destroy_pool(Object *capsule) {
    Pool *pool = PyCapsule_GetPointer(capsule, 0);
    while (pool->count) Py_DecRef(pool->blocks[--pool->count].memory);
    free(pool);
}

/* Returns a capsule that owns an empty pool. */
Object *df_new_pool(df_i64 room) {
    Pool *pool = malloc(sizeof *pool);
    if (!pool) return PyErr_NoMemory();
    *pool = (Pool){PTHREAD_MUTEX_INITIALIZER, room};
    Object *capsule = PyCapsule_New(pool, 0, destroy_pool);
    if (!capsule) free(pool);
    return capsule;
}
