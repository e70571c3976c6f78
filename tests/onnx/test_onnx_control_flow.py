"""Scan, Loop and If against ONNX Runtime: repeated on the device, or followed by the host."""

import numpy as np
import pytest

import cldnn
from support import normal, refused
from support.onnx_models import assert_agrees, compiling_nothing, model_of

SCALARS = {"zero": 0, "one": 1, "yes": True, "half": np.float32(0.5), "first": [0]}


def check(device, model, cases, warm_up=2, **options):
    """The cases that follow the warm-up, and then all of them again, need nothing new."""
    network = cldnn.compile(model, device, **options)
    for inputs in cases[:warm_up]:
        assert_agrees(network, model, inputs)
    with compiling_nothing(device):
        for inputs in (*cases[warm_up:], *cases[:warm_up]):
            assert_agrees(network, model, inputs)
    return network


def device_loops(network):
    return len(network._loaded.executable.loops)


BRANCHING = """total = ReduceSum <keepdims = 0> (column) is_large = Greater (total, half)
    new = If (is_large) <then_branch = then () => (float[b, 3] p) { p = Tanh (sum) },
        else_branch = else () => (float[b, 3] q) { q = Sin (sum) }>"""


@pytest.mark.parametrize("ending", ["new = Tanh (sum)", BRANCHING], ids=["on the device", "by the host"])
def test_a_scan_along_any_axis_in_either_direction(each_engine, rng, ending):
    model = model_of(
        """(float[b, 3] s, float[b, n, 3] x, float[3, n] z)
        => (float[b, 3] last, float[b, 3, n] up, float[n, 3] down) {
            last, up, down = Scan (s, x, z) <
                num_scan_inputs = 2, scan_input_axes = [1, -1], scan_input_directions = [0, 1],
                scan_output_axes = [-1, 0], scan_output_directions = [0, 1],
                body = body (float[b, 3] old, float[b, 3] row, float[3] column)
                => (float[b, 3] new, float[b, 3] seen, float[3] negated) {
                    mixed = MatMul (old, w)
                    sum = Sum (mixed, row, column)
                    ENDING
                    seen = Identity (old)
                    negated = Neg (column)
                }>
        }""".replace("ENDING", ending),
        w=normal(rng, 3, 3) / 3,
        half=np.float32(0.5),
    )
    sizes = (2, 9), (4, 11), (1, 1), (3, 40)
    cases = [{"s": normal(rng, b, 3), "x": normal(rng, b, n, 3), "z": normal(rng, 3, n)} for b, n in sizes]
    network = check(each_engine, model, cases)
    outputs = network.run({"s": cases[0]["s"], "x": np.zeros((2, 0, 3)), "z": np.zeros((3, 0))})
    assert np.array_equal(outputs["last"], cases[0]["s"])
    assert (outputs["up"].shape, outputs["down"].shape) == ((2, 3, 0), (0, 3))


COUNTED = {
    "states change places": "a2 = Identity (b) b2 = Identity (a) item = Sub (a, row)",
    "a state stays": "a2 = Identity (a) b2 = Add (b, row) item = Identity (a)",
    "both get one value": "a2 = Add (a, row) b2 = Identity (a2) item = Identity (a2)",
    "values from outside": "a2 = Identity (u) b2 = Exp (u) item = Neg (v)",
    "an old state is read last": "a2 = Add (a, row) b2 = Transpose (a) t = Sub (a2, a) item = Mul (t, b)",
    "the turn is a value": "t = Cast <to = 1> (i) a2 = Add (a, t) b2 = Max (b, row) item = Mul (t, row)",
    "a state is a view": "t = Flatten <axis = 0> (b) s = Shape (a) a2 = Reshape (t, s) b2 = Sub (a, row) "
    "item = Softmax (a2)",
    "joined and cut": "t = Concat <axis = 0> (a, row) m = Transpose (t) k = MatMul (t, m) n = MatMul (k, t) "
    "o = Sin (n) p = Div (o, ten) a2, b2 = Split <num_outputs = 2> (p) item = Add (b, b2)",
    "a loop within": """a2, all = Loop (count, "", a) <body = inner (int64 j, bool c, float[2, 2] p)
        => (bool c2, float[2, 2] q, float[2, 2] r) {
            c2 = Identity (c) other = Gather (x, j) t = Mul (other, row) h = Mul (p, half) q = Add (h, t)
            r = Neg (p) }>
        top = ReduceMax <keepdims = 0> (all, first) b2 = Add (b, top) item = Identity (top)""",
}


def counted(body):
    return model_of(
        f"""(float[n, 2, 2] x, float[2, 2] u, float[2, 2] v)
        => (float[2, 2] y, float[2, 2] z, float[n, 2, 2] w) {{
            shape = Shape (x)
            count = Gather (shape, zero)
            start = Relu (u)
            y, last, w = Loop (count, yes, start, v) <
                body = body (int64 i, bool on, float[2, 2] a, float[2, 2] b)
                => (bool go, float[2, 2] a2, float[2, 2] b2, float[2, 2] item) {{
                    go = Identity (on)
                    row = Gather (x, i)
                    {body}
                }}>
            z = Add (last, start)
        }}""",
        ten=np.float32(10),
        **SCALARS,
    )


@pytest.mark.parametrize("name", COUNTED)
def test_a_counted_loop_runs_on_the_device(engine, rng, name, pytestconfig):
    if name not in [*COUNTED][::4] and not pytestconfig.getoption("thorough"):
        pytest.skip("it needs --thorough")
    cases = [
        {"x": normal(rng, n, 2, 2), "u": normal(rng, 2, 2), "v": normal(rng, 2, 2)} for n in (9, 12, 1, 33)
    ]
    network = check(engine, counted(COUNTED[name]), cases)
    assert device_loops(network) == 1 + COUNTED[name].count("Loop")
    check(cldnn.Engine("reference"), counted(COUNTED[name]), cases[:1])


def looping(body, state="float[2]", item="float[2]", count='""'):
    """`body` makes `new` and `item` of `old`, while the turn's number is below `n`."""
    return model_of(
        f"""(int64 n, float[2] x) => (float[?] last, float[?, ?] all) {{
            begins = Less (zero, n)
            outside = Neg (x)
            last, all = Loop ({count}, begins, x) <body = body (int64 i, bool on, {state} old)
                => (bool go, {state} new, {item} item) {{
                    next = Add (i, one)
                    go = Less (next, n)
                    {body}
                }}>
        }}""",
        two=2,
        **SCALARS,
    )


def turns(*counts):
    return [{"n": np.array(n), "x": np.float32([1, -3 - n % 7])} for n in counts]


HALVING = "h = Mul (old, half) new = Add (h, outside) item = Neg (old)"


def test_a_while_loop_is_compiled_once(each_engine):
    check(each_engine, looping(HALVING), turns(20, 20, 1, 7), warm_up=1)


def test_a_while_loop_has_no_limit(engine):
    check(engine, looping(HALVING), turns(2, 5000), warm_up=1)


def test_a_while_loop_may_have_no_turns(each_engine):
    check(each_engine, looping(HALVING), turns(0, 3, -2, 0, -5), warm_up=3)


def test_a_while_loop_ends_at_its_count(each_engine):
    check(each_engine, looping(HALVING, count="two"), turns(5, 1, 2), warm_up=1)


def test_a_carried_value_may_grow(each_engine):
    body = "item = ReduceMax (old) more = Sub (item, outside) new = Concat <axis = 0> (old, more)"
    check(each_engine, looping(body, "float[?]", "float[1]"), turns(4, 1, 60), warm_up=1)


def test_stacked_values_may_not_grow(each_engine):
    model = looping("new = Concat <axis = 0> (old, x) item = Neg (old)", "float[?]", "float[?]")
    with refused("'last'", "(2,) and (4,)"):
        cldnn.compile(model, each_engine).run(turns(3)[0])


def test_a_branch_within_a_loop(each_engine):
    body = """rest = Mod (i, two) is_even = Equal (rest, zero) item = Identity (old)
        new = If (is_even) <
            then_branch = then () => (float[2] a) { a = Add (old, outside) },
            else_branch = else () => (float[2] b) { t = Mul (old, half) b = Sub (t, x) }>"""
    check(each_engine, looping(body), turns(4, 1, 31), warm_up=1)


def test_a_while_loop_within_a_while_loop(each_engine):
    body = """item = Identity (old)
        new = Loop ("", yes, old) <body = inner (int64 j, bool c, float[2] p) => (bool c2, float[2] q) {
            c2 = Less (j, i) h = Mul (p, half) q = Add (h, outside) }>"""
    check(each_engine, looping(body), turns(4, 1, 9), warm_up=1)


def test_a_turn_may_read_a_part_that_its_number_decides(each_engine):
    body = """end = Unsqueeze (next, first) part = Slice (old, first, end) item = ReduceSum (part)
        new = Concat <axis = 0> (old, item)"""
    check(each_engine, looping(body, "float[?]", "float[1]"), turns(5, 1, 12), warm_up=1)


def test_the_data_may_end_a_loop(each_engine):
    model = model_of(
        """(float[n] x) => (float[n] y, int64 steps) {
            y, steps = Loop (endless, yes, x, zero) <body = body (int64 i, bool on, float[n] old, int64 k)
                => (bool go, float[n] new, int64 k2) {
                    new = Mul (old, half)
                    k2 = Add (k, one)
                    top = ReduceMax <keepdims = 0> (new)
                    go = Greater (top, half)
                }>
        }""",
        endless=2**63 - 1,
        **SCALARS,
    )
    cases = [{"x": np.float32(x)} for x in ([9, 2], [1e6, 1, 2], [0], [1e30] * 40)]
    check(each_engine, model, cases)


def test_only_the_branch_that_is_taken_runs(each_engine, rng):
    model = model_of(
        """(bool is_paired, float[n] x, int64 at) => (float[?] y) {
            doubled = Add (x, x)
            chosen = If (is_paired) <
                then_branch = then () => (float[?] a) {
                    t = Reshape (doubled, pairs) a = ReduceSum <keepdims = 0> (t, first) },
                else_branch = else () => (float[?] b) { g = Gather (doubled, at) b = Mul (x, g) }>
            y = Neg (chosen)
        }""",
        pairs=[2, -1],
        first=[0],
    )

    def case(is_paired, length, at):
        return {"is_paired": np.array(is_paired), "x": normal(rng, length), "at": np.array(at)}

    cases = [case(True, 4, 99), case(False, 3, 2), case(True, 6, 99), case(False, 5, -5), case(False, 7, 0)]
    network = check(each_engine, model, cases, warm_up=4)
    with refused("'t'"):
        network.run(case(True, 3, 0))
    with refused("'at'", "out of range"):
        network.run(case(False, 3, 99))
    assert_agrees(network, model, cases[0])


GOING_ON = {
    "counted": "go = Identity (on)",
    "while": "top = ReduceMax <keepdims = 0> (item) go = Less (top, far)",
}


@pytest.mark.parametrize("kind", GOING_ON)
@pytest.mark.parametrize(("start", "keeps"), [("SequenceEmpty ()", 0), ("SequenceConstruct (u)", 1)])
def test_a_loop_reads_one_sequence_and_fills_another(each_engine, rng, kind, start, keeps, pytestconfig):
    if keeps and not pytestconfig.getoption("thorough"):
        pytest.skip("it needs --thorough")
    model = model_of(
        f"""(float[2, n] x) => (float[?] flat, float[?] stack, int64 length, float[?] end) {{
            columns = SplitToSequence <axis = 1, keepdims = {keeps}> (x)
            count = SequenceLength (columns)
            u = ReduceSum <keepdims = {keeps}> (x, second)
            start = {start}
            all, last = Loop (count, yes, start, u) <body = body (int64 i, bool on, seq(float) old, float[] a)
                => (bool go, seq(float) new, float[] item) {{
                    column = SequenceAt (columns, i)
                    item = Sub (column, a)
                    new = SequenceInsert (old, item)
                    {GOING_ON[kind]}
                }}>
            flat = ConcatFromSequence <axis = 0> (all)
            stack = ConcatFromSequence <axis = -1, new_axis = 1> (all)
            length = SequenceLength (all)
            end = Neg (last)
        }}""",
        far=np.float32(1e9),
        second=[1],
        yes=True,
    )
    network = check(each_engine, model, [{"x": normal(rng, 2, n)} for n in (9, 10, 1, 3, 30)])
    assert (len(network._loaded.case.place) == 0) == (kind == "counted")


def test_a_sequence_may_hold_several_shapes(each_engine):
    model = model_of(
        """(int64 n, float[2] x) => (float[?] y, float[?] z) {
            none = SequenceEmpty ()
            all, last = Loop (n, yes, none, x) <body = body (int64 i, bool on, seq(float) old, float[?] a)
                => (bool go, seq(float) new, float[?] b) {
                    go = Identity (on) b = Concat <axis = 0> (a, x) new = SequenceInsert (old, b)
                }>
            y = ConcatFromSequence <axis = 0> (all)
            fewer = SequenceErase (all, zero)
            z = SequenceAt (fewer, zero)
        }""",
        **SCALARS,
    )
    check(each_engine, model, turns(2, 3))


def test_a_loop_appends_to_the_slices_of_a_tensor_and_reads_them(each_engine, rng):
    model = model_of(
        """(int64 n, float[k, 2] x) => (float[?, 2] y) {
            rows = SplitToSequence <keepdims = 0> (x)
            all = Loop (n, yes, rows) <body = body (int64 i, bool on, seq(float) old)
            => (bool go, seq(float) new) {
                go = Identity (on) a = SequenceAt (old, i) b = SequenceAt (old, back) c = Add (a, b)
                new = SequenceInsert (old, c)
            }>
            y = ConcatFromSequence <axis = 0, new_axis = 1> (all)
        }""",
        back=-1,
        yes=True,
    )
    cases = [{"n": np.array(n), "x": normal(rng, k, 2)} for n, k in ((3, 9), (4, 10), (14, 2), (1, 1))]
    check(each_engine, model, cases)
