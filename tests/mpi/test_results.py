"""Unchanged programs give NumPy's answer, however the rows are shared out."""

from functools import partial

import numpy as np

import dataflow as df
from dataflow import mpi
from tests import support
from tests.cases import APPS
from tests.cases.apps import kmeans
from tests.mpi import programs as p
from tests.mpi.ranks import agree, grids, lopsided, on_ranks, world
from tests.support import sample

EVERY = (1, 2, 3, 4)


@on_ranks(*EVERY)
def test_stencil_in_two_dimensions():
    for rows in (23, 3, 2):
        agree(p.jacobi, sample((rows, 17)), 5)
    agree(p.jacobi, sample((23, 17)), 5, split=lopsided)
    agree(p.jacobi, sample((701, 17)), 150)  # several blocks of turns, in tiles


@on_ranks(*EVERY, sample=None)
def test_stencil_in_three_dimensions():
    for rows, steps in ((13, 3), (3, 4), (331, 70)):
        agree(p.heat_3d, sample((rows, 9, 10)), sample((rows, 9, 10), seed=1), steps)


@on_ranks(*EVERY)
def test_halo_wider_than_a_block():
    for rows in (37, 9, 7):
        agree(p.wide, sample((rows, 11)), 3)
        agree(p.wide, sample((rows, 11)), 3, split=lopsided)


@on_ranks(*EVERY)
def test_periodic_stencil():
    for rows in (19, 3, 2):
        agree(p.periodic, sample((rows, 10)), 3)
    agree(p.periodic, sample((19, 10)), 3, split=lopsided)


@on_ranks(*EVERY)
def test_solver_stops_on_its_residual():
    for rows in (14, 3):
        _, count = agree(p.solver, sample((rows, 9)), sample((rows, 9), seed=1), 1e-6)
        assert count > 10


@on_ranks(*EVERY, sample=None)
def test_kmeans():
    for args in kmeans.args_kmeans():
        centres, labels, *_ = agree(kmeans.kmeans, *args)
        assert len(labels.local) <= -(-len(args[0]) // world().size)
        assert np.asarray(centres).shape == centres.shape


@on_ranks(3, sample=None)
def test_applications():
    """The arrays that are as long as the largest one are scattered."""
    names = "acoustic_shot black_scholes_book game_of_life gray_scott lbm_cylinder lennard_jones"
    for name in [*names.split(), "pic_two_stream", "sinkhorn"]:
        function, (args, *_) = APPS[name].load()
        rows = max(args, key=np.size).shape[:1]
        spread = [k for k, x in enumerate(args) if np.shape(x)[:1] == rows]
        with support.cancelling(support.largest):
            agree(function, *args, spread=spread)


@on_ranks(*EVERY)
def test_matrix_product():
    for i, k, j in ((23, 19, 17), (2, 1100, 9)):
        agree(p.product, sample((i, k)), sample((k, j), seed=1))
    agree(p.product, sample((23, 19)), sample((19, 17)), spread=[0])


@on_ranks(*EVERY, sample=None)
def test_other_products():
    agree(p.product, sample((23, 19)), sample((19, 17)), spread=[1])
    agree(p.product, sample((23, 19), int), sample((19, 17), int))
    agree(p.gram, sample((23, 19)))
    for spread in ([0], [0, 1]):
        agree(p.power_iteration, sample((19, 19)), sample(19), 4, spread=spread)


@on_ranks(*EVERY)
def test_reductions():
    tied = sample((11, 9)).round()
    for a in (sample((11, 9)), sample((2, 9)), tied, np.where(tied == -3, np.nan, tied)):
        agree(p.reductions, a)
    agree(p.reductions, tied, split=lopsided)


@on_ranks(*EVERY, sample=None)
def test_indices_known_at_run_time():
    labels = sample(13, np.uint8).astype(int)
    agree(p.pivoted, sample((13, 10)))
    agree(p.picked, sample((13, 10)), labels, sample(10), spread=[0, 1])
    agree(p.histogram, labels, sample(13))


@on_ranks(2, 3, sample=None)
def test_results_of_other_lengths_are_arguments_in_turn():
    for rows in (21, 22, 5):
        u = sample((rows, 9))
        coarse = agree(p.coarsened, u)
        other = mpi.scatter(expected := sample(coarse.shape, seed=1))
        assert df.program(p.added)(other, coarse) is other
        support.assert_same(other.local, (expected + p.coarsened(u))[other.slices])


def seldom(a, totals, k):
    for i in range(len(a)):
        if a[i] > 5:
            totals[k] += a[i]


def tail_and_border(u):
    border = np.zeros_like(u)
    border[0] = u[0] + u[20]
    return u[1:], border, np.ones_like(u)


def wrapped(u):
    padded = np.pad(u, 2, mode="wrap")
    return padded[4:, 2:-2] + padded[:-4, :-4], np.vdot(u, u), u.ravel().argmax()


@on_ranks(3, sample=None)
def test_unusual_rows():
    for rows in (11, 2):
        agree(wrapped, sample((rows, 9)))
    agree(seldom, sample(20), np.zeros(3), 10**9, spread=[0])
    for result in agree(tail_and_border, sample((24, 9))):
        assert len(result.local) <= 12


@on_ranks(2, 4, 6, sample=4)
def test_corners_on_a_grid():
    for grid in grids():
        for shape in ((11, 13), (3, 3)):
            agree(p.corners, sample(shape), grid=grid)


@on_ranks(4, sample=None)
def test_programs_on_a_grid():
    on_grid = partial(agree, grid=(2, 2))
    on_grid(p.jacobi, sample((11, 13)), 4)
    on_grid(p.periodic, sample((11, 13)), 3)
    on_grid(p.solver, sample((11, 13)), sample((11, 13), seed=1), 1e-4)
    on_grid(p.reductions, sample((11, 13)))
    on_grid(p.product, sample((11, 13)), sample((13, 15)))
    agree(p.heat_3d, sample((9, 10, 11)), sample((9, 10, 11)), 3, grid=(1, 2, 2))


@on_ranks(2, 3, sample=None)
def test_other_targets():
    support.require("opencl")
    for backend in (support.BACKENDS["opencl"], support.BACKENDS["emulated"]):
        agree(p.solver, sample((14, 9)), sample((14, 9), seed=1), 1e-2, backend=backend)
        agree(p.periodic, sample((19, 10)), 3, backend=backend)
        agree(p.product, sample((23, 19)), sample((19, 17)), backend=backend)


@on_ranks(3, sample=2)
def test_graph_that_was_distributed_by_hand():
    graph = df.program(p.wide).graph(sample((9, 5)), 2).apply("distribute")
    for run in (support.reloaded(graph).run, graph.compile()):
        agree(p.wide, sample((12, 5)), 2, backend=lambda _: run)  # noqa: B023
        agree(p.wide, sample((12, 5)), 2, backend=lambda _: run, spread=[])  # noqa: B023


@on_ranks(*EVERY)
def test_all_pairs_that_are_never_stored():
    def pulls(points):
        gaps = points[:, None] - points
        gaps -= np.round(gaps)
        return gaps.sum(axis=1)

    with support.cancelling(1):
        agree(pulls, sample((11, 3)))
