"""The filters and distances that are compiled, rather than left to SciPy."""

import numpy as np
import pytest
from scipy import ndimage, signal
from scipy.spatial import distance

import dataflow as df
from tests.support import BACKENDS, agree, agree_with, cancelling, cases, require, sample

IMAGE, KERNEL, POINTS = sample((6, 7)), sample((3, 4), seed=1), sample((5, 3))
HOLED = np.where(np.eye(6, 7, 4), [0, 0, 0, 0, np.nan, np.inf, -np.inf], IMAGE)
MODES = ["reflect", "constant", "nearest", "mirror", "wrap", "grid-mirror"]


def routines(function, *args):
    return df.program(function).graph(*args).sdfg.signature.routines


def filtered(a, w, sigma, mode):
    return (
        ndimage.correlate(a, w, mode=mode, cval=0.5),
        ndimage.convolve(a, w, mode=mode),
        ndimage.gaussian_filter(a, sigma, mode=mode, cval=-1),
        ndimage.sobel(a, 0, mode=mode, cval=2),
        ndimage.prewitt(a, mode=mode),
        ndimage.laplace(a, mode=mode),
    )


def convolved(a, w, boundary):
    return [signal.convolve2d(a, w, mode, boundary, 1.5) for mode in ("full", "same", "valid")]


def distances(x, y, metric):
    return distance.cdist(x, y, metric), distance.pdist(x, metric)


def test_the_filters_of_floats_need_no_python():
    assert not routines(filtered, IMAGE, KERNEL, 1.3, "wrap")


@pytest.mark.parametrize("mode", MODES)
@cancelling(10)
@pytest.mark.sampled(one_in=3)
def test_filters_at_each_boundary(mode):
    agree(filtered, IMAGE[:3, :4], KERNEL, 1.3, mode)  # the bell is wider than the array


@cancelling(10)
def test_a_weight_of_zero_hides_a_nan_only_where_it_does_in_scipy():
    weights = np.array([[0, 1, 1e-17], [np.nan, 0, 2], [0, -1, 0]])
    for backend in ("written", "cpu"):
        agree_with(BACKENDS[backend](filtered), filtered, HOLED, weights, (0, 0.3), "reflect")
        agree_with(BACKENDS[backend](convolved), convolved, HOLED, np.eye(2), "fill")


@pytest.mark.parametrize("boundary", ["fill", "wrap", "symm"])
@cancelling(10)
@pytest.mark.sampled(one_in=3)
def test_convolve2d_at_each_boundary(boundary):
    agree(convolved, IMAGE, KERNEL, boundary)
    agree(convolved, KERNEL.astype(np.float32), KERNEL.astype(np.int8), boundary)
    agree(convolved, KERNEL, IMAGE, boundary)


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cityblock"])
def test_distances(metric):
    agree(distances, HOLED, IMAGE.astype(np.float32), metric)
    agree(distances, sample((4, 2), np.uint8), sample((0, 2), np.uint8), metric)


@cases(
    (lambda a, sigma: ndimage.gaussian_filter(a, sigma), IMAGE[0], 1.2),
    (lambda a, w: signal.convolve2d(ndimage.convolve(a, w), w, "valid"), IMAGE, KERNEL),
    (lambda x: distances(x, x[1:], "euclidean"), POINTS),
)
@cancelling(10)
def test_they_need_no_python_and_run_on_a_device(function, args):
    assert not routines(function, *args)
    require("opencl")
    agree_with(BACKENDS["opencl"](function), function, *args)


@cases(
    (lambda a: ndimage.gaussian_filter(a, 0.8), sample((6, 7), np.uint8)),
    (lambda a: ndimage.uniform_filter(a, 3), HOLED),
    (lambda a: ndimage.median_filter(a, footprint=np.eye(3)), HOLED),
    (lambda a: ndimage.maximum_filter(a, 2), HOLED),
    (lambda a: ndimage.correlate1d(a, [1e-20, 0, 3e-20]), IMAGE),
    (lambda x: distance.cdist(x, x, "minkowski", p=x[0, 0] ** 2 + 1, w=x[0] ** 2), POINTS),
    (lambda x: distance.pdist(x, "mahalanobis"), POINTS),
)
def test_scipy_computes_those_with_special_cases(function, args):
    (routine,) = routines(function, *args)
    assert routine.startswith("scipy.")
    agree(function, *args)
