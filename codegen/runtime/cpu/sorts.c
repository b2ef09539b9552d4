/* Sorts lines with NumPy's own functions, so that even ties fall as they do there. */
enum { QUICKSORT = 0, STABLE_SORT = 2, SORT_COST = 40 };
enum { FEW = 16 }; /* selection beats a sort if at most one place in so many is read */

typedef unsigned long long Key;
typedef struct { Key key; df_i64 place; } Candidate;

/* An integer that is ordered as a float is in NumPy: NaN is greatest, and the zeros are equal. */
static inline Key key_of_real(double x) {
    Key bits;
    x += 0.0;
    __builtin_memcpy(&bits, &x, sizeof bits);
    return x != x ? ~0ull : bits ^ ((Key)((df_i64)bits >> 63) | 1ull << 63);
}

static inline Key key_of_integer(df_i64 x) { return (Key)x ^ 1ull << 63; }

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

#define KEEP_LEAST(T, key_of)                                                       \
    for (df_i64 k = 0; k < length && budget; k++) {                                 \
        const Key key = key_of(*(const T *)(line + k * step)) ^ flip;               \
        if (key < heap->key) replace_greatest(heap, size, (Candidate){key, k}), budget--; \
    }

/* Finds the places of the `wanted` least elements in order, or with `flip` those of the greatest.
   Gives up at a tie, which only NumPy's sort breaks as NumPy does, and if the heap changes too often. */
static int select_least(const df_operand *lines, const char *line, df_i64 wanted, Key flip, Candidate *heap) {
    const df_i64 length = lines->shape[lines->rank - 1], step = lines->strides[lines->rank - 1], size = wanted + 1;
    const int is_real = dtypes[lines->type].kind == 'f', is_wide = dtypes[lines->type].size == 8;
    df_i64 budget = length / 3 + size;
    for (df_i64 k = 0; k < size; k++) heap[k].key = ~0ull;
    if (is_real && is_wide) KEEP_LEAST(double, key_of_real)
    else if (is_real) KEEP_LEAST(float, key_of_real)
    else if (is_wide) KEEP_LEAST(df_i64, key_of_integer)
    else KEEP_LEAST(int, key_of_integer)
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
    const int is_head = given->highest < length / FEW, kind = dtypes[lines->type].kind;
    if (!is_head && given->lowest < length - length / FEW) return 0;
    const df_i64 wanted = is_head ? given->highest + 1 : given->lowest < length ? length - given->lowest : 0;
    if ((kind != 'f' && kind != 'i') || dtypes[lines->type].size < 4) return 0;
    if (wanted > 0 && !select_least(lines, line, wanted, is_head ? 0 : ~0ull, heap)) return 0;
    for (df_i64 k = 0; k < wanted; k++) *(df_i64 *)(order + (is_head ? k : length - 1 - k) * step) = heap[k].place;
    return 1;
}

static void sort_lines(df_call *call, const void *captured, df_i64 begin, df_i64 end) {
    const df_sort_call *given = captured;
    const df_operand *lines = &given->lines, *orders = given->order.rank ? &given->order : 0;
    const Functions *functions = dtypes[lines->type].functions;
    const int last = lines->rank - 1, kind = given->is_stable ? STABLE_SORT : QUICKSORT;
    const df_i64 length = lines->shape[last], size = dtypes[lines->type].size;
    const df_i64 step = lines->strides[last], order_step = orders ? orders->strides[last] : 8;
    const int is_partial = orders && (given->highest < length - 1 || given->lowest > 0);
    /* NumPy's functions take contiguous lines. */
    const df_i64 line_bytes = step == size ? 0 : (length * size + 15) / 16 * 16;
    const df_i64 order_bytes = order_step == 8 ? 0 : length * 8;
    const df_i64 bytes = line_bytes + order_bytes + is_partial * (length / FEW + 1) * sizeof(Candidate);
    char *memory = bytes ? malloc(bytes) : 0;
    int has_failed = bytes && !memory;
    for (; begin < end && !has_failed; begin++) {
        char *line = (char *)lines->data + offset_at(begin, last, lines->shape, lines->strides);
        char *order = orders ? (char *)orders->data + offset_at(begin, last, lines->shape, orders->strides) : 0;
        if (is_partial && order_one_end(given, line, order, (Candidate *)(memory + line_bytes + order_bytes))) continue;
        char *packed = line_bytes ? memory : line;
        if (line_bytes) copy_line(packed, size, line, step, length, size);
        if (orders) {
            df_i64 *places = (df_i64 *)(order_bytes ? memory + line_bytes : order);
            for (df_i64 k = 0; k < length; k++) places[k] = k;
            has_failed = functions->argsort[kind](packed, places, length, 0) < 0;
            if (order_bytes) copy_line(order, order_step, (char *)places, 8, length, 8);
        } else {
            has_failed = functions->sort[kind](packed, length, 0) < 0;
            if (line_bytes) copy_line(line, step, packed, size, length, size);
        }
    }
    if (has_failed) fail(call, DF_OUT_OF_MEMORY, bytes ? bytes : length * size);
    free(memory);
}

static void call_sort(df_call *call, const df_sort_call *given) {
    const df_operand *lines = &given->lines;
    const df_i64 elements = product(lines->shape, lines->rank);
    if (elements) for_items(call, sort_lines, given, product(lines->shape, lines->rank - 1), (double)elements * SORT_COST);
}
