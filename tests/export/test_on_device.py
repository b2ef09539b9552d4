"""The entry point of a GPU export that takes arrays on the device, and a stream or a queue."""

import numpy as np
import pytest

from tests import support
from tests.cases import APPS
from tests.export import emulated, harness, on_device
from tests.export import test_programs as programs
from tests.support import sample

WEIGHTS = np.arange(40, dtype=np.float32)
CHECK = """
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#define CHECK(x) \\
    if (!(x)) return fprintf(stderr, "line %d: %s\\n%s\\n", __LINE__, #x, error.message), 1
#define FAILS(call, status, words) CHECK(call == status && strstr(error.message, words))
static df_error error;
"""


def shifted_and_scaled(a, b, scale):
    a[1:] += b[:-1]
    doubled = a * scale
    return doubled, doubled[::-2], b[1:], (a * 1j).imag, doubled.sum()


@pytest.mark.parametrize("api", ["opencl", "cuda"])
def test_results_views_and_errors(api, tmp_path):
    whole = sample(20)
    rows = [(shifted_and_scaled, whole[3:], whole[:-3], np.array(2.0)), programs.ROWS[-1]]
    if programs.FULL:
        rows += [*programs.ROWS[:-1], *programs.MORE, programs.PRODUCTS, *programs.LIBRARIES[1:3]]
    options = ["-DDF_HAS_CUBLAS"] * (api == "cuda")
    on_device.agree(tmp_path, api, rows, *options, optimize=False)


@pytest.mark.skipif(not programs.FULL, reason="slow: set TEST_FULL")
@pytest.mark.parametrize("api", ["opencl", "cuda"])
@support.cancelling(support.largest)
def test_apps(api, tmp_path):
    loaded = (APPS[name].load() for name in list(APPS)[::5])
    on_device.agree(tmp_path, api, [(function, *calls[0]) for function, calls in loaded])


def axpy(y, x):
    y += 2 * x
    return y * y


def total(x):
    return x.sum()


def test_cuda_waits_only_for_values_and_allocates_in_stream_order(tmp_path):
    harness.exported(axpy, [sample(9, "f"), sample(9, "f")], tmp_path / "axpy", "cuda")
    harness.exported(total, [sample(9, "f")], tmp_path / "total", "cuda", optimize=False)
    main = """
    #include <cuda_runtime_api.h>
    extern int emulated_waits, emulated_mallocs, emulated_has_pools;
    extern int emulated_usual_launches, emulated_general_launches;
    static df_cuda_float32_1d array(void *data) { return (df_cuda_float32_1d){data, {40}, {1}}; }

    int main(int count, char **given) {
        float host[100], *d;
        cudaStream_t stream;
        cudaGraph_t graph;
        axpy_result_on_device r;
        total_result_on_device sum;
        emulated_has_pools = !strcmp(given[count - 1], "pools");
        for (int k = 0; k < 100; k++) host[k] = k;
        cudaStreamCreate(&stream), cudaMalloc((void **)&d, sizeof host);
        cudaMemcpyAsync(d, host, sizeof host, cudaMemcpyHostToDevice, stream);

        CHECK(!axpy_run_on_device(stream, array(d), array(d + 40), &r, &error));
        CHECK(!emulated_waits && emulated_usual_launches && !emulated_general_launches);
        CHECK(!total_run_on_device(stream, r.value_, &sum, &error) && emulated_waits);
        CHECK(sum.value_ == 815260); /* of (3 k + 80)^2 */
        axpy_free_on_device(stream, &r), axpy_free_on_device(stream, &r);
        CHECK((emulated_mallocs == 1) == emulated_has_pools);

        CHECK(!axpy_run_on_device(stream, array(d + 1), array(d + 43), &r, &error));
        cudaMemcpyAsync(host, r.value_.data, 160, cudaMemcpyDeviceToHost, stream);
        CHECK(emulated_general_launches && host[0] == 169 * 169 && host[39] == 204 * 204);
        axpy_free_on_device(stream, &r);

        FAILS(axpy_run_on_device(stream, array(d), array(host), &r, &error), DF_BAD_ARGUMENTS,
              "x to have a possible shape, and aligned data that the current CUDA device");
        FAILS(axpy_run_on_device(stream, array(d), array(d + 39), &r, &error), DF_BAD_ARGUMENTS,
              "not to overlap");

        if (emulated_has_pools) {
            cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
            CHECK(!axpy_run_on_device(stream, array(d), array(d + 40), &r, &error));
            FAILS(total_run_on_device(stream, r.value_, &sum, &error), DF_DEVICE_ERROR, "captured");
            axpy_free_on_device(stream, &r);
            cudaStreamEndCapture(stream, &graph);
        }
        return cudaFree(d);
    }"""
    harness.write_project(tmp_path, ["axpy", "total"], CHECK + main)
    emulated.build(tmp_path)
    harness.run(
        "g++", "-xc++", "-fsyntax-only", "-pedantic", "-Werror", tmp_path / "axpy/program.h"
    )
    for allocator in ("pools", "no pools"):
        harness.run(tmp_path / "build/driver", allocator)


def weighted(y, x):
    y += x * WEIGHTS
    return y * y


def test_opencl_does_not_wait_and_checks_buffers(tmp_path):
    support.require("opencl")
    harness.exported(weighted, [sample(40, "f"), sample(40, "f")], tmp_path / "weighted", "opencl")
    main = """
    #include <unistd.h>
    #define ARRAY(memory, offset) (df_opencl_float32_1d){memory, offset, {40}, {1}}
    #define RUN(y, i, x, j) weighted_run_on_device(queue, ARRAY(y, i), ARRAY(x, j), &r, &error)

    int main(void) {
        static float host[2048];
        weighted_result_on_device r;
        alarm(300); /* a call that waits would never return */
        for (int k = 0; k < 2048; k++) host[k] = k % 1024;
        cl_mem earlier = 0;
        for (int contexts = 0; contexts < 2; contexts++) {
            open_queue();
            cl_mem all = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof host, host, 0);
            cl_mem half = clCreateSubBuffer(all, CL_MEM_READ_ONLY, CL_BUFFER_CREATE_TYPE_REGION,
                                            &(cl_buffer_region){4096, 2048}, 0);
            cl_event gate = clCreateUserEvent(context, 0);
            clEnqueueBarrierWithWaitList(queue, 1, &gate, 0);
            CHECK(!RUN(all, 1, half, 3));
            clSetUserEventStatus(gate, CL_COMPLETE);
            float out[40];
            CHECK(!clEnqueueReadBuffer(queue, r.value_.memory, CL_TRUE, 4 * r.value_.offset,
                                       sizeof out, out, 0, 0, 0));
            CHECK(out[0] == 1 && out[39] == 1678 * 1678);
            weighted_free_on_device(&r);

            FAILS(RUN(all, 1030, half, 0), DF_BAD_ARGUMENTS, "not to overlap");
            FAILS(RUN(half, 0, all, 0), DF_BAD_ARGUMENTS, "kernels may read and write");
            FAILS(RUN(all, 0, half, 473), DF_BAD_ARGUMENTS, "x to have a possible shape, and its");
            FAILS(RUN(all, -1, half, 0), DF_BAD_ARGUMENTS, "y to have a possible shape, and its");
            FAILS(RUN(all, 0, earlier, 50), DF_BAD_ARGUMENTS, "a buffer of the queue's context");
            earlier = all;
        }
        queue = clCreateCommandQueue(context, device, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, 0);
        FAILS(RUN(earlier, 0, earlier, 50), DF_BAD_ARGUMENTS, "an in-order command queue");
        return 0;
    }"""
    harness.write_project(tmp_path, ["weighted"], CHECK + on_device.OPEN_QUEUE + main)
    harness.build(tmp_path)
    harness.run(tmp_path / "build/driver")


def test_opencl_checks_local_memory_and_builds_the_general_kernels_late(tmp_path):
    support.require("opencl")
    harness.exported(total, [sample(18, np.int8)[::2]], tmp_path / "total", "opencl")
    main = """
    #include <dlfcn.h>
    static cl_ulong local_memory = 8;
    static int builds;

    /* These two stand in front of the library's. */
    cl_int clGetDeviceInfo(cl_device_id of, cl_device_info name, size_t size, void *to, size_t *n) {
        __typeof__(&clGetDeviceInfo) real = dlsym(RTLD_NEXT, "clGetDeviceInfo");
        if (name != CL_DEVICE_LOCAL_MEM_SIZE) return real(of, name, size, to, n);
        return *(cl_ulong *)to = local_memory, CL_SUCCESS;
    }

    cl_program clCreateProgramWithSource(cl_context in, cl_uint count, const char **texts,
                                         const size_t *lengths, cl_int *status) {
        __typeof__(&clCreateProgramWithSource) real = dlsym(RTLD_NEXT, "clCreateProgramWithSource");
        return builds++, real(in, count, texts, lengths, status);
    }

    int main(void) {
        int8_t near[] = {3, 0, 4};
        total_result on_host;
        total_result_on_device r;
        FAILS(total_run((df_int8_1d){near, {2}, {2}}, &on_host, &error), DF_DEVICE_ERROR,
              "bytes of local memory, and the device allows 8.");

        local_memory = 1 << 15;
        open_queue();
        enum { FAR = 1 << 30 }; /* the pages in between are never touched */
        cl_mem x = clCreateBuffer(context, 0, FAR + 1, 0, 0);
        clEnqueueWriteBuffer(queue, x, CL_TRUE, 0, 3, near, 0, 0, 0);
        clEnqueueWriteBuffer(queue, x, CL_TRUE, FAR, 1, "\\5", 0, 0, 0);
        builds = 0;
        for (int repeat = 0; repeat < 2; repeat++) {
            CHECK(!total_run_on_device(queue, (df_opencl_int8_1d){x, 0, {2}, {2}}, &r, &error));
            CHECK(r.value_ == 7 && builds == 1 + repeat);
            CHECK(!total_run_on_device(queue, (df_opencl_int8_1d){x, 0, {2}, {FAR}}, &r, &error));
            CHECK(r.value_ == 8 && builds == 2);
        }
        return 0;
    }"""
    harness.write_project(tmp_path, ["total"], CHECK + on_device.OPEN_QUEUE + main)
    harness.build(tmp_path, f"-DCMAKE_C_FLAGS={harness.WARNINGS} -D_GNU_SOURCE")
    harness.run(tmp_path / "build/driver")
