/* Unsigned integers in the order of the numbers that they stand for, which the sorts compare. */
enum { QUICKSORT = 0, STABLE_SORT = 2, KEY_TYPE = 10 /* NumPy's numbers for them */ };
typedef unsigned long long Key;

/* An integer that is ordered as a float is in NumPy: NaN is greatest, and the zeros are equal. */
static inline Key key_of_real(double x) {
    Key bits;
    x += 0.0;
    __builtin_memcpy(&bits, &x, sizeof bits);
    return x != x ? ~0ull : bits ^ ((Key)((df_i64)bits >> 63) | 1ull << 63);
}

static inline Key key_of_integer(df_i64 x) { return (Key)x ^ 1ull << 63; }

/* Whether a dtype has keys. NumPy sorts narrower ones by radix, which needs no help. */
static int has_keys(int type) {
    return (dtypes[type].kind == 'f' || dtypes[type].kind == 'i' || dtypes[type].kind == 'u') && dtypes[type].size >= 4;
}

/* Expands `WITH(T, key_of)` for such a dtype. */
#define BY_KEYED_TYPE(type, WITH)                                                     \
    if (dtypes[type].kind == 'f' && dtypes[type].size == 8) WITH(double, key_of_real) \
    else if (dtypes[type].kind == 'f') WITH(float, key_of_real)                       \
    else if (dtypes[type].kind == 'i' && dtypes[type].size == 8) WITH(df_i64, key_of_integer) \
    else if (dtypes[type].kind == 'i') WITH(int, key_of_integer)                      \
    else if (dtypes[type].size == 8) WITH(Key, (Key))                                 \
    else WITH(unsigned, (Key))
