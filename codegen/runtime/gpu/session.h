/* What driver.c, which is linked into each program, may ask of the session that serves a call.
   session.c has a function for each request, which names its integers. */
typedef enum {
    DF_OPEN, DF_CHECK_SIGNALS, DF_BUILD_GENERAL,
    DF_ALLOCATE, DF_FREE, DF_FIND_TABLE,
    DF_CLEAR_REPORT, DF_UPLOAD, DF_DOWNLOAD, DF_COPY,
    DF_MULTIPLY, DF_RUN_ROUTINE, /* their operands are the call's `values` */
} df_request;

enum { DF_LAUNCHES_PER_BATCH = 16 }; /* that a loop submits together, at most */

/* A program as built for one device. It mirrors the structure in session.py. */
typedef struct {
    const df_function (*functions)[2]; /* of each kernel: the general version, then the usual */
    df_i64 most_blocks, most_grid_threads, most_spare_bytes, vector_alignment;
    df_i64 has_tables, writes_arguments;
} df_built;

/* Both functions are called without the GIL, and give -1 after a failure. Memory is known by its
   handle, which is the value that a kernel takes for it. */
typedef struct df_session {
    const df_built *built;
    const df_location *arguments; /* null unless one is on the device */
    df_i64 (*ask)(df_call *call, df_request request, const df_i64 *integers);
    /* Queues a batch of `size` words, and gives the number of launches that a loop's next should have.
       A launch is four words: the kernel, its blocks, their threads and its number of arguments. Then
       comes each argument's size in bytes, and its value in whole words. */
    df_i64 (*submit)(df_call *call, const df_i64 *words, df_i64 size, df_i64 launches, df_i64 widest);
} df_session;
