/* Finds one end of an order by selection with a heap, which takes one pass over the line. */
enum { FEW = 16 }; /* it beats a sort if at most one place in so many is read */
typedef struct { Key key; df_i64 place; } Candidate;

/* Puts a candidate in the place of the greatest in a heap. */
static void replace_greatest(Candidate *heap, df_i64 size, Candidate new) {
    df_i64 hole = 0;
    for (df_i64 child; (child = 2 * hole + 1) < size; hole = child) {
        child += child + 1 < size && heap[child + 1].key > heap[child].key;
        if (heap[child].key <= new.key) break;
        heap[hole] = heap[child];
    }
    heap[hole] = new;
}

/* Most elements fail a plain comparison with the worst that is kept, and need no key. */
#define KEEP_LEAST(T, key_of) {                                                         \
    T worst = 0;                                                                        \
    for (df_i64 k = 0; k < length && budget; k++) {                                     \
        if (heap->key != ~0ull) {                                                       \
            if (flip) while (k < length && *(const T *)(line + k * step) <= worst) k++; \
            else while (k < length && *(const T *)(line + k * step) >= worst) k++;      \
            if (k == length) break;                                                     \
        }                                                                               \
        const Key key = key_of(*(const T *)(line + k * step)) ^ flip;                   \
        if (key >= heap->key) continue;                                                 \
        replace_greatest(heap, size, (Candidate){key, k}), budget--;                    \
        if (heap->key != ~0ull) worst = *(const T *)(line + heap->place * step);        \
    }                                                                                   \
}

/* Finds the places of the `wanted` least elements in order, or with `flip` those of the greatest.
   Gives up at a tie, which only NumPy's sort breaks as NumPy does, and if the heap changes too often. */
static int select_least(const df_operand *lines, const char *line, df_i64 wanted, Key flip, Candidate *heap) {
    const df_i64 length = lines->shape[lines->rank - 1], step = lines->strides[lines->rank - 1], size = wanted + 1;
    df_i64 budget = length / 3 + size;
    for (df_i64 k = 0; k < size; k++) heap[k].key = ~0ull;
    BY_KEYED_TYPE(lines->type, KEEP_LEAST)
    for (df_i64 left = size - 1; left > 0 && budget; left--) {
        const Candidate greatest = heap[0];
        replace_greatest(heap, left, heap[left]);
        heap[left] = greatest;
        if (heap->key == greatest.key) return 0;
    }
    return budget > 0;
}

/* Writes only the places of an order that are read, if they are few and lie at one end. */
static int order_one_end(const df_sort_call *given, const char *line, char *order, Candidate *heap) {
    const df_operand *lines = &given->lines;
    const df_i64 length = lines->shape[lines->rank - 1], step = given->order.strides[lines->rank - 1];
    const int is_head = given->highest < length / FEW;
    if (!is_head && given->lowest < length - length / FEW) return 0;
    const df_i64 wanted = is_head ? given->highest + 1 : given->lowest < length ? length - given->lowest : 0;
    if (!has_keys(lines->type)) return 0;
    if (wanted > 0 && !select_least(lines, line, wanted, is_head ? 0 : ~0ull, heap)) return 0;
    for (df_i64 k = 0; k < wanted; k++) *(df_i64 *)(order + (is_head ? k : length - 1 - k) * step) = heap[k].place;
    return 1;
}
