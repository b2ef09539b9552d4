"""The comparisons that the other tests rely on can fail."""

import numpy as np
import pytest

from tests import support
from tests.support import assert_same, cancelling


def misspelt(x):
    return y  # noqa: F821


def inverse(x):
    return 1 / x


def test_a_broken_test_function_fails():
    with pytest.raises(NameError):
        support.agree_with(misspelt, misspelt, 1)
    with pytest.raises(NameError):
        support.agree_raising_with(misspelt, ValueError, misspelt, 1)
    with pytest.raises(NameError):
        support.agree_or_raise_with(misspelt, (ValueError, TypeError), misspelt, 1)


@pytest.mark.parametrize("kinds", [NameError, Exception, (ValueError, NameError)])
def test_a_name_error_cannot_be_allowed(kinds):
    with pytest.raises(AssertionError, match="name the exceptions"):
        support.agree_or_raise_with(misspelt, kinds, misspelt, 1)


def test_an_expected_exception_must_come_from_both():
    support.agree_raising_with(inverse, ZeroDivisionError, inverse, 0)
    with pytest.raises(AssertionError, match="did not raise"):
        support.agree_raising_with(inverse, ZeroDivisionError, inverse, 1)
    with pytest.raises(pytest.fail.Exception, match="DID NOT RAISE"):
        support.agree_raising_with(lambda x: np.inf, ZeroDivisionError, inverse, 0)
    with pytest.raises(IndexError):
        support.agree_or_raise_with(lambda x: [][x], (ZeroDivisionError, IndexError), inverse, 0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex128])
def test_each_number_is_judged_by_its_own_size(dtype):
    want = np.array([1, 1e-20, 0], dtype)
    assert_same(want * (1 + np.finfo(dtype).eps), want)
    for got in [1, 0, 0], [1, 2e-20, 0], [1, 1e-20, 1e-30]:
        with pytest.raises(AssertionError, match="Mismatched"):
            assert_same(np.array(got, dtype), want)


def test_a_sum_that_cancels_is_judged_by_the_scale_that_the_test_gives():
    with cancelling(1):
        assert_same(1e-16, 0.0)
    with cancelling(support.largest):
        assert_same(np.array([1, 1e-16]), np.array([1, 0.0]))
    for scale in 1e-9, support.largest:
        with cancelling(scale), pytest.raises(AssertionError, match="Mismatched"):
            assert_same(np.array([1e-9, 1e-16]), np.array([1e-9, 0]))
    with pytest.raises(AssertionError, match="Mismatched"):
        assert_same(1e-16, 0.0)
