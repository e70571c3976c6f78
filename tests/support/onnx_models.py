"""Small ONNX models from their text form, and ONNX Runtime as their oracle."""

from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper, parser

import cldnn
from cldnn.jit.specialiser import Specialiser
from cldnn.kernel_selector.device import EngineType
from support import assert_close

onnxruntime.set_default_logger_severity(3)


def model_of(text, opset=21, **weights):
    opsets = f'"" : {opset}, "com.microsoft" : 1, "local" : 1'
    model = parser.parse_model(f"<ir_version: 10, opset_import: [{opsets}]> model {text}")
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(a), name) for name, a in weights.items()
    )
    return model


def by_onnx_runtime(model, inputs):
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    # Its fused integer kernels saturate on some CPUs.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    return dict(
        zip((output.name for output in session.get_outputs()), session.run(None, inputs), strict=True)
    )


def assert_agrees(network, model, inputs, tolerance=None):
    actual, expected = network.run(inputs), by_onnx_runtime(model, inputs)
    assert list(actual) == list(expected)
    for name, values in expected.items():
        assert actual[name].dtype == values.dtype
        assert_close(actual[name], values, tolerance)


def check_model(device, model, inputs):
    assert_agrees(cldnn.compile(model, device), model, inputs)


@contextmanager
def compiling_nothing(engine):
    """Except on a GPU, which has an executable for each class of sizes, and on the reference engine."""
    with patch.object(Specialiser, "compiled", autospec=True, side_effect=Specialiser.compiled) as compiled:
        yield
    device = engine._backend.description
    if device.engine != EngineType.reference and device.is_cpu:
        assert [call.args[1] for call in compiled.call_args_list] == []


def detector_tail(limit=100):
    """A threshold, NonZero, Gather, suppression and Gather, on `boxes` and `scores`. See `detections`."""
    return model_of(
        """(float[n, 4] boxes, float[n] scores) => (float[?, 4] y) {
            good = Greater(scores, threshold) found = NonZero(good) places = Squeeze(found, first)
            b = Gather(boxes, places) s = Gather(scores, places)
            b3 = Unsqueeze(b, first) s3 = Unsqueeze(s, both)
            chosen = NonMaxSuppression(b3, s3, limit, overlap)
            kept = Gather<axis = 1>(chosen, two) y = Gather(b, kept)
        }""",
        threshold=np.float32(0.5),
        first=[0],
        both=[0, 1],
        limit=[limit],
        overlap=np.float32([0.5]),
        two=2,
    )


def detections(rng, count, passing):
    """Inputs for `detector_tail`: `count` boxes, of which `passing` score above its threshold."""
    corners, sides = rng.random((2, count, 2), np.float32)
    scores = (rng.random(count, np.float32) * 0.98 + 0.01 + (rng.permutation(count) < passing)) / 2
    return {"boxes": np.hstack([corners * 300, corners * 300 + 40 + sides * 60]), "scores": scores}
