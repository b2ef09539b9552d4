/* The driver's streams, events, stream capture and graphs.

   Work is done as soon as it is queued, which is a legal order. So a wait has nothing to wait for:
   it is only counted, and checked against the rules of capture. One thread at a time may capture. */
#include "mock.h"

#include <stdlib.h>
#include <string.h>

/* A graph, and while it is being captured, the state of that capture. Graphs are immutable and
   events refer to them, so they are never freed, and a graph serves as its own executable. */
struct CUgraph_st {
    Action *actions;
    long size;
    CUstream origin; /* null once the capture has ended */
    bool is_strict, is_invalid;
};

struct CUstream_st {
    unsigned flags;
    CUgraph capture;
    long unjoined; /* the graph's size after this stream's last action, until another waits for it */
    CUstream next_capturing;
};

struct CUevent_st {
    bool is_recorded;
    CUgraph capture;
    CUstream stream;
    long position; /* the graph's size when it was recorded */
};

static struct CUstream_st legacy, per_thread;
static CUstream capturing; /* a list */

static CUstream resolve(CUstream handle) {
    return !handle || handle == CU_STREAM_LEGACY ? &legacy : handle == CU_STREAM_PER_THREAD ? &per_thread : handle;
}

static CUresult invalidate(CUgraph capture, CUresult error) { return capture->is_invalid = true, error; }

/* The legacy stream waits for every blocking stream, so it cannot be used while one is capturing. */
static CUstream implicitly_captured(CUstream stream) {
    for (CUstream other = capturing; stream == &legacy && other; other = other->next_capturing)
        if (!(other->flags & CU_STREAM_NON_BLOCKING)) return other;
    return 0;
}

static CUresult require_usable(CUstream stream) {
    TRY(require_context());
    const CUstream other = implicitly_captured(stream);
    if (other) return invalidate(other->capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    return stream->capture && stream->capture->is_invalid ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
}

/* Only a relaxed capture allows calls that may synchronise, such as an allocation. */
CUresult require_no_strict_capture(void) {
    for (CUstream stream = capturing; stream; stream = stream->next_capturing)
        if (stream->capture->is_strict) return invalidate(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    return CUDA_SUCCESS;
}

static void **copied_arguments(const Action *launch) {
    void **copies = malloc(launch->function->parameters * sizeof *copies);
    for (long k = 0; k < launch->function->parameters; k++) {
        const long size = launch->function->sizes[k];
        copies[k] = memcpy(malloc(size), launch->arguments[k], size);
    }
    return copies;
}

CUresult enqueue(const Action *action) {
    const CUstream stream = resolve(action->stream);
    TRY(require_usable(stream));
    const CUgraph graph = stream->capture;
    if (!graph) return perform(action);
    graph->actions = realloc(graph->actions, ++graph->size * sizeof *action);
    Action *node = memcpy(&graph->actions[graph->size - 1], action, sizeof *action);
    if (action->kind == LAUNCH) node->arguments = copied_arguments(action);
    stream->unjoined = graph->size;
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    TRY(require_context());
    (*stream = calloc(1, sizeof **stream))->flags = flags;
    return CUDA_SUCCESS;
}
CUresult cuStreamDestroy(CUstream stream) { return CUDA_SUCCESS; } /* events may still refer to it */
CUresult cuStreamGetFlags(CUstream stream, unsigned *flags) { return *flags = resolve(stream)->flags, CUDA_SUCCESS; }
CUresult cuStreamGetCtx(CUstream stream, CUcontext *context) { return cuCtxGetCurrent(context); }

CUresult cuStreamQuery(CUstream handle) {
    const CUstream stream = resolve(handle);
    if (stream->capture) return invalidate(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    return require_usable(stream);
}

CUresult cuStreamSynchronize(CUstream stream) {
    TRY(cuStreamQuery(stream));
    return perform(&(Action){WAIT, .stream = stream});
}

CUresult cuCtxSynchronize(void) {
    if (capturing) return invalidate(capturing->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    return perform(&(Action){WAIT});
}

CUresult cuEventCreate(CUevent *event, unsigned flags) { return *event = calloc(1, sizeof **event), require_context(); }
CUresult cuEventDestroy(CUevent event) { return free(event), CUDA_SUCCESS; }

CUresult cuEventRecord(CUevent event, CUstream handle) {
    const CUstream stream = resolve(handle);
    TRY(require_usable(stream));
    *event = (struct CUevent_st){true, stream->capture, stream, stream->capture ? stream->capture->size : 0};
    return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event) {
    if (!event->capture) return CUDA_SUCCESS;
    return event->capture->origin ? invalidate(event->capture, CUDA_ERROR_CAPTURED_EVENT) : CUDA_ERROR_CAPTURED_EVENT;
}

CUresult cuEventSynchronize(CUevent event) {
    TRY(cuEventQuery(event));
    return perform(&(Action){WAIT});
}

static void join_capture(CUstream stream, CUgraph graph) {
    *stream = (struct CUstream_st){stream->flags, graph, .next_capturing = capturing};
    capturing = stream;
}

/* A wait for a captured event forks the capture into this stream, or joins a fork. */
CUresult cuStreamWaitEvent(CUstream handle, CUevent event, unsigned flags) {
    const CUstream stream = resolve(handle);
    TRY(require_usable(stream));
    if (!event->capture) {
        const bool is_crossing = stream->capture && event->is_recorded && !(flags & CU_EVENT_WAIT_EXTERNAL);
        return is_crossing ? invalidate(stream->capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION) : CUDA_SUCCESS;
    }
    if (!event->capture->origin) return CUDA_ERROR_CAPTURED_EVENT;
    if (stream == &legacy) return invalidate(event->capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    if (!stream->capture) join_capture(stream, event->capture);
    if (stream->capture != event->capture) return invalidate(stream->capture, CUDA_ERROR_STREAM_CAPTURE_MERGE);
    const CUstream other = event->stream;
    if (other != stream && other->unjoined && other->unjoined <= event->position) {
        other->unjoined = 0;
        stream->unjoined = stream->capture->size;
    }
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
    const CUstream stream = resolve(handle);
    if (stream == &legacy) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    if (stream->capture) return CUDA_ERROR_ILLEGAL_STATE;
    const CUgraph graph = malloc(sizeof *graph);
    *graph = (struct CUgraph_st){.origin = stream, .is_strict = mode != CU_STREAM_CAPTURE_MODE_RELAXED};
    join_capture(stream, graph);
    return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream handle, CUstreamCaptureStatus *status) {
    const CUstream stream = resolve(handle);
    if (implicitly_captured(stream)) return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    *status = !stream->capture              ? CU_STREAM_CAPTURE_STATUS_NONE
              : stream->capture->is_invalid ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                            : CU_STREAM_CAPTURE_STATUS_ACTIVE;
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph *result) {
    const CUstream origin = resolve(handle);
    const CUgraph graph = origin->capture;
    if (!graph) return CUDA_ERROR_ILLEGAL_STATE;
    if (graph->origin != origin) return invalidate(graph, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
    bool is_joined = true;
    for (CUstream *link = &capturing, stream; (stream = *link);) {
        if (stream->capture != graph) {
            link = &stream->next_capturing;
            continue;
        }
        is_joined &= stream == origin || !stream->unjoined;
        stream->capture = 0;
        *link = stream->next_capturing;
    }
    graph->origin = 0;
    *result = graph->is_invalid || !is_joined ? 0 : graph;
    if (graph->is_invalid) return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    return is_joined ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_UNJOINED;
}

CUresult cuGraphInstantiate(CUgraphExec *executable, CUgraph graph, unsigned long long flags) {
    *executable = (CUgraphExec)graph;
    return graph ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
CUresult cuGraphDestroy(CUgraph graph) { return CUDA_SUCCESS; }
CUresult cuGraphExecDestroy(CUgraphExec executable) { return CUDA_SUCCESS; }

CUresult cuGraphLaunch(CUgraphExec executable, CUstream handle) {
    const CUgraph graph = (CUgraph)executable;
    TRY(cuStreamQuery(handle)); /* the launch of a graph cannot be captured */
    TRY(perform(&(Action){GRAPH, .stream = handle}));
    for (long k = 0; k < graph->size; k++) {
        Action node = graph->actions[k];
        node.is_replayed = true, node.stream = handle;
        TRY(perform(&node));
    }
    return CUDA_SUCCESS;
}
