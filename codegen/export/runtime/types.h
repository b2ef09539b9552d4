#include <stdbool.h>
#include <stdint.h>

#ifndef DF_TYPES_1  // all exports share these
#define DF_TYPES_1
typedef enum {
    DF_OK = 0,
    DF_BAD_ARGUMENTS = 1,   // they are not of the kind that the program was exported for
    DF_MEMORY_ERROR = 2,    // on the host or on the device
    DF_DEVICE_ERROR = 3,    // there is no usable device, or it failed
    DF_CALLBACK_ERROR = 4,  // a callback did not return 0
    // Python would have raised this exception, or a subclass of it.
    DF_INDEX_ERROR = 5,
    DF_VALUE_ERROR = 6,
    DF_ZERO_DIVISION_ERROR = 7,
    DF_OVERFLOW_ERROR = 8,
    DF_ASSERTION_ERROR = 9,
    DF_LINALG_ERROR = 10,
    DF_OTHER_ERROR = 11  // the message names it
} df_status;

typedef struct {
    df_status status;
    char message[1024];  // the cause and the line of Python; empty with DF_OK
} df_error;

typedef uint16_t df_float16;  // the bits of an IEEE half
typedef struct { float re, im; } df_complex64;
typedef struct { double re, im; } df_complex128;
#endif

// Element [i, j] of an array is data[i * strides[0] + j * strides[1]]: strides count elements.
// So n by m numbers in C order are {data, {n, m}, {m, 1}}. A result may have any strides.
