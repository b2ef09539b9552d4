/* Freed blocks wait in their function's pool, so that a loop touches no fresh pages. */
int posix_memalign(void **, __SIZE_TYPE__, __SIZE_TYPE__);
int madvise(void *, __SIZE_TYPE__, int);
#ifndef DF_SPARES
#define DF_SPARES 8
#endif
enum { DF_HUGE_PAGE = 1 << 21 };
typedef struct df_pool { const df_reserve *reserve; df_block *spare[DF_SPARES]; unsigned oldest, made; } df_pool;
typedef struct { void *owner, *data; } df_handle;
#define DF_AT_EXIT(function) __attribute__((cleanup(function)))
#define DF_RUNTIME static __attribute__((noinline, unused))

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

DF_RUNTIME __attribute__((malloc, assume_aligned(64))) void *df_allocate(df_pool *pool, double size) {
    if (size > 0x1p47) return 0;
    df_i64 bytes = size > 0 ? (df_i64)size : 0;
    df_block *block = 0;
    for (int k = 0; k < DF_SPARES && !block; k++) {
        df_block *spare = pool->spare[k];
        if (spare && bytes <= spare->capacity && spare->capacity <= 2 * bytes + 4096)
            block = spare, pool->spare[k] = 0;
    }
    if (!block && pool->reserve) block = pool->reserve->take(bytes);
    if (!block) {
        /* A large block is whole huge pages, each one fault. Its data starts at some distance into
           them, so that equal positions in several arrays do not compete for one place in a cache. */
        int is_large = bytes >= 2 * DF_HUGE_PAGE;
        df_i64 unit = is_large ? DF_HUGE_PAGE : 64, skip = is_large * (pool->made++ % 16) * 33 * 256;
        df_i64 whole = (skip + DF_HEADER + bytes + unit - 1) / unit * unit;
        void *memory;
        if (posix_memalign(&memory, unit, whole)) return 0;
#ifdef __linux__
        if (is_large) madvise(memory, whole, 14 /* MADV_HUGEPAGE */);
#endif
        block = (df_block *)((char *)memory + skip);
        block->capacity = bytes, block->memory = memory, block->device_copy = 0;
    }
    block->references = 1, block->pool = pool, block->reserve = pool->reserve;
    df_in_use(block, bytes);
    return (char *)block + DF_HEADER;
}

/* A size as a failure shows it: -1 if it does not fit. */
static inline df_i64 df_bytes(double size) { return size < 0x1p63 ? (df_i64)size : -1; }

static inline void *df_retain(void *owner) {
    df_block *block = df_block_of(owner);
    if (block) __atomic_add_fetch(&block->references, 1, __ATOMIC_RELAXED);
    return owner;
}

DF_RUNTIME void df_drop(void *owner) {
    df_block *block = df_block_of(owner);
    if (!block || __atomic_sub_fetch(&block->references, 1, __ATOMIC_ACQ_REL)) return;
    df_pool *pool = block->pool;
    if (!pool) return df_free(block);
    df_in_use(block, 0);
    int k = 0;
    while (k < DF_SPARES && pool->spare[k]) k++;
    if (k == DF_SPARES) df_free(pool->spare[k = pool->oldest++ % DF_SPARES]);
    pool->spare[k] = block;
}

DF_RUNTIME void df_drain(df_pool *pool) {
    for (int k = 0; k < DF_SPARES; k++) df_free(pool->spare[k]);
}

static inline void df_release(void **owner) { if (*owner) df_drop(*owner); *owner = 0; }
static inline void df_unbind(df_handle *handle) { df_release(&handle->owner); }
static inline void df_bind(df_handle *handle, void *owner, const void *data) {
    df_retain(owner), df_unbind(handle);
    handle->owner = owner, handle->data = (void *)data;
}

/* The caller gets a reference, which may outlive every pool. */
static inline void *df_hand_over(void *owner) {
    if (df_block_of(owner)) df_block_of(owner)->pool = 0;
    return df_retain(owner);
}
