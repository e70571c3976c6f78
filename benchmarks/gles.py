"""Times the OpenGL ES engine beside the portable OpenCL kernels, in f32, with the data on the device."""

import argparse
import sys
import tempfile
from pathlib import Path

import cldnn
import harness
import turns
from named_sizes import MODELS, contender, expected


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--device", default="gpu", help="the OpenCL device")
    add("--model", choices=MODELS, nargs="+", default=list(MODELS))
    add("--largest-batch", type=harness.positive_integer, default=64, metavar="N")
    add("--rounds", type=harness.positive_integer, default=5, metavar="N", help="turns for each contender")
    arguments, races, agree = parser.parse_args(), [], True
    engines = {"OpenGL ES": cldnn.Engine("gles"), "OpenCL": cldnn.Engine(arguments.device)}
    for engine in engines.values():
        harness.print_hardware(engine)
    for name in arguments.model:
        save, inputs_for, timed = MODELS[name]
        with tempfile.TemporaryDirectory() as folder, harness.without_tensor_cores(engines["OpenCL"]):
            save(path := Path(folder, "model.onnx"))
            for batch, size in (sizes for sizes in timed if sizes[0] <= arguments.largest_batch):
                inputs = inputs_for(batch, size)
                shapes = {id: array.shape for id, array in inputs.items()}
                contenders = [
                    contender(api, cldnn.compile(path, x, shapes), x, inputs) for api, x in engines.items()
                ]
                races.append((f"{name}, {batch} x {size}", contenders, expected(path, inputs)))
    with turns.alone():
        for title, contenders, right in races:
            results = harness.race(contenders, right, arguments.rounds)
            harness.print_results(title, results, harness.TOLERANCES["f32"])
            agree &= all(result.agrees(harness.TOLERANCES["f32"]) for result in results)
    if not agree:
        sys.exit("error: some outputs disagree with ONNX Runtime's")


if __name__ == "__main__":
    main()
