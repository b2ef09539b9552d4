/* A cache of large freed blocks, shared by all calls: a fresh page costs a page fault and zeroing.
   It holds no more than glibc's malloc may, and on a miss it frees as much as is about to be allocated. */
enum { RESERVE_SLOTS = 16, LEAST_KEPT = 1 << 20, MOST_KEPT = 64 << 20 };

static struct {
    atomic_flag busy; /* a try-lock: no thread waits for it, so a forked child cannot hang on it */
    df_block *blocks[RESERVE_SLOTS]; /* the oldest first */
    int count;
    df_i64 bytes;
} kept = {ATOMIC_FLAG_INIT};

static df_block *remove_block(int position) {
    df_block *block = kept.blocks[position];
    kept.count--;
    for (; position < kept.count; position++) kept.blocks[position] = kept.blocks[position + 1];
    kept.bytes -= block->capacity;
    return block;
}

static void evict_down_to(df_i64 bytes) {
    while (kept.count && (kept.bytes > bytes || kept.count == RESERVE_SLOTS)) free(remove_block(0)->memory);
}

/* Returns a cached block that is at most 1/16 larger than needed, or null. */
static df_block *take_block(df_i64 bytes) {
    if (bytes < LEAST_KEPT || atomic_flag_test_and_set(&kept.busy)) return 0;
    df_block *block = 0;
    for (int k = kept.count - 1; k >= 0 && !block; k--)
        if (bytes <= kept.blocks[k]->capacity && kept.blocks[k]->capacity <= bytes + bytes / 16) block = remove_block(k);
    if (!block) evict_down_to(kept.bytes - bytes);
    atomic_flag_clear(&kept.busy);
    return block;
}

/* Caches a freed block. Returns 0 if the caller must free it instead. */
static int keep_block(df_block *block) {
    if (block->capacity < LEAST_KEPT || block->capacity > MOST_KEPT || atomic_flag_test_and_set(&kept.busy)) return 0;
    evict_down_to(MOST_KEPT - block->capacity);
    kept.blocks[kept.count++] = block;
    kept.bytes += block->capacity;
    atomic_flag_clear(&kept.busy);
    return 1;
}

static const df_block_cache block_cache = {take_block, keep_block};

/* A request that no block can meet evicts them all. */
void df_empty_block_cache(void) { take_block(2 * (df_i64)MOST_KEPT); }
