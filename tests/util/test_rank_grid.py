"""A process group's members take a few characters in a report, whatever the job's layout."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from triage.util.ranges import fold_ranks, fold_strides, has_rank, unfold_ranks


@pytest.mark.parametrize(
    ("strides_and_sizes", "text"),
    [
        ([(1, 8)], "3-10"),
        ([(8, 16000)], "3+8x16000"),
        ([(1, 8), (8192, 16)], "3-10+8192x16"),
        ([(8, 2), (64, 512), (65536, 2)], "3+8x2+64x512+65536x2"),
    ],
)
def test_a_slice_of_a_mesh_is_folded_to_its_strides(strides_and_sizes, text):
    offsets = [range(0, stride * size, stride) for stride, size in strides_and_sizes]
    ranks = sorted(3 + sum(place) for place in itertools.product(*offsets))
    assert fold_strides(fold_ranks(ranks)) == fold_strides(text) == text
    assert unfold_ranks(text) == ranks


@given(st.sets(st.integers(0, 15)))
def test_any_set_is_read_back_as_it_was(ranks):
    text = fold_strides(fold_ranks(ranks))
    assert unfold_ranks(text) == [rank for rank in range(20) if has_rank(text, rank)]
    assert unfold_ranks(text) == sorted(ranks)


@pytest.mark.parametrize(
    "text", ["0+8x16385", "0-8+8x2", "0+8x2+8x2", "5-3+8x2", "0+0x9", "0+8x0", "0+8", "0,1+8x2"]
)
def test_a_grid_must_ascend_and_stay_below_the_most_ranks(text):
    with pytest.raises(ValueError, match="ranks"):
        fold_strides(text)
