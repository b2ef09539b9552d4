/* IEEE 754 double precision in integer arithmetic, for OpenCL devices that lack it. It rounds to
   nearest, ties to even. software_float64.py defines the types, and prints calls to these. */
#define DF_SIGN 0x8000000000000000ul
#define DF_INFINITY 0x7ff0000000000000ul

static inline df_f64 df_u64_as_f64(ulong a) { return (df_f64){a}; }
static inline df_f64 df_i64_as_f64(long a) { return (df_f64){(ulong)a}; }
static inline ulong df_f64_as_u64(df_f64 a) { return a.bits; }
static inline long df_f64_as_i64(df_f64 a) { return (long)a.bits; }
static inline df_f64 df_nan(void) { return (df_f64){DF_INFINITY | 1ul << 51}; }
static inline ulong df_size(df_f64 a) { return a.bits & ~DF_SIGN; }

/* Signs, classes and order */

static inline df_f64 df_negative_f64(df_f64 a) { return (df_f64){a.bits ^ DF_SIGN}; }
static inline df_f64 df_absolute_f64(df_f64 a) { return (df_f64){df_size(a)}; }
static inline df_f64 df_copysign_f64(df_f64 a, df_f64 b) { return (df_f64){df_size(a) | (b.bits & DF_SIGN)}; }
static inline df_f64 df_select_f64(int a, df_f64 b, df_f64 c) { return a ? b : c; }
static inline int df_signbit_f64(df_f64 a) { return a.bits >> 63; }
static inline int df_isnan_f64(df_f64 a) { return df_size(a) > DF_INFINITY; }
static inline int df_isinf_f64(df_f64 a) { return df_size(a) == DF_INFINITY; }
static inline int df_isfinite_f64(df_f64 a) { return df_size(a) < DF_INFINITY; }
static inline int df_logical_not_f64(df_f64 a) { return !df_size(a); }

static inline long df_rank(df_f64 a) { return df_signbit_f64(a) ? -(long)df_size(a) : (long)df_size(a); }
static inline int df_ordered(df_f64 a, df_f64 b) { return !df_isnan_f64(a) & !df_isnan_f64(b); }
static inline int df_less_f64(df_f64 a, df_f64 b) { return df_ordered(a, b) & (df_rank(a) < df_rank(b)); }
static inline int df_less_equal_f64(df_f64 a, df_f64 b) { return df_ordered(a, b) & (df_rank(a) <= df_rank(b)); }
static inline int df_equal_f64(df_f64 a, df_f64 b) { return df_ordered(a, b) & (df_rank(a) == df_rank(b)); }
static inline int df_not_equal_f64(df_f64 a, df_f64 b) { return !df_equal_f64(a, b); }
static inline int df_greater_f64(df_f64 a, df_f64 b) { return df_less_f64(b, a); }
static inline int df_greater_equal_f64(df_f64 a, df_f64 b) { return df_less_equal_f64(b, a); }
static inline df_f64 df_minimum_f64(df_f64 a, df_f64 b) { return df_less_f64(a, b) | df_isnan_f64(a) ? a : b; }
static inline df_f64 df_maximum_f64(df_f64 a, df_f64 b) { return df_less_f64(b, a) | df_isnan_f64(a) ? a : b; }
static inline df_f64 df_fmin_f64(df_f64 a, df_f64 b) { return df_less_f64(a, b) | df_isnan_f64(b) ? a : b; }
static inline df_f64 df_fmax_f64(df_f64 a, df_f64 b) { return df_less_f64(b, a) | df_isnan_f64(b) ? a : b; }

/* Unpacking and rounding */

/* The size `digits * 2^exponent`. If that is inexact, it has at least 55 bits and the last is set. */
typedef struct { ulong digits; int exponent; } df_unpacked;

static inline df_unpacked df_unpack(df_f64 a) {
    const int field = max((int)(df_size(a) >> 52), 1);
    return (df_unpacked){df_size(a) - ((ulong)(field - 1) << 52), field - 1075};
}

/* Moves the leading digit, which must exist, to a given bit. */
static inline df_unpacked df_normalize(df_unpacked a, int bit) {
    const int shift = (int)clz(a.digits) - (63 - bit);
    return (df_unpacked){a.digits << shift, a.exponent - shift};
}

/* Gives the bits of the nearest number in a format whose least subnormal one is 2^least. */
static inline ulong df_round(df_unpacked a, int precision, int least, ulong infinity) {
    if (!a.digits) return 0;
    a = df_normalize(a, 63);
    const int dropped = max(64 - precision, least - a.exponent);
    if (dropped > 64) return 0;
    const ulong kept = a.digits >> (dropped - 1) >> 1, rest = a.digits << (64 - dropped);
    const ulong nearest = kept + (rest > DF_SIGN - (kept & 1));
    return min(((ulong)(a.exponent + dropped - least) << (precision - 1)) + nearest, infinity);
}

static inline df_f64 df_pack(ulong sign, ulong digits, int exponent) {
    return (df_f64){(sign & DF_SIGN) | df_round((df_unpacked){digits, exponent}, 53, -1074, DF_INFINITY)};
}

/* These shift right, and set the last bit if any other was lost. A pair has its upper half first. */
static inline ulong df_shift_sticky(ulong a, int count) {
    return count > 63 ? a != 0 : a >> count | (a << (63 - count) << 1 != 0);
}

static inline ulong2 df_shift_pair_sticky(ulong2 a, int count) {
    if (count > 63) return (ulong2)(0, df_shift_sticky(a.x, count - 64) | (a.y != 0));
    return (ulong2)(a.x >> count, a.x << (63 - count) << 1 | df_shift_sticky(a.y, count));
}

/* Arithmetic */

static df_f64 df_add_f64(df_f64 a, df_f64 b) {
    const df_f64 large = df_size(a) < df_size(b) ? b : a, small = df_size(a) < df_size(b) ? a : b;
    if (!df_isfinite_f64(large)) return (a.bits ^ b.bits) == DF_SIGN ? df_nan() : large;
    const df_unpacked x = df_unpack(large), y = df_unpack(small);
    const ulong term = df_shift_sticky(y.digits << 10, x.exponent - y.exponent);
    const ulong sum = (a.bits ^ b.bits) & DF_SIGN ? (x.digits << 10) - term : (x.digits << 10) + term;
    return df_pack(sum ? large.bits : a.bits & b.bits, sum, x.exponent - 10);
}

static inline df_f64 df_subtract_f64(df_f64 a, df_f64 b) { return df_add_f64(a, df_negative_f64(b)); }

static inline int df_is_special(df_f64 a) { return !df_size(a) | !df_isfinite_f64(a); }

/* The product of two numbers, of which one is zero, infinite or NaN. */
static inline df_f64 df_special_product(df_f64 a, df_f64 b) {
    const ulong large = max(df_size(a), df_size(b)), small = min(df_size(a), df_size(b));
    if (large > DF_INFINITY || (large == DF_INFINITY && !small)) return df_nan();
    return (df_f64){((a.bits ^ b.bits) & DF_SIGN) | (small ? DF_INFINITY : 0)};
}

static df_f64 df_fma_f64(df_f64 a, df_f64 b, df_f64 c) {
    if (df_is_special(a) | df_is_special(b)) return df_add_f64(df_special_product(a, b), c);
    if (!df_isfinite_f64(c)) return c;
    const df_unpacked x = df_normalize(df_unpack(a), 62), y = df_normalize(df_unpack(b), 62);
    const int own = x.exponent + y.exponent;
    const df_unpacked z = df_size(c) ? df_normalize(df_unpack(c), 61) : (df_unpacked){0, own};
    const int exponent = max(own, z.exponent - 64);
    const ulong2 exact = (ulong2)(mul_hi(x.digits, y.digits), x.digits * y.digits);
    const ulong2 product = df_shift_pair_sticky(exact, exponent - own);
    const ulong2 term = df_shift_pair_sticky((ulong2)(z.digits, 0), exponent - (z.exponent - 64));
    const int is_term_larger = term.x > product.x || (term.x == product.x && term.y > product.y);
    const ulong2 large = is_term_larger ? term : product, small = is_term_larger ? product : term;
    const ulong2 sum = (a.bits ^ b.bits ^ c.bits) & DF_SIGN
                           ? large - small - (ulong2)(large.y < small.y, 0)
                           : large + small + (ulong2)(large.y + small.y < small.y, 0);
    const ulong sign = is_term_larger ? c.bits : sum.x | sum.y ? a.bits ^ b.bits : 0;
    const int excess = 64 - (int)clz(sum.x);
    return df_pack(sign, df_shift_pair_sticky(sum, excess).y, exponent + excess);
}

static inline df_f64 df_multiply_f64(df_f64 a, df_f64 b) { return df_fma_f64(a, b, (df_f64){DF_SIGN}); }

static df_f64 df_divide_f64(df_f64 a, df_f64 b) {
    if (df_is_special(a) | df_is_special(b)) { /* then only the class of 1 / b matters */
        const df_f64 inverse = {df_isinf_f64(b) | !df_size(b) ? b.bits ^ DF_INFINITY : b.bits};
        return df_special_product(a, inverse);
    }
    const df_unpacked x = df_normalize(df_unpack(a), 52), y = df_normalize(df_unpack(b), 52);
    ulong quotient = 0, rest = x.digits;
    for (int k = 0; k < 57; k++) {
        const int fits = rest >= y.digits;
        quotient = quotient << 1 | fits;
        rest = (fits ? rest - y.digits : rest) << 1;
    }
    return df_pack(a.bits ^ b.bits, quotient << 1 | (rest != 0), x.exponent - y.exponent - 57);
}

static df_f64 df_sqrt_f64(df_f64 a) {
    if (df_signbit_f64(a) && df_size(a)) return df_nan();
    if (df_is_special(a)) return a;
    df_unpacked x = df_normalize(df_unpack(a), 62);
    x = df_normalize(x, 62 + (x.exponent & 1));
    ulong root = 0, rest = 0;
    for (int k = 0; k < 56; k++, x.digits <<= 2) {
        rest = rest << 2 | x.digits >> 62;
        const ulong trial = root << 2 | 1;
        root = root << 1 | (rest >= trial);
        rest -= rest >= trial ? trial : 0;
    }
    return df_pack(0, root << 1 | (rest != 0), x.exponent / 2 - 25);
}

/* Conversions. Outside its range, a number becomes the same integer as in operators.py. */

static inline df_f64 df_u64_to_f64(ulong a) { return df_pack(0, a, 0); }
static inline df_f64 df_i64_to_f64(long a) { return df_pack((ulong)a, abs(a), 0); }

static inline df_f64 df_f32_to_f64(float a) {
    const ulong sign = (ulong)(as_uint(a) >> 31) << 63, size = as_uint(a) & 0x7fffffff;
    if (size < 0x800000) return df_pack(sign, size, -149);
    return (df_f64){sign | ((size << 29) + ((size < 0x7f800000 ? 896ul : 1792ul) << 52))};
}

static inline float df_f64_to_f32(df_f64 a) {
    const uint size = df_isnan_f64(a) ? 0x7fc00000 : df_round(df_unpack(a), 24, -149, 0x7f800000);
    return as_float((uint)df_signbit_f64(a) << 31 | size);
}

static inline int df_is_below(df_f64 a, int power) { return df_size(a) >> 52 < 1023 + power; }

/* The whole part of a number below 2^64, modulo that. */
static inline ulong df_whole(df_f64 a) {
    const df_unpacked x = df_unpack(a);
    const ulong size = x.exponent > 0 ? x.digits << x.exponent : x.digits >> min(-x.exponent, 63);
    return df_signbit_f64(a) ? -size : size;
}

static inline int df_f64_to_i32(df_f64 a) { return df_is_below(a, 31) ? (int)df_whole(a) : INT_MIN; }
static inline long df_f64_to_i64(df_f64 a) { return df_is_below(a, 63) ? (long)df_whole(a) : LONG_MIN; }
static inline ulong df_f64_to_u64(df_f64 a) {
    if (df_signbit_f64(a) | df_isnan_f64(a)) return (ulong)df_f64_to_i64(a);
    return df_is_below(a, 64) ? df_whole(a) : 0;
}

static df_f64 df_rint_f64(df_f64 a) {
    const df_f64 shift = df_copysign_f64(df_u64_to_f64(1ul << 52), a);
    return df_is_below(a, 52) ? df_copysign_f64(df_subtract_f64(df_add_f64(a, shift), shift), a) : a;
}

static inline df_f64 df_floor_f64(df_f64 a) {
    const df_f64 nearest = df_rint_f64(a);
    return df_less_f64(a, nearest) ? df_add_f64(nearest, df_i64_to_f64(-1)) : nearest;
}

static inline df_f64 df_ceil_f64(df_f64 a) { return df_negative_f64(df_floor_f64(df_negative_f64(a))); }
static inline df_f64 df_trunc_f64(df_f64 a) { return df_copysign_f64(df_floor_f64(df_absolute_f64(a)), a); }

/* Complex numbers */

static inline df_c128 df_complex_f64(df_f64 a, df_f64 b) { return (df_c128){a, b}; }
static inline df_f64 df_real_c128(df_c128 a) { return a.re; }
static inline df_f64 df_imag_c128(df_c128 a) { return a.im; }
static inline df_c128 df_select_c128(int a, df_c128 b, df_c128 c) { return a ? b : c; }
static inline df_c128 df_negative_c128(df_c128 a) { return (df_c128){df_negative_f64(a.re), df_negative_f64(a.im)}; }
static inline df_c128 df_add_c128(df_c128 a, df_c128 b) { return (df_c128){df_add_f64(a.re, b.re), df_add_f64(a.im, b.im)}; }
static inline df_c128 df_subtract_c128(df_c128 a, df_c128 b) { return df_add_c128(a, df_negative_c128(b)); }
static inline int df_equal_c128(df_c128 a, df_c128 b) { return df_equal_f64(a.re, b.re) & df_equal_f64(a.im, b.im); }
static inline int df_not_equal_c128(df_c128 a, df_c128 b) { return !df_equal_c128(a, b); }
static inline df_c128 df_c64_to_c128(df_c64 a) { return (df_c128){df_f32_to_f64(a.re), df_f32_to_f64(a.im)}; }
static inline df_c64 df_c128_to_c64(df_c128 a) { return (df_c64){df_f64_to_f32(a.re), df_f64_to_f32(a.im)}; }
