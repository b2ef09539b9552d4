/* What buffers.h and launches.h need of a device. An export has one implementation for CUDA and one
   for OpenCL, and a decorated call has one that goes through its session. A function that fails records
   why in `call`. device.h declares one more, df_device_flush, since generated code calls it too. */
static int df_device_open(df_call *call);
static void df_device_close(df_call *call);

/* Gives null if there is no room. That is a failure only at the last try. */
static void *df_device_allocate(df_call *call, df_i64 bytes, int is_last_try);
static void df_device_free(df_call *call, void *memory);

static int df_device_clear(df_call *call, void *memory, df_i64 bytes);
static int df_device_upload(df_call *call, void *memory, df_i64 offset, const void *from,
                            df_i64 bytes);
static int df_device_download(df_call *call, void *memory, df_i64 offset, void *to, df_i64 bytes);
static int df_device_copy(df_call *call, df_rows to, df_rows from, df_i64 width, df_i64 rows);

/* `is_usual` says whether the usual version of the kernel will do, or only the general one. */
static const df_function *df_device_function(df_call *call, int number, int is_usual);
static int df_device_launch(df_call *call, const df_function *function, df_i64 blocks, int threads,
                            const df_argument *given, int count);
/* Called at each iteration of a loop on the host. */
static int df_device_pace(df_call *call);
