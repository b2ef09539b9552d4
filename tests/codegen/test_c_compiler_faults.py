"""Programs that a C compiler once got wrong."""

import numpy as np

import dataflow as df
from tests.support import agree_with, sample


def test_gcc_keeps_the_tasks_of_a_small_elimination():
    def repeated(a, b):
        total = 0 * b
        for k in range(3):
            total = total + np.linalg.solve(a + k, b)
        return total, np.linalg.inv(a[:, :2].T @ a[:, :2])

    agree_with(df.program(repeated), repeated, sample((2, 2)), sample((2, 6), seed=1))
