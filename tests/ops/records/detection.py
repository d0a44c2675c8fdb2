"""Boxes and regions, against loops over them."""

import itertools
import math

import numpy as np
from ops.harness import Record, call, normal, raises, uniform

from mycena import ops


def boxes(count, seed=0):
    corners = uniform(-1, 6, count, 2, seed=seed)
    return np.hstack([corners, corners + uniform(1, 6, count, 2, seed=seed + 1)])


def overlap(first, second, margin, union=True):
    def area(box):
        return max(box[2] - box[0] + margin, 0) * max(box[3] - box[1] + margin, 0)

    shared = area([*np.maximum(first[:2], second[:2]), *np.minimum(first[2:], second[2:])])
    return shared / (area(first) + area(second) - shared if union else area(first))


def iou(anchors, truths, mode="iou"):
    return np.array([[overlap(truth, anchor, 1, mode == "iou") for anchor in anchors] for truth in truths])


def encode(anchors, truths, means=0, stds=1):
    (centres, sizes), (true_centres, true_sizes) = (
        ((x[:, :2] + x[:, 2:]) / 2, x[:, 2:] - x[:, :2] + 1) for x in (anchors, truths)
    )
    return (np.hstack([(true_centres - centres) / sizes, np.log(true_sizes / sizes)]) - means) / stds


def decode(anchors, deltas, image, means=0, stds=1, clip=0.016):
    deltas, sizes = deltas * stds + means, anchors[:, 2:] - anchors[:, :2] + 1
    centres = (anchors[:, :2] + anchors[:, 2:]) / 2 + sizes * deltas[:, :2]
    reach = (sizes * np.exp(deltas[:, 2:]).clip(clip, 1 / clip) - 1) / 2
    return np.hstack([centres - reach, centres + reach]).clip(0, np.tile(image[::-1], 2))


def kept(rows, threshold):
    chosen = []
    for position in np.argsort(-rows[:, 4], kind="stable"):
        if all(overlap(rows[position, :4], rows[other, :4], 0) <= threshold for other in chosen):
            chosen.append(position)
    return np.array(chosen, np.int32)


def with_mask(rows):
    order = np.argsort(-rows[:, 4], kind="stable")
    return rows[order], np.arange(len(rows), dtype=np.int32), np.isin(order, kept(rows, 0.2))


def roi_align(x, regions, samples, end_mode):
    def pixel_weights(start, end, extent, bins):
        start, length = start / 2, (end + end_mode - start) / 2
        length = length if end_mode else max(length, 1)
        count = samples or math.ceil(length / bins)
        weights = np.zeros((bins, extent))
        for cell, sample in itertools.product(range(bins), range(count)):
            point = start + (cell + (sample + 0.5) / count) * length / bins
            if -1 <= point <= extent:
                weights[cell] += (1 - abs(np.arange(extent) - np.clip(point, 0, extent - 1))).clip(0) / count
        return weights

    return np.array(
        [
            pixel_weights(top, bottom, x.shape[2], 2)
            @ x[int(image)]
            @ pixel_weights(left, right, x.shape[3], 3).T
            for image, left, top, right, bottom in regions.tolist()
        ]
    )


def aligned(samples, end_mode):
    return ops.ROIAlign(2, 3, 0.5, samples, end_mode), lambda x, regions: roi_align(
        x, regions, samples, end_mode
    )


FEATURES, SCORED = normal(2, 3, 4, 5), np.hstack([boxes(12), normal(12, 1)])
REGIONS = np.array([[1, 0.5, 1, 6, 4.5], [0, -7, -3, 15, 12], [1, 3, 2, 3.25, 2.5]], np.float32)
STANDARDS = (0.1, 0, -0.1, 0.2), (0.5, 0.25, 1, 2)

RECORDS = [
    Record(
        ops.iou,
        iou,
        [call(boxes(3), boxes(4, 2)), call(boxes(3), boxes(4, 2), "iof")],
        invalid=[raises(ValueError, "rows of four", SCORED, boxes(2))],
        tolerance=100,
    ),
    Record(ops.bounding_box_encode, encode, [call(boxes(3), boxes(3, 2), *STANDARDS)]),
    Record(ops.bounding_box_decode, decode, [call(boxes(4), normal(4, 4), (9, 12), *STANDARDS, 0.5)]),
    Record(
        ops.check_valid,
        lambda x, image: (x[:, :2] >= 0).all(1) & (x[:, 2:] <= image[1::-1] * image[2] - 1).all(1),
        [call(boxes(12), np.array([4.0, 5, 2]))],
    ),
    Record(ops.NMSWithMask(0.2), with_mask, [call(SCORED)], edges=[call(SCORED[:0])], name="NMSWithMask"),
    Record(
        *aligned(2, 1),
        [call(FEATURES, REGIONS)],
        invalid=[raises(IndexError, "out of range", FEATURES[:1], REGIONS)],
        name="ROIAlign",
    ),
]
