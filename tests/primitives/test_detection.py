"""The detection primitives, against plain loops over their definitions."""

import math

import numpy as np
from numpy.testing import assert_array_equal

from cldnn import primitives as p
from support import assert_close, normal, run

REGIONS = np.float32([[1, 2, 3, 21, 15], [0, -6, 4, 9, 30], [0, 7, 7, 7, 7], [1, 40, 40, 50, 50]])


def suppressed(boxes, scores, overlap, extra=0):
    """The indices that survive, best first. `extra` is 1 where boxes count their last pixel."""

    def area(low, high):
        return np.prod(np.maximum(high - low + extra, 0))

    def iou(a, b):
        shared = area(np.maximum(a[:2], b[:2]), np.minimum(a[2:], b[2:]))
        return shared / (area(a[:2], a[2:]) + area(b[:2], b[2:]) - shared)

    kept = []
    for index in sorted(scores, key=lambda index: -scores[index]):
        if all(iou(boxes[index], boxes[other]) <= overlap for other in kept):
            kept.append(index)
    return kept


def best(scores, count):
    return dict(sorted(scores.items(), key=lambda item: -item[1])[:count])


def moved(box, offsets, extra=0):
    sides = box[2:] - box[:2] + extra
    centre, half = box[:2] + sides * (0.5 + offsets[:2]), sides * np.exp(offsets[2:]) / 2
    return np.concatenate([centre - half, centre + half])


def test_prior_boxes():
    prior = p.PriorBox("y", "x", (100, 200), [20], [80], [1, 4], clip=True)
    boxes, variances = run("reference", [prior], {"x": np.zeros((1, 1, 2, 5))})
    assert (boxes.shape, variances[-1].tolist()) == ((40, 4), np.float32([0.1, 0.1, 0.2, 0.2]).tolist())
    second_cell = [[50, 15, 70, 35], [40, 5, 80, 45], [40, 20, 80, 30], [55, 5, 65, 45]]
    assert_close(boxes[4:8], np.divide(second_cell, [200, 100, 200, 100]))


def test_detection_output(each_engine, rng):
    prior = p.PriorBox("priors", "x", (60, 60), [30], aspect_ratios=[2])
    inputs = {
        "x": np.zeros((1, 1, 5, 5)),
        "offsets": normal(rng, 2, 75, 4),
        "scores": rng.random((2, 75, 4), np.float32),
    }
    detect = p.DetectionOutput("y", "offsets", "scores", "priors", 25, 0.3, 0.7, candidates=15)
    (priors, variances), expected = run("reference", [prior], inputs), np.full((2, 25, 6), -1.0)
    for sample, (offsets, scores) in enumerate(zip(inputs["offsets"], inputs["scores"], strict=True)):
        boxes, rows = list(map(moved, priors, offsets * variances)), []
        for kind in range(1, 4):
            contenders = best(
                {index: score for index, score in enumerate(scores[:, kind]) if score > 0.7}, 15
            )
            rows += [[kind, contenders[index], *boxes[index]] for index in suppressed(boxes, contenders, 0.3)]
        expected[sample, : len(rows)] = sorted(rows, key=lambda row: -row[1])[:25]
    assert_close(run(each_engine, [prior, detect], inputs), expected)


def test_proposal(each_engine, rng):
    # Faster R-CNN's published anchors for a scale of 8.
    anchors = np.array([[-84, -40, 99, 55], [-56, -56, 71, 71], [-36, -80, 51, 95]])
    scores, offsets = rng.random((2, 6, 7, 9), np.float32), normal(rng, 2, 12, 7, 9) / 3
    expected = np.full((2, 12, 5), -1.0)
    for sample in range(2):
        boxes, contenders = {}, {}
        for at in np.ndindex(3, 7, 9):
            anchor, y, x = at
            box = moved(
                anchors[anchor] + 16 * np.array([x, y, x, y]), offsets[sample, 4 * anchor :, y, x][:4], 1
            )
            boxes[at] = box.clip(0, [143, 111, 143, 111])
            if min(boxes[at][2:] - boxes[at][:2]) + 1 >= 60:
                contenders[at] = scores[sample, 3 + anchor, y, x]
        rows = [[sample, *boxes[at]] for at in suppressed(boxes, best(contenders, 50), 0.5, 1)][:12]
        expected[sample, : len(rows)] = rows
    propose = p.Proposal(
        "y", "scores", "offsets", (112, 144), 12, 0.5, candidates=50, scales=[8], min_size=60
    )
    assert_close(run(each_engine, [propose], {"scores": scores, "offsets": offsets}), expected.reshape(-1, 5))


def test_roi_pooling(each_engine, rng):
    x, expected = normal(rng, 2, 3, 9, 12), np.zeros((4, 3, 2, 3))

    def cells(start, end, bin, bins):
        start, end = (int(math.copysign(abs(edge) / 2 + 0.5, edge)) for edge in (start, end))
        size = (end - start + 1) / bins
        return slice(max(0, start + math.floor(bin * size)), max(0, start + math.ceil((bin + 1) * size)))

    for region, y, x_ in np.ndindex(4, 2, 3):
        sample, left, top, right, bottom = REGIONS[region]
        window = x[int(sample), :, cells(top, bottom, y, 2), cells(left, right, x_, 3)]
        expected[region, :, y, x_] = window.max((1, 2)) if window.size else 0
    pool = p.RoiPooling("y", "x", "regions", (2, 3), 0.5)
    assert_array_equal(run(each_engine, [pool], {"x": x, "regions": REGIONS}), expected)


def test_a_pyramid_samples_each_region_on_its_level(each_engine):
    # On a plane, the samples of a bin average to the value at its centre.
    levels = {
        f"level{n}": np.fromfunction(lambda b, f, y, x, n=n: 1000 * n + x, (1, 1, 64, 64)) for n in (3, 4, 5)
    }
    regions = np.float32([[0, 32, 32, 32 + side, 32 + side] for side in (20, 223, 224, 480)])
    align = p.PyramidRoiAlign("y", list(levels), "regions", 1, [1 / 8, 1 / 16, 1 / 32])
    expected = [
        1000 * n + (32 + side / 2) / 2**n - 0.5 for n, side in ((3, 20), (3, 223), (4, 224), (5, 480))
    ]
    assert_close(run(each_engine, [align], levels | {"regions": regions}).ravel(), expected)


def test_region_yolo(each_engine, rng):
    x = normal(rng, 2, 16, 3, 5)
    fields = x.reshape(4, 8, 3, 5).astype(np.float64)
    fields[:, [0, 1, 4]] = 1 / (1 + np.exp(-fields[:, [0, 1, 4]]))
    fields[:, 5:] = np.exp(fields[:, 5:]) / np.exp(fields[:, 5:]).sum(1, keepdims=True)
    assert_close(run(each_engine, [p.RegionYolo("y", "x", 3)], {"x": x}), fields.reshape(x.shape))


def test_reorg_yolo(each_engine, rng):
    x = normal(rng, 1, 8, 4, 6)
    wide, expected = x.reshape(2, 8, 12), np.empty((8, 4, 6))
    for feature, y, x_ in np.ndindex(8, 4, 6):
        offset, source = divmod(feature, 2)
        expected[feature, y, x_] = wide[source, 2 * y + offset // 2, 2 * x_ + offset % 2]
    assert_array_equal(run(each_engine, [p.ReorgYolo("y", "x")], {"x": x}), expected.reshape(1, 32, 2, 3))
