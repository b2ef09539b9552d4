/* NumPy's compiled routines, which a program calls without the interpreter. */

/* An array. `type` is NumPy's number for its dtype, and strides count bytes. */
typedef struct {
    void *data;
    int type, rank;
    const df_i64 *shape, *strides;
} df_operand;

/* One loop of a generalised ufunc, on stacks of operands that broadcast. The inputs come first. */
enum { DF_MOST_OPERANDS = 4 };
typedef struct {
    int ufunc;        /* its position in `GUFUNCS` of routines.py */
    const char *core; /* a letter for each core axis, and a comma after each operand */
    int inputs;
    int types[DF_MOST_OPERANDS]; /* those of the loop, to which the operands are converted */
    int failure;                 /* the check that fails if the loop reports an error, or 0 */
    int cost;                    /* in additions, for each element */
    int has_own_threads;         /* whether it uses threads on large items, as LAPACK does */
    df_operand operands[DF_MOST_OPERANDS];
} df_loop_call;

/* A sort along the last axis: in place, or else into `order` if that has a rank. */
typedef struct {
    df_operand lines, order;
    int is_stable;
    df_i64 lowest, highest; /* no other places of `order` are read */
} df_sort_call;

enum {
    DF_RANDOM, DF_UNIFORM, DF_STANDARD_NORMAL, DF_NORMAL, DF_STANDARD_EXPONENTIAL, DF_EXPONENTIAL,
    DF_LOGNORMAL, DF_LAPLACE, DF_LOGISTIC, DF_GUMBEL, DF_GAMMA, DF_BETA, DF_CHISQUARE, DF_STANDARD_T,
    DF_RAYLEIGH, DF_WEIBULL, DF_PARETO, DF_STANDARD_GAMMA, DF_POWER, DF_STANDARD_CAUCHY, DF_F, DF_WALD,
    DF_NONCENTRAL_CHISQUARE, DF_VONMISES, DF_TRIANGULAR, DF_NONCENTRAL_F, DF_POISSON, DF_GEOMETRIC, DF_ZIPF,
    DF_LOGSERIES, DF_NEGATIVE_BINOMIAL, DF_BINOMIAL, DF_HYPERGEOMETRIC, DF_SHUFFLE, DF_INTEGERS, DF_DISTRIBUTIONS
};
/* What `generator` points to: a Python object, or the state of one that the program has made. */
enum { DF_GENERATOR, DF_RANDOM_STATE, DF_PYTHON_RANDOM, DF_OWN_GENERATOR, DF_OWN_RANDOM_STATE };
typedef union { double real; df_i64 integer; } df_parameter;
typedef struct {
    int distribution, source;
    int is_repeated; /* another draw follows soon, so a borrowed generator is kept until `df_end_loan` */
    void *generator;
    df_parameter a, b, c;
    df_i64 count;
    df_parameter *out; /* a shuffle permutes these */
} df_draw_call;

/* The first two set `call->failure` if they fail. `draw` returns 0 to leave the call to Python. */
struct df_routines {
    void (*loop)(df_call *, const df_loop_call *);
    void (*sort)(df_call *, const df_sort_call *);
    int (*draw)(df_call *, const df_draw_call *);
};
