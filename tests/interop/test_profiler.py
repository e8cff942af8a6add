"""The flop counts against PyTorch's, and the profiler's traces and reports as Python reads them."""

import json
import re
import time
from collections import Counter, defaultdict
from decimal import Decimal
from itertools import pairwise

import pytest
import torch
import torch.nn.functional as F
from binding import ffi, lib, optional, shape
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils import flop_counter


def our_flops(tk, function, *inputs):
    start = tk.flops()
    y = function(*(tk.tensor(x) for x in inputs))
    middle = tk.flops()
    tk.backward(tk.sum(y))
    return middle - start, tk.flops() - middle


def their_flops(function, *inputs):
    with flop_counter.FlopCounterMode(display=False) as counter:
        y = function(*inputs)
        forward = counter.get_total_flops()
        y.sum().backward()
    return forward, counter.get_total_flops() - forward


def leaf(*dims):
    return torch.randn(dims, requires_grad=True)


@pytest.mark.parametrize("a, b", [((3, 4), (4, 5)), ((2, 3, 4), (4, 5)), ((2, 1, 3, 4), (6, 4, 5))])
@pytest.mark.parametrize("wants_a", [False, True])
def test_flops_of_products(tk, a, b, wants_a):
    inputs = leaf(*a).requires_grad_(wants_a), leaf(*b)
    assert our_flops(tk, tk.matmul, *inputs) == their_flops(torch.matmul, *inputs)


@pytest.mark.parametrize(
    "name, x, w, options",
    [
        ("conv2d", (2, 32, 14, 14), (32, 32, 3, 3), {"padding": [1, 1]}),  # by Winograd's method
        ("conv2d", (2, 3, 11, 9), (5, 3, 3, 2), {"stride": [2, 1], "dilation": [1, 2]}),
        ("conv2d", (2, 6, 8, 8), (4, 3, 3, 3), {"groups": 2}),
        ("conv2d", (2, 6, 8, 8), (12, 1, 3, 3), {"groups": 6}),
        ("conv1d", (2, 3, 11), (5, 3, 4), {"stride": 2}),
        ("conv_transpose2d", (2, 3, 5, 4), (3, 5, 3, 3), {"stride": [2, 2]}),
        ("conv_transpose1d", (2, 3, 5), (3, 5, 4), {"stride": 3, "padding": 1}),
    ],
)
def test_flops_of_convolutions(tk, name, x, w, options):
    def ours(x, w):
        return getattr(tk, name)(x, w, None, **options)

    def theirs(x, w):
        return getattr(F, name)(x, w, **options)

    inputs = leaf(*x), leaf(*w).detach()
    assert our_flops(tk, ours, *inputs) == their_flops(theirs, *inputs)
    # PyTorch counts the weight's gradient as if each filter met every group.
    inputs = leaf(*x).detach(), leaf(*w)
    forward, backward = their_flops(theirs, *inputs)
    assert our_flops(tk, ours, *inputs) == (forward, backward / options.get("groups", 1))


def test_flops_of_attention(tk):
    heads = [(2, 4, 5, 8), (2, 2, 7, 8), (2, 2, 7, 6)]
    inputs = [leaf(b, t, h * d) for b, h, t, d in heads]
    forward, backward = our_flops(tk, lambda *x: tk.attention(*x, heads=4, causal=True), *inputs)
    with sdpa_kernel(SDPBackend.MATH):  # the counter does not know the CPU's fused kernel
        plain = their_flops(
            lambda *x: F.scaled_dot_product_attention(*x, is_causal=True, enable_gqa=True),
            *(leaf(*dims) for dims in heads),
        )
    assert forward == plain[0]
    assert backward == flop_counter.sdpa_backward_flop_count((2, 4, 5, 6), *heads)


@pytest.mark.parametrize("kind", ["lstm", "gru"])
def test_flops_of_recurrent_layers(tk, kind, monkeypatch):
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)  # which the counter cannot see
    ours = getattr(tk, f"{kind}_layer")(inputs=3, hidden=5, layers=2, bidirectional=True)
    theirs = getattr(torch.nn, kind.upper())(3, 5, 2, batch_first=True, bidirectional=True)
    x = leaf(4, 6, 3)
    assert our_flops(tk, lambda x: tk.forward(ours, x), x) == their_flops(lambda x: theirs(x)[0], x)


def text(value):
    return ffi.new("char[]", str(value).encode())


def profiled_trainer(tk, folder, duration, on_event=None, **options):
    """Four batches in an epoch, in two microbatches each, with recomputation and evaluations."""
    model = tk.mlp(inputs=10, hidden=[8], outputs=10)
    tk.set_activation_checkpointing(model, True)
    data = {"dataset": tk.argmax_dataset(size=16), "batch_size": 4}
    texts = text(duration), text("1ba"), text(folder)
    trainer = tk.trainer_create(
        model=model,
        train=data,
        eval=data,
        duration=texts[0],
        eval_interval=texts[1],
        microbatch_size=2,
    )
    profiler = tk.profiler(folder=texts[2], **options)
    tk.add_callback(trainer, profiler)
    tk.add_callback(trainer, tk.speed_monitor())
    if on_event:
        name = text('Odd "näme"')
        tk.add_callback(
            trainer, tk.callback_create(on_event=on_event, name=name, is_algorithm=True)
        )
    return trainer, profiler


def read_trace(path):
    return json.loads(path.read_text(), parse_float=Decimal)


def nest(events):
    """The spans, each with its parent's name and its self time. They must nest strictly."""
    spans = sorted((dict(e) for e in events if e["ph"] == "X"), key=lambda e: e["ts"])
    stack = []
    for span in spans:
        assert span["dur"] > 0 and span["pid"] == span["tid"] == 0
        span.update(end=span["ts"] + span["dur"], own=span["dur"], parent=None)
        while stack and stack[-1]["end"] < span["ts"]:
            stack.pop()
        if stack:
            assert stack[-1]["ts"] < span["ts"] and span["end"] < stack[-1]["end"]
            span["parent"] = stack[-1]["name"]
            stack[-1]["own"] -= span["dur"]
        stack.append(span)
    return spans


def test_traces_nest_and_merge_across_a_resume(tk, tmp_path):
    @ffi.callback("void(tk_state *, tk_event, void *)")
    def evaluate_within(state, event, _user):
        if event == lib.TK_EVENT_BEFORE_FORWARD and state.microbatch == 1:
            lib.tk_evaluate(state.trainer)

    folder = tmp_path / "traces"
    first, _ = profiled_trainer(tk, folder, "1ep", evaluate_within)
    tk.fit(first)
    tk.save_checkpoint(first, tmp_path / "saved")
    second, _ = profiled_trainer(tk, folder, "2ep", evaluate_within)
    path = text(tmp_path / "saved")
    tk.load_checkpoint(second, source={"path": path})
    tk.fit(second)
    traces = [read_trace(folder / f"{name}-rank0.json") for name in ["ep0-ba4", "ep1-ba8"]]
    merged = read_trace(folder / "merged_trace.json")
    assert merged == traces[0] + traces[1]
    assert traces[0][-1]["ts"] < nest(traces[1])[0]["ts"]
    spans = nest(merged)
    batches = [span["args"] for span in spans if span["name"] == "phase/batch"]
    assert batches == [{"epoch": b // 4, "batch": b} for b in [1, 2, 3, 5, 6, 7]]
    pairs = Counter((span["parent"], span["name"]) for span in spans)
    algorithm = 'algorithm/Odd "näme"/event/before_forward'
    for parent, child, in_a_batch in [
        (None, "phase/batch", 1),
        ("phase/batch", "event/before_dataloader", 1),
        ("phase/batch", "phase/dataloader", 1),
        ("phase/batch", "op/optimizer_step", 1),
        ("event/batch_end", "callback/SpeedMonitor/event/batch_end", 1),
        ("event/before_forward", algorithm, 2),
        (algorithm, "phase/eval_dataloader", 4),
        ("phase/forward", "op/linear", 4),
        ("phase/loss", "op/cross_entropy", 2),
        ("phase/backward", "op/forward_backward", 2),
        ("op/forward_backward", "op/linear", 4),
        ("op/forward_backward", "op/linear_backward", 4),
    ]:
        assert pairs[parent, child] == 6 * in_a_batch, (parent, child)


@pytest.mark.parametrize("failing", ["BEFORE_FORWARD", "AFTER_LOSS", "BATCH_END", "EVAL_BATCH_END"])
def test_traces_nest_after_a_failure(tk, tmp_path, failing):
    failures = []

    @ffi.callback("void(tk_state *, tk_event, void *)")
    def fail_once(state, event, _user):
        if event == getattr(lib, f"TK_EVENT_{failing}") and state.time.batch == 2 and not failures:
            failures.append(lib.tk_reshape(state.tk, state.batch.tensors[0], shape([7])))

    trainer, _ = profiled_trainer(tk, tmp_path, "1ep", fail_once)
    with pytest.raises(RuntimeError, match="do not fit"):
        tk.fit(trainer)
    tk.fit(trainer)
    assert nest(read_trace(tmp_path / "failed-ep0-ba2-rank0.json"))
    names = Counter(span["name"] for span in nest(read_trace(tmp_path / "merged_trace.json")))
    assert names["op/optimizer_step"] == 3


def seconds_in(written):
    found = re.fullmatch(r"(?:(\d\d)s)?(?:(\d{3})ms)?(\d{3}\.\d{3})us", written)
    return sum(float(part or 0) / 1000**i for i, part in enumerate(found.groups()))


def test_report_and_tags_follow_from_the_trace(tk, tmp_path):
    @ffi.callback("void(tk_state *, tk_event, void *)")
    def dawdle(_state, event, _user):
        if event == lib.TK_EVENT_BATCH_START:
            time.sleep(0.35)

    schedule = {"warmup": optional(0)}
    trainer, profiler = profiled_trainer(tk, tmp_path, "1ep", dawdle, schedule=schedule)
    tk.fit(trainer)
    events = read_trace(tmp_path / "merged_trace.json")
    readings = [event for event in events if event["ph"] == "C"]
    assert len(readings) >= 2 and all(event["args"]["percent"] >= 0 for event in readings)
    assert all(b["ts"] - a["ts"] >= 500_000 for a, b in pairwise(readings))

    times = defaultdict(list)
    for span in nest(events):
        if span["cat"] in ("op", "phase"):
            times[span["name"]].append(float(span["own" if span["cat"] == "op" else "dur"]) / 1e6)
    profile = tk.profile_of(profiler)
    results = tk.profile_tags(profile)
    tags = {ffi.string(tag.name).decode(): tag.value for tag in results.items[0 : results.count]}
    report = ffi.string(tk.profile_report(profile)).decode()
    blocks = re.findall(
        r"Metric: (\w+/\w+)\n  TotalSamples: (\d+)\n  Accumulator: (\S+)\n"
        r"  ValueRate: \S+ / second\n  Rate: [\d.]+ / second\n  Percentiles: (.*)\n",
        report,
    )
    assert {block[0] for block in blocks} == set(times)
    assert sum(times["phase/batch"]) > 1
    for name, count, total, percentiles in blocks:
        samples = sorted(times[name])
        assert int(count) == tags[f"{name}__TotalSamples"] == len(samples)
        assert [seconds_in(total), tags[f"{name}__Accumulator_sec"]] == pytest.approx(
            [sum(samples)] * 2
        )
        written = dict(item.split("%=") for item in percentiles.split("; "))
        assert list(written) == ["1", "5", "10", "20", "50", "80", "90", "95", "99"]
        for percent, value in written.items():
            expected = pytest.approx(samples[int(percent) * len(samples) // 100])
            assert seconds_in(value) == expected
            assert tags[f"{name}__Percentile_{percent}_sec"] == expected
