/* Memory, failure and threads. They are the same for all programs, so they can be compiled once. */
int posix_memalign(void **, __SIZE_TYPE__, __SIZE_TYPE__);
int madvise(void *, __SIZE_TYPE__, int);
enum { DF_HUGE_PAGE = 1 << 21 };

/* AddressSanitizer is told which bytes of a block are in use, else a pool would hide errors. */
#ifdef __SANITIZE_ADDRESS__
void __asan_poison_memory_region(const volatile void *, __SIZE_TYPE__);
void __asan_unpoison_memory_region(const volatile void *, __SIZE_TYPE__);
static inline void df_in_use(df_block *block, df_i64 bytes) {
    __asan_poison_memory_region(block + 1, DF_HEADER - sizeof *block + (block->capacity + 63) / 64 * 64);
    __asan_unpoison_memory_region((char *)block + DF_HEADER, bytes);
}
#else
#define df_in_use(block, bytes) (void)0
#endif

DF_INTERNAL void *df_allocate(df_pool *pool, double size) {
    if (size > 0x1p47) return 0;
    df_i64 bytes = size > 0 ? (df_i64)size : 0;
    df_block *block = 0;
    for (int k = 0; k < DF_SPARES && !block; k++) {
        df_block *spare = pool->spare[k];
        if (spare && bytes <= spare->capacity && spare->capacity <= 2 * bytes + 4096)
            block = spare, pool->spare[k] = 0;
    }
    if (!block && pool->cache) block = pool->cache->take(bytes);
    if (!block) {
        /* A large block is whole huge pages, each one fault. Its data starts at some distance into
           them, so that equal positions in several arrays do not compete for one place in a cache.
           Within 4 KB, it starts behind earlier blocks, and far from where NumPy's large arrays do: a
           load waits for an earlier store whose address has the same low 12 bits. */
        int is_large = bytes >= 2 * DF_HUGE_PAGE;
        df_i64 unit = is_large ? DF_HUGE_PAGE : 64, skip = is_large * (pool->made++ % 12 + 1) * (8192 - 256);
        df_i64 whole = (skip + DF_HEADER + bytes + unit - 1) / unit * unit;
        void *memory;
        if (posix_memalign(&memory, unit, whole)) return 0;
#ifdef __linux__
        if (is_large) madvise(memory, whole, 14 /* MADV_HUGEPAGE */);
#endif
        block = (df_block *)((char *)memory + skip);
        block->capacity = bytes, block->memory = memory;
    }
    block->references = 1, block->pool = pool, block->cache = pool->cache;
    df_in_use(block, bytes);
    return (char *)block + DF_HEADER;
}

DF_INTERNAL void *df_retain(void *owner) {
    df_block *block = df_block_of(owner);
    if (block) __atomic_add_fetch(&block->references, 1, __ATOMIC_RELAXED);
    return owner;
}

DF_INTERNAL void df_release(void **owner) {
    df_block *block = df_block_of(*owner);
    *owner = 0;
    if (!block || __atomic_sub_fetch(&block->references, 1, __ATOMIC_ACQ_REL)) return;
    df_pool *pool = block->pool;
    if (!pool) return df_free(block);
    df_in_use(block, 0);
    int k = 0;
    while (k < DF_SPARES && pool->spare[k]) k++;
    if (k == DF_SPARES) df_free(pool->spare[k = pool->oldest++ % DF_SPARES]);
    pool->spare[k] = block;
}

DF_INTERNAL void df_drain(df_pool *pool) {
    for (int k = 0; k < DF_SPARES; k++) df_free(pool->spare[k]);
}

DF_INTERNAL void df_bind(df_handle *handle, void *owner, const void *data) {
    df_retain(owner), df_unbind(handle);
    handle->owner = owner, handle->data = (void *)data;
}

/* The caller gets a reference, which may outlive every pool. */
DF_INTERNAL void *df_hand_over(void *owner) {
    if (df_block_of(owner)) df_block_of(owner)->pool = 0;
    return df_retain(owner);
}

/* After a call to the host, which was lent a reference. A block that it kept may outlive every pool. */
DF_INTERNAL void df_take_back(void *owner) {
    df_block *block = df_block_of(owner);
    if (block && __atomic_load_n(&block->references, __ATOMIC_RELAXED) > 1) block->pool = 0;
}

DF_INTERNAL void df_fail(
    df_call *call, int failure, df_i64 a, df_i64 b, df_i64 c, df_i64 d, df_i64 e, df_i64 f) {
    int none = 0;
    df_i64 shown[] = {a, b, c, d, e, f};
    if (__atomic_compare_exchange_n(&call->failure, &none, failure, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED))
        __builtin_memcpy(call->shown, shown, sizeof shown);
}

/* On the caller's threads if it has any, else with OpenMP if that is on. */
DF_INTERNAL void df_parallel(df_call *call, df_task *task, const void *captured, df_i64 count, int pays) {
    if (count <= 0) return;
    if (!pays || count == 1) return task(call, captured, 0, count);
    if (call->parallel_for) return call->parallel_for(call, task, captured, count);
    df_i64 length = (count + 255) / 256;
    DF_OPENMP("omp parallel for")
    for (df_i64 begin = 0; begin < count; begin += length)
        task(call, captured, begin, count - begin < length ? count : begin + length);
}
