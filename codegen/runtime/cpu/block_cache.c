/* Large blocks that were freed wait here for any later call: fresh pages cost a fault and a
   clearing each. It holds as much as glibc's malloc may, and makes room before it lets one grow. */
enum { RESERVE_SLOTS = 16, LEAST_KEPT = 1 << 20, MOST_KEPT = 64 << 20 };

static struct {
    atomic_flag busy; /* none waits for it, so a fork cannot hang on it */
    df_block *blocks[RESERVE_SLOTS]; /* the oldest first */
    int count;
    df_i64 bytes;
} kept = {ATOMIC_FLAG_INIT};

static df_block *take_out(int position) {
    df_block *block = kept.blocks[position];
    for (kept.count--; position < kept.count; position++) kept.blocks[position] = kept.blocks[position + 1];
    kept.bytes -= block->capacity;
    return block;
}

static void shrink_reserve(df_i64 bytes) {
    while (kept.count && (kept.bytes > bytes || kept.count == RESERVE_SLOTS)) free(take_out(0)->memory);
}

static df_block *take_block(df_i64 bytes) {
    if (bytes < LEAST_KEPT || atomic_flag_test_and_set(&kept.busy)) return 0;
    df_block *block = 0;
    for (int k = kept.count - 1; k >= 0 && !block; k--)
        if (bytes <= kept.blocks[k]->capacity && kept.blocks[k]->capacity <= bytes + bytes / 16) block = take_out(k);
    if (!block) shrink_reserve(kept.bytes - bytes);
    atomic_flag_clear(&kept.busy);
    return block;
}

static int keep_block(df_block *block) {
    if (block->capacity < LEAST_KEPT || block->capacity > MOST_KEPT || atomic_flag_test_and_set(&kept.busy)) return 0;
    shrink_reserve(MOST_KEPT - block->capacity);
    kept.blocks[kept.count++] = block, kept.bytes += block->capacity;
    atomic_flag_clear(&kept.busy);
    return 1;
}

static const df_reserve reserve = {take_block, keep_block};

void df_empty_reserve(void) { take_block(2 * (df_i64)MOST_KEPT); }
