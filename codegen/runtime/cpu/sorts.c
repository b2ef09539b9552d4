/* Sorts lines with NumPy's own functions, so that even ties fall as they do there. Where the result
   is unique, the work is rearranged for its fastest function and for threads. */
enum { SORT_COST = 40, LONG_LINE = 1 << 15, SAMPLES = 127, MOST_PARTS = 64 };
enum { LEAST_PACKED = 48, FEW_RUNS = 8 }; /* a merge sort is faster on less */

/* Quicksort's first steps divide a line into parts, which threads then sort. */
typedef struct { int type, parts; char *line; df_i64 ends[MOST_PARTS + 1]; int span; } Division;

#define PARTITION(T, key_of) {                                                   \
    T *items = (T *)first, samples[SAMPLES];                                     \
    for (int k = 0; k < SAMPLES; k++) samples[k] = items[k * (count - 1) / (SAMPLES - 1)]; \
    dtypes[division->type].functions->sort[QUICKSORT](samples, SAMPLES, 0);      \
    const T pivot = samples[SAMPLES / 2];                                        \
    for (df_i64 k = 0; k < count; k++) { /* Lomuto's, with no branch */          \
        const T item = items[k];                                                 \
        items[k] = items[less], items[less] = item, less += item < pivot;        \
    }                                                                            \
}

static void halve_parts(df_call *call, const void *captured, df_i64 begin, df_i64 end) {
    Division *division = (Division *)captured;
    for (df_i64 *ends = division->ends + begin * division->span; begin < end; begin++, ends += division->span) {
        char *first = division->line + ends[0] * dtypes[division->type].size;
        df_i64 count = ends[division->span] - ends[0], less = 0;
        if (count) { BY_KEYED_TYPE(division->type, PARTITION) }
        ends[division->span / 2] = ends[0] + less;
    }
}

static void sort_parts(df_call *call, const void *captured, df_i64 begin, df_i64 end) {
    const Division *division = captured;
    for (const df_i64 *ends = division->ends + begin; begin < end; begin++, ends++) {
        char *first = division->line + ends[0] * dtypes[division->type].size;
        if (ends[1] > ends[0]) dtypes[division->type].functions->sort[QUICKSORT](first, ends[1] - ends[0], 0);
    }
}

/* An unstable sort of a contiguous line, on up to so many threads. */
static int quicksort(df_call *call, int type, char *line, df_i64 length, int threads) {
    Division division;
    division.type = type, division.line = line, division.parts = 1;
    while (has_keys(type) && division.parts < threads && division.parts < MOST_PARTS && length / division.parts >= LONG_LINE)
        division.parts *= 2;
    if (division.parts == 1) return dtypes[type].functions->sort[QUICKSORT](line, length, 0);
    division.ends[0] = 0, division.ends[division.parts] = length;
    for (division.span = division.parts; division.span > 1; division.span /= 2)
        for_items(call, halve_parts, &division, division.parts / division.span, THREADING_WORK);
    for_items(call, sort_parts, &division, division.parts, THREADING_WORK);
    return 0;
}

#define SURVEY(T, key_of)                                                    \
    for (df_i64 k = 0; k < count; k++) {                                     \
        const Key key = key_of(((const T *)line)[places[k]]);                \
        least = key < least ? key : least, greatest = key > greatest ? key : greatest; \
        falls += key < previous, previous = key;                             \
    }
#define PACK(T, key_of) \
    for (df_i64 k = 0; k < count; k++) { packed[k] = (key_of(((const T *)line)[places[k]]) - least) >> dropped << bits | places[k]; }

/* Orders rising places of `bits` bits by their elements, stably. Each is packed below the leading bits
   of its key, since NumPy sorts integers several times as fast as places. Those that then tie are
   ordered by their further bits. */
static int order_stably(df_call *call, int type, char *line, df_i64 *places, df_i64 count, int bits, int threads) {
    Key least = ~0ull, greatest = 0, previous = 0, *packed = (Key *)places;
    df_i64 falls = 0;
    BY_KEYED_TYPE(type, SURVEY)
    if (!falls) return 0;
    if (falls < FEW_RUNS || count < LEAST_PACKED) return dtypes[type].functions->argsort[STABLE_SORT](line, places, count, 0);
    const int excess = bits - __builtin_clzll(greatest - least), dropped = excess > 0 ? excess : 0;
    BY_KEYED_TYPE(type, PACK)
    int status = quicksort(call, KEY_TYPE, (char *)packed, count, threads);
    for (df_i64 first = 0, last; first < count; first = last) {
        const Key leading = packed[first] >> bits;
        for (last = first; last < count && (!dropped || packed[last] >> bits == leading); last++) packed[last] &= (1ull << bits) - 1;
        if (dropped && last - first > 1) status |= order_stably(call, type, line, places + first, last - first, bits, 1);
    }
    return status;
}

static int order_line(df_call *call, const df_sort_call *given, char *line, df_i64 *places, df_i64 length, int threads) {
    const int type = given->lines.type;
    for (df_i64 k = 0; k < length; k++) places[k] = k;
    if (given->is_stable && has_keys(type)) return order_stably(call, type, line, places, length, 64 - __builtin_clzll(length), threads);
    return dtypes[type].functions->argsort[given->is_stable ? STABLE_SORT : QUICKSORT](line, places, length, 0);
}

static void sort_lines(df_call *call, const void *captured, df_i64 begin, df_i64 end) {
    const df_sort_call *given = captured;
    const df_operand *lines = &given->lines, *orders = given->order.rank ? &given->order : 0;
    const int last = lines->rank - 1, threads = product(lines->shape, last) == 1 ? call->threads : 1;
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
            has_failed = order_line(call, given, packed, places, length, threads) < 0;
            if (order_bytes) copy_line(order, order_step, (char *)places, 8, length, 8);
        } else {
            has_failed = (given->is_stable ? dtypes[lines->type].functions->sort[STABLE_SORT](packed, length, 0)
                                           : quicksort(call, lines->type, packed, length, threads)) < 0;
            if (line_bytes) copy_line(line, step, packed, size, length, size);
        }
    }
    if (has_failed) fail(call, DF_OUT_OF_MEMORY, bytes ? bytes : length * size);
    free(memory);
}

/* Swaps an axis of a stack with its last one. `layout` has room for the new shape and strides. */
static void move_to_end_of_stack(df_operand *operand, int axis, df_i64 layout[2][DF_RANK]) {
    const int last = operand->rank - 2;
    for (int k = 0; k < operand->rank; k++) {
        const int from = k == axis ? last : k == last ? axis : k;
        layout[0][k] = operand->shape[from], layout[1][k] = operand->strides[from];
    }
    operand->shape = layout[0], operand->strides = layout[1];
}

/* Lines are taken in turn along the densest axis of the stack, so neighbours share cache lines. */
static void call_sort(df_call *call, const df_sort_call *given) {
    df_sort_call ordered = *given;
    const df_operand *lines = &ordered.lines;
    df_i64 layouts[2][2][DF_RANK];
    int densest = lines->rank - 2;
    for (int axis = densest - 1; axis >= 0; axis--)
        if (lines->shape[axis] > 1 && __builtin_llabs(lines->strides[axis]) < __builtin_llabs(lines->strides[densest])) densest = axis;
    if (densest < lines->rank - 2) {
        move_to_end_of_stack(&ordered.lines, densest, layouts[0]);
        if (ordered.order.rank) move_to_end_of_stack(&ordered.order, densest, layouts[1]);
    }
    const df_i64 elements = product(lines->shape, lines->rank);
    if (elements) for_items(call, sort_lines, &ordered, product(lines->shape, lines->rank - 1), (double)elements * SORT_COST);
}
