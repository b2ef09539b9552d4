/* The sources of random bits: generators that a program has made, and those it borrows from Python. */

/* NumPy's public `bitgen_t`. */
typedef struct {
    void *state;
    unsigned long long (*next_64)(void *);
    unsigned (*next_32)(void *);
    double (*next_double)(void *);
    unsigned long long (*next_raw)(void *);
} Bits;
/* RandomState makes normal numbers in pairs, and keeps the second. */
typedef struct { int is_full; double value; } Spare;
typedef struct { Bits bits; Spare *spare; } Source;

/* The states have the layouts that frontend/numpy/functions/streams.py gives them. */
typedef struct { unsigned long long state[2], increment[2], has_half, half; } Pcg;
enum { TWISTER_WORDS = 624, TWISTER_LAG = 397 };
typedef struct { unsigned words[TWISTER_WORDS]; df_i64 position; Spare spare; } Twister;

/* O'Neill's PCG64: a 128-bit linear congruential generator with the output function XSL RR. */
static inline unsigned long long pcg_64(void *state) {
    typedef unsigned __int128 Wide;
    Pcg *pcg = state;
    const Wide multiplier = (Wide)0x2360ED051FC65DA4 << 64 | 0x4385DF649FCCF645;
    const Wide next = ((Wide)pcg->state[1] << 64 | pcg->state[0]) * multiplier + ((Wide)pcg->increment[1] << 64 | pcg->increment[0]);
    pcg->state[0] = next, pcg->state[1] = next >> 64;
    const unsigned long long folded = pcg->state[0] ^ pcg->state[1], turn = next >> 122;
    return folded >> turn | folded << (-turn & 63);
}

static unsigned pcg_32(void *state) {
    Pcg *pcg = state;
    if (pcg->has_half) return pcg->has_half = 0, pcg->half;
    const unsigned long long both = pcg_64(pcg);
    return pcg->has_half = 1, pcg->half = both >> 32, both;
}

static inline double pcg_double(void *state) { return (df_i64)(pcg_64(state) >> 11) * 0x1p-53; }

/* Matsumoto and Nishimura's Mersenne Twister, MT19937. */
static inline unsigned twisted(unsigned word, unsigned next, unsigned far) {
    return far ^ ((word & 0x80000000) | (next & 0x7FFFFFFF)) >> 1 ^ (-(next & 1) & 0x9908B0DF);
}

static __attribute__((noinline)) void twist(unsigned *words) {
    enum { LAST = TWISTER_WORDS - 1, WRAP = TWISTER_WORDS - TWISTER_LAG };
    for (int k = 0; k < WRAP; k++) words[k] = twisted(words[k], words[k + 1], words[k + TWISTER_LAG]);
    for (int k = WRAP; k < LAST; k++) words[k] = twisted(words[k], words[k + 1], words[k - WRAP]);
    words[LAST] = twisted(words[LAST], words[0], words[LAST - WRAP]);
}

static inline unsigned twister_32(void *state) {
    Twister *twister = state;
    if (twister->position >= TWISTER_WORDS) twist(twister->words), twister->position = 0;
    unsigned word = twister->words[twister->position++];
    word ^= word >> 11, word ^= word << 7 & 0x9D2C5680, word ^= word << 15 & 0xEFC60000;
    return word ^ word >> 18;
}

static unsigned long long twister_64(void *state) {
    const unsigned long long high = twister_32(state);
    return high << 32 | twister_32(state);
}

static double twister_double(void *state) {
    const df_i64 high = twister_32(state) >> 5;
    return (high << 26 | twister_32(state) >> 6) * 0x1p-53;
}

/* A thread borrows one generator at a time, by holding what guards it: its lock, or for one of the
   standard library's the GIL. The loan ends before any Python code runs, and after so many draws. */
enum { LONGEST_LOAN = 1 << 16 };
static _Thread_local struct { Object *generator, *lock; int left, gil; Source source; } loan;

double PyFloat_AsDouble(Object *);
Object *PyObject_GetAttr(Object *, Object *), *PyObject_CallNoArgs(Object *), *PyUnicode_InternFromString(const char *);
Object *PyObject_CallMethodObjArgs(Object *, Object *, ...);
extern Object _Py_TrueStruct, _Py_FalseStruct;

static Object *name_of_bits, *name_of_lock, *name_of_capsule, *name_of_acquire, *name_of_release, *name_of_random;
static df_i64 spare_offset; /* in a RandomState, or 0 if it is unknown */

void df_start_generators(df_i64 offset) {
    name_of_bits = PyUnicode_InternFromString("_bit_generator"), name_of_lock = PyUnicode_InternFromString("lock");
    name_of_capsule = PyUnicode_InternFromString("capsule"), name_of_random = PyUnicode_InternFromString("random");
    name_of_acquire = PyUnicode_InternFromString("acquire"), name_of_release = PyUnicode_InternFromString("release");
    spare_offset = offset;
}

static void end_loan(df_call *call) {
    if (loan.lock) {
        loan.gil = PyGILState_Ensure();
        Py_DecRef(PyObject_CallMethodObjArgs(loan.lock, name_of_release, (Object *)0)), Py_DecRef(loan.lock);
    } else {
        Py_DecRef(loan.source.bits.state);
    }
    PyGILState_Release(loan.gil);
    loan.generator = loan.lock = 0, call->end_loan = 0;
}

static double python_double(void *method) {
    Object *drawn = PyObject_CallNoArgs(method);
    const double value = PyFloat_AsDouble(drawn);
    return Py_DecRef(drawn), value;
}

/* Takes the lock of one of NumPy's generators, unless another thread has it. */
static int lock_generator(Object *generator, int kind) {
    Object *bits = PyObject_GetAttr(generator, name_of_bits);
    Object *lock = bits ? PyObject_GetAttr(bits, name_of_lock) : 0;
    Object *capsule = lock ? PyObject_GetAttr(bits, name_of_capsule) : 0;
    const Bits *found = capsule ? PyCapsule_GetPointer(capsule, "BitGenerator") : 0;
    Object *taken = found ? PyObject_CallMethodObjArgs(lock, name_of_acquire, &_Py_FalseStruct, (Object *)0) : 0;
    if (taken == &_Py_TrueStruct) {
        Spare *spare = kind == DF_RANDOM_STATE && spare_offset ? (Spare *)((char *)generator + spare_offset) : 0;
        loan.source = (Source){*found, spare}, loan.lock = new_reference(lock);
    }
    Py_DecRef(taken), Py_DecRef(capsule), Py_DecRef(lock), Py_DecRef(bits), PyErr_Clear();
    return !!loan.lock;
}

static __attribute__((noinline)) Source *borrow(df_call *call, Object *generator, int kind) {
    if (call->end_loan) end_loan(call);
    loan.gil = PyGILState_Ensure();
    if (kind == DF_PYTHON_RANDOM) {
        loan.source = (Source){{PyObject_GetAttr(generator, name_of_random), .next_double = python_double}};
        if (!loan.source.bits.state) return PyErr_Clear(), PyGILState_Release(loan.gil), (Source *)0;
    } else {
        const int is_locked = lock_generator(generator, kind);
        PyGILState_Release(loan.gil);
        if (!is_locked) return 0;
    }
    loan.generator = generator, loan.left = LONGEST_LOAN, call->end_loan = end_loan;
    return &loan.source;
}

/* The source of a draw, in `own` if need be. It is null if the draw is left to Python, which gives
   the threads that wait for the generator their turn. */
static inline Source *source_of(df_call *call, const df_draw_call *draw, Source *own) {
    if (draw->source == DF_OWN_GENERATOR)
        return *own = (Source){{draw->generator, pcg_64, pcg_32, pcg_double}}, own;
    if (draw->source == DF_OWN_RANDOM_STATE)
        return *own = (Source){{draw->generator, twister_64, twister_32, twister_double}, &((Twister *)draw->generator)->spare}, own;
    if (loan.generator != draw->generator) return borrow(call, draw->generator, draw->source);
    return --loan.left > 0 ? &loan.source : 0;
}
