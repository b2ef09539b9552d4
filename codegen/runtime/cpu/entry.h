/* What entry.c and the runtime for GPUs, which is a library of its own, know of each other. */

/* A call's dealings with a device. */
typedef struct {
    struct df_session *session;
    Array **layouts; /* for each argument: its description if it is on the device, else null */
    Object *(*box)(struct df_session *session, const df_value *value, Dtype *dtype); /* of DF_ON_DEVICE */
} OnDevice;

typedef struct {
    Object *(*run)(Object *program, Object *const *given, df_i64 count, const OnDevice *device);
    Object *(*box_operands)(df_call *call); /* gives the call's `values` as a tuple */
} Entry;
