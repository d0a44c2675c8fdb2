"""The detection operators that are random, or whose sizes depend on data."""

import numpy as np
import pytest
from ops.records.detection import FEATURES, REGIONS, SCORED, aligned, kept

import mycena as ms
from mycena import Tensor, ops


@pytest.mark.parametrize("end_mode", [0, 1])
def test_roi_align_chooses_its_own_number_of_samples(end_mode):
    operator, reference = aligned(0, end_mode)
    np.testing.assert_allclose(operator(Tensor(FEATURES), Tensor(REGIONS)), reference(FEATURES, REGIONS))


def test_suppression_by_boxes_or_by_overlaps():
    boxes, scores, wanted = Tensor(SCORED[:, :4]), Tensor(SCORED[:, 4]), kept(SCORED, 0.2)
    assert (
        ops.NonMaxSuppressionV3()(boxes[:, [2, 1, 0, 3]], scores, 3, 0.2, -9).tolist() == wanted[:3].tolist()
    )
    found = ops.NonMaxSuppressionWithOverlaps()(ops.detection.overlaps(boxes), scores, Tensor(99), 0.2, 0)
    assert found.tolist() == [position for position in wanted if SCORED[position, 4] > 0]


def test_choices_are_true_distinct_and_even(mode):
    ms.set_seed(0)
    mask = Tensor([[True, False, True], [False, True, False]])
    coordinates, valid = mode(ops.RandomChoiceWithMask(8))(mask)
    assert valid.tolist() == [True] * 3 + [False] * 5
    assert sorted(coordinates[:3].tolist()) == [[0, 0], [0, 2], [1, 1]] and not coordinates[3:].any()
    choose = mode(lambda mask: ops.choice_with_mask(mask, 1)[0])
    assert np.bincount([choose(mask)[0, 1] for _ in range(300)]) == pytest.approx([100] * 3, abs=30)
