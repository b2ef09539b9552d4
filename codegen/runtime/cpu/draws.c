/* Random numbers, from the functions behind numpy.random.Generator, which its library exports. */
double log(double), sqrt(double);

/* By distribution. It has no function, and so is left to Python, if NumPy's was not found. */
void *df_samplers[DF_DISTRIBUTIONS];
#define SAMPLER(result, ...) ((result(*)(Bits *, ##__VA_ARGS__))df_samplers[draw->distribution])
#define EACH(field, value) do for (df_i64 k = 0; k < count; k++) out[k].field = (value); while (0)

static int is_finite(double x) { return x - x == 0; }
static int is_positive(double x) { return x > 0 && is_finite(x); }
static int is_population(df_i64 count) { return count >= 0 && count < 1000000000; }

/* Whether NumPy would sample with these parameters. It is left to judge the borderline ones. */
static inline int is_usual(const df_draw_call *draw) {
    const double a = draw->a.real, b = draw->b.real;
    switch (draw->distribution) {
    case DF_RANDOM: case DF_STANDARD_NORMAL: case DF_STANDARD_EXPONENTIAL: case DF_STANDARD_CAUCHY: case DF_SHUFFLE:
        return 1;
    case DF_UNIFORM: return is_positive(b - a);
    case DF_NORMAL: case DF_LOGNORMAL: case DF_LAPLACE: case DF_LOGISTIC: case DF_GUMBEL: case DF_VONMISES:
        return is_positive(b);
    case DF_GAMMA: case DF_BETA: case DF_F: case DF_WALD: case DF_NONCENTRAL_CHISQUARE: return is_positive(a) && is_positive(b);
    case DF_NONCENTRAL_F: return is_positive(a) && is_positive(b) && is_positive(draw->c.real);
    case DF_TRIANGULAR: return a <= b && b <= draw->c.real && a < draw->c.real;
    case DF_ZIPF: return is_positive(a - 1);
    case DF_LOGSERIES: return a > 0 && a < 1;
    case DF_NEGATIVE_BINOMIAL: return a > 0 && a < 1e9 && b > 1e-6 && b <= 1;
    case DF_POISSON: return a >= 0 && a < 1e18;
    case DF_GEOMETRIC: return a > 0 && a <= 1;
    case DF_BINOMIAL: return draw->a.integer >= 0 && b >= 0 && b <= 1;
    case DF_HYPERGEOMETRIC:
        return is_population(draw->a.integer) && is_population(draw->b.integer) && draw->c.integer >= 0 &&
               draw->c.integer <= draw->a.integer + draw->b.integer;
    case DF_INTEGERS: return draw->a.integer < draw->b.integer;
    default: return is_positive(a);
    }
}

/* RandomState's normal numbers, by Marsaglia's polar method. */
static inline double polar_normal(Source *source) {
    Spare *spare = source->spare;
    if (spare->is_full) {
        const double value = spare->value;
        return *spare = (Spare){0}, value;
    }
    double x, y, square;
    do {
        x = 2 * source->bits.next_double(source->bits.state) - 1;
        y = 2 * source->bits.next_double(source->bits.state) - 1;
        square = x * x + y * y;
    } while (square >= 1 || square == 0);
    const double scale = sqrt(-2 * log(square) / square);
    return *spare = (Spare){1, scale * x}, scale * y;
}

/* The distributions in which RandomState differs from Generator. Returns 0 for any other. */
static inline int sample_legacy(const df_draw_call *draw, Source *source) {
    const double a = draw->a.real, b = draw->b.real;
    const df_i64 count = draw->count;
    df_parameter *out = draw->out;
    Bits *bits = &source->bits;
    switch (draw->distribution) {
    case DF_STANDARD_NORMAL: EACH(real, polar_normal(source)); return 1;
    case DF_NORMAL: EACH(real, a + b * polar_normal(source)); return 1;
    case DF_STANDARD_EXPONENTIAL: EACH(real, -log(1 - bits->next_double(bits->state))); return 1;
    case DF_EXPONENTIAL: EACH(real, a * -log(1 - bits->next_double(bits->state))); return 1;
    default: return 0;
    }
}

static inline void sample(const df_draw_call *draw, Bits *bits, int is_legacy) {
    const double a = draw->a.real, b = draw->b.real;
    const df_i64 count = draw->count;
    df_parameter *out = draw->out;
    switch (draw->distribution) {
    case DF_RANDOM:
        if (draw->source == DF_OWN_GENERATOR) {
            Pcg pcg = *(Pcg *)bits->state; /* in registers */
            EACH(real, pcg_double(&pcg));
            *(Pcg *)bits->state = pcg;
        } else {
            EACH(real, bits->next_double(bits->state));
        }
        break;
    case DF_UNIFORM:
        if (draw->source == DF_PYTHON_RANDOM) EACH(real, a + (b - a) * bits->next_double(bits->state));
        else EACH(real, SAMPLER(double, double, double)(bits, a, b - a));
        break;
    case DF_STANDARD_NORMAL: case DF_STANDARD_EXPONENTIAL: SAMPLER(void, df_i64, void *)(bits, count, out); break;
    case DF_NORMAL: case DF_LOGNORMAL: case DF_LAPLACE: case DF_LOGISTIC: case DF_GUMBEL: case DF_GAMMA: case DF_BETA:
    case DF_F: case DF_WALD: case DF_NONCENTRAL_CHISQUARE: case DF_VONMISES:
        EACH(real, SAMPLER(double, double, double)(bits, a, b));
        break;
    case DF_TRIANGULAR: case DF_NONCENTRAL_F: EACH(real, SAMPLER(double, double, double, double)(bits, a, b, draw->c.real)); break;
    case DF_STANDARD_CAUCHY: EACH(real, SAMPLER(double)(bits)); break;
    case DF_NEGATIVE_BINOMIAL: EACH(integer, SAMPLER(df_i64, double, double)(bits, a, b)); break;
    case DF_SHUFFLE: /* Fisher and Yates's */
        for (df_i64 k = count - 1; k > 0; k--) {
            df_parameter *other = out + SAMPLER(df_i64, df_i64)(bits, k), held = *other;
            *other = out[k], out[k] = held;
        }
        break;
    case DF_POISSON: case DF_GEOMETRIC: case DF_ZIPF: case DF_LOGSERIES: EACH(integer, SAMPLER(df_i64, double)(bits, a)); break;
    case DF_BINOMIAL: {
        df_i64 constants[32] = {0}; /* room for NumPy's `binomial_t` */
        EACH(integer, SAMPLER(df_i64, double, df_i64, void *)(bits, b, draw->a.integer, constants));
        break;
    }
    case DF_HYPERGEOMETRIC:
        EACH(integer, SAMPLER(df_i64, df_i64, df_i64, df_i64)(bits, draw->a.integer, draw->b.integer, draw->c.integer));
        break;
    case DF_INTEGERS: {
        const unsigned long long low = draw->a.integer, range = draw->b.integer - 1 - low;
        SAMPLER(void, unsigned long long, unsigned long long, df_i64, _Bool, void *)(bits, low, range, count, is_legacy, out);
        break;
    }
    default: EACH(real, SAMPLER(double, double)(bits, a));
    }
}

static __attribute__((noinline)) int draw_any(df_call *call, const df_draw_call *draw) {
    const int is_legacy = draw->source == DF_RANDOM_STATE || draw->source == DF_OWN_RANDOM_STATE;
    if (!df_samplers[draw->distribution] || !is_usual(draw) || (is_legacy && !spare_offset)) return 0;
    Source own, *source = source_of(call, draw, &own);
    if (!source) return 0;
    if (!(is_legacy && sample_legacy(draw, source))) sample(draw, &source->bits, is_legacy);
    if (!draw->is_repeated) df_end_loan(call);
    return 1;
}

/* One uniform number in each turn of a loop costs less than the general function's prologue. */
static int call_draw(df_call *call, const df_draw_call *draw) {
    const int is_own_random = draw->distribution == DF_RANDOM && draw->source == DF_OWN_GENERATOR;
    if (!is_own_random || draw->count != 1 || !draw->is_repeated || !df_samplers[DF_RANDOM]) return draw_any(call, draw);
    return draw->out->real = pcg_double(draw->generator), 1;
}

const struct df_routines df_routines = {call_loop, call_sort, call_draw};

/* For the check that RandomState's stream is reproduced here. */
void df_polar_normals(Twister *state, double *out, df_i64 count) {
    Source source = {{state, twister_64, twister_32, twister_double}, &state->spare};
    for (df_i64 k = 0; k < count; k++) out[k] = 0.1 + 0.7 * polar_normal(&source);
}
