"""Programs that are heavy in indexing, sorting, FFTs, products and statistics."""

import pytest

from tests.cases import ANALYSES


@pytest.mark.parametrize("name", ANALYSES)
@pytest.mark.sampled(one_in=10)
def test_a_decorated_call_gives_numpys_answer(name):
    ANALYSES[name].run("cpu")
