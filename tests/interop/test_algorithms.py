"""Schedules, label smoothing, clipping, EMA and SWA in the trainer, against PyTorch."""

import math

import pytest
import torch
from binding import ffi, lib, optional, relative_error, shape
from torch import nn
from torch.optim import lr_scheduler, swa_utils

BATCH = 4
STEPS = 3  # in an epoch
RATE = 0.1


def text(value):
    """The pointer keeps its bytes alive for as long as a desc holds it."""
    return ffi.new("char[]", value.encode())


def with_texts(options):
    def convert(value):
        if isinstance(value, list):
            return [convert(item) for item in value]
        return text(value) if isinstance(value, str) else value

    return {key: convert(value) for key, value in options.items()}


class Run:
    """A trainer with SGD over an epoch of random samples, and a twin of its model in PyTorch."""

    def __init__(self, tk, epochs, model=None, data=None, **options):
        self.tk, self.epochs = tk, epochs
        self.x, self.labels = data or (
            torch.randn(BATCH * STEPS, 2, 6, 6),
            torch.tensor([0, 1, 2, -100, 2, 1, -100, -100, 0, 1, 1, 2]),
        )
        self.model = model or self.twins()
        arrays = [
            {
                "data": ffi.cast("void *", x.data_ptr()),
                "dtype": lib.TK_DTYPE_F32 if x.is_floating_point() else lib.TK_DTYPE_I64,
                "shape": shape(x.shape[1:]),
            }
            for x in (self.x, self.labels)
        ]
        self.trainer = tk.trainer_create(
            model=self.model,
            train={
                "dataset": tk.array_dataset(size=len(self.x), arrays=arrays),
                "batch_size": BATCH,
            },
            duration=text(f"{epochs}ep"),
            progress=lib.TK_PROGRESS_NONE,
            **options,
        )

    def twins(self):
        self.theirs = nn.Sequential(
            nn.Conv2d(2, 5, 3), nn.BatchNorm2d(5), nn.ReLU(), nn.Flatten(), nn.Linear(80, 3)
        )
        layers = [
            self.tk.conv2d_layer(inputs=2, outputs=5, kernel=[3]),
            self.tk.batch_norm_layer(channels=5),
            self.tk.activation_layer(lib.TK_ACTIVATION_RELU),
            self.tk.flatten_layer(),
            self.tk.linear_layer(inputs=80, outputs=3),
        ]
        ours = self.tk.sequential(layers, len(layers))
        for name, x in self.theirs.state_dict().items():
            self.tk.assign(self.tk.weight(ours, name), self.tk.tensor(x))
        return ours

    def add(self, name, **options):
        self.tk.add_callback(self.trainer, getattr(self.tk, name)(**with_texts(options)))

    def their_steps(self, clip=None, **loss_options):
        optimizer = torch.optim.SGD(self.theirs.parameters(), RATE)
        for _ in range(self.epochs):
            for x, labels in zip(self.x.split(BATCH), self.labels.split(BATCH), strict=True):
                optimizer.zero_grad()
                loss = nn.functional.cross_entropy(self.theirs(x), labels, **loss_options)
                loss.backward()
                if clip:
                    clip(list(self.theirs.parameters()))
                optimizer.step()
                yield loss.item()

    def assert_weights_match(self, theirs):
        for name, x in theirs.state_dict().items():
            if x.is_floating_point():
                assert relative_error(self.tk.torch(self.tk.weight(self.model, name)), x) < 2e-5


def our_rates(tk, epochs, scores=None, **options):
    run = Run(tk, epochs)
    run.add("schedule", **options)
    rates = []

    @ffi.callback("void(tk_state *, void *)")
    def note(state, _user):
        rates.append(lib.tk_lr(state.optimizers[0]))
        if scores:
            lib.tk_log_metric(run.trainer, b"score", scores[state.time.epoch])

    tk.add_hook(run.trainer, event=lib.TK_EVENT_BATCH_START, function=note)
    tk.fit(run.trainer)
    return rates


def their_rates(make, arguments):
    optimizer = torch.optim.SGD([torch.zeros(1)], RATE)
    schedule = make(optimizer)
    for step_arguments in arguments:
        yield optimizer.param_groups[0]["lr"]
        optimizer.step()
        schedule.step(*step_arguments)


def warming_up(curve):
    return lambda o: lr_scheduler.LambdaLR(o, lambda t: t / 6 if t < 6 else curve((t - 6) / 27))


SCHEDULES = [
    ("CONSTANT", {"warmup": "2ep"}, warming_up(lambda _: 1)),
    ("LINEAR", {"warmup": "6ba"}, warming_up(lambda done: 1 - done)),
    ("COSINE", {"warmup": "24sp"}, warming_up(lambda done: (1 + math.cos(math.pi * done)) / 2)),
    (
        "COSINE",
        {"end_factor": optional(0.1)},
        lambda o: lr_scheduler.CosineAnnealingLR(o, 33, 0.01),
    ),
    (
        "POLYNOMIAL",
        {"power": 2.5, "length": "9ep"},
        lambda o: lr_scheduler.PolynomialLR(o, 27, 2.5),
    ),
    ("STEP", {"period": "2ep", "factor": 0.7}, lambda o: lr_scheduler.StepLR(o, 6, 0.7)),
    ("STEP", {"milestones": ["5ba", "4ep"]}, lambda o: lr_scheduler.MultiStepLR(o, [5, 12])),
    ("ONE_CYCLE", {}, lambda o: lr_scheduler.OneCycleLR(o, RATE, 33)),
    (
        "ONE_CYCLE",
        {"warmup": "11ba"},
        lambda o: lr_scheduler.OneCycleLR(o, RATE, 33, pct_start=1 / 3),
    ),
]


@pytest.mark.parametrize(("kind", "options", "make"), SCHEDULES)
def test_schedule(tk, kind, options, make):
    rates = our_rates(tk, 11, kind=getattr(lib, f"TK_SCHEDULE_{kind}"), **options)
    assert rates == pytest.approx(list(their_rates(make, [()] * 33)), rel=1e-9, abs=1e-15)


def test_plateau_schedule(tk, rng):
    scores = [rng.uniform(1, 2) for _ in range(30)]
    mode, patience, cooldown = rng.choice(["min", "max"]), rng.randint(0, 3), rng.randint(0, 3)
    rates = our_rates(
        tk,
        len(scores),
        scores,
        kind=lib.TK_SCHEDULE_PLATEAU,
        monitor="score",
        goal=lib.TK_GOAL_MINIMIZE if mode == "min" else lib.TK_GOAL_MAXIMIZE,
        factor=0.5,
        patience=f"{patience}ep",
        cooldown=f"{cooldown}ep",
        threshold=optional(0.05),
        end_factor=optional(0.01),
    )

    def make(optimizer):
        options = {"threshold": 0.05, "cooldown": cooldown, "min_lr": 0.01 * RATE}
        return lr_scheduler.ReduceLROnPlateau(optimizer, mode, 0.5, patience, **options)

    assert rates[-1] < RATE
    assert rates[::STEPS] == pytest.approx(
        list(their_rates(make, [(x,) for x in scores])), rel=1e-9
    )


def test_label_smoothing(tk):
    run = Run(tk, 2)
    run.add("label_smoothing", smoothing=optional(0.2))
    for loss in run.their_steps(label_smoothing=0.2):
        tk.advance(run.trainer)
        assert tk.latest(run.trainer, "train/loss") == pytest.approx(loss, rel=2e-5)
    run.assert_weights_match(run.theirs)


@pytest.mark.parametrize("microbatch_size", [0, 1, 3])
def test_label_smoothing_of_tokens(tk, microbatch_size):
    ids, labels = torch.randint(11, [2, BATCH, 7])
    labels[0, 2:] = labels[3] = -100
    model = tk.gpt(vocabulary=11, positions=7, layers=1, width=8)
    tk.assign(tk.weight(model, "token.weight"), tk.tensor(torch.randn(11, 8)))
    logits = tk.torch(tk.forward(model, tk.tensor(ids)))
    expected = nn.functional.cross_entropy(logits.transpose(1, 2), labels, label_smoothing=0.1)
    run = Run(tk, 1, model, (ids, labels), microbatch_size=microbatch_size)
    run.add("label_smoothing")
    tk.fit(run.trainer)
    assert tk.latest(run.trainer, "train/loss") == pytest.approx(expected.item(), rel=1e-5)


def clip_adaptively(parameters, threshold):
    for x in parameters:
        units = len(x) if x.dim() > 1 else 1
        weights, gradient = x.detach().view(units, -1), x.grad.view(units, -1)
        limit = threshold * weights.norm(dim=1, keepdim=True).clamp(min=1e-3)
        gradient *= (limit / gradient.norm(dim=1, keepdim=True)).clamp(max=1)


@pytest.mark.parametrize(
    ("kind", "threshold", "clip"),
    [
        (lib.TK_CLIP_NORM, 3, nn.utils.clip_grad_norm_),
        (lib.TK_CLIP_VALUE, 0.05, nn.utils.clip_grad_value_),
        (lib.TK_CLIP_ADAPTIVE, 0.8, clip_adaptively),
        (lib.TK_CLIP_ADAPTIVE, 0.02, clip_adaptively),
    ],
)
def test_gradient_clipping(tk, kind, threshold, clip):
    run = Run(tk, 2)
    run.add("gradient_clipping", kind=kind, threshold=threshold)

    def step_ours_and_clip(parameters):
        tk.advance(run.trainer)
        norm = nn.utils.get_total_norm([x.grad for x in parameters]).item()
        assert tk.latest(run.trainer, "train/grad_norm") == pytest.approx(norm, rel=2e-5)
        clip(parameters, threshold)

    assert len(list(run.their_steps(step_ours_and_clip))) == 2 * STEPS
    run.assert_weights_match(run.theirs)


def test_ema(tk):
    run = Run(tk, 3)
    run.add("ema", half_life="1ep")
    blend = swa_utils.get_ema_multi_avg_fn(2 ** (-1 / STEPS))
    average = swa_utils.AveragedModel(run.theirs, multi_avg_fn=blend, use_buffers=True)
    for _ in run.their_steps():
        average.update_parameters(run.theirs)
    tk.fit(run.trainer)
    run.assert_weights_match(average.module)


def test_swa(tk):
    run = Run(tk, 5)
    run.add("swa", start="2ep", end="1dur")
    average = swa_utils.AveragedModel(run.theirs)
    for step, _ in enumerate(run.their_steps(), 1):
        if step >= 2 * STEPS and step % STEPS == 0:
            average.update_parameters(run.theirs)
    swa_utils.update_bn(run.x.split(BATCH), average)
    tk.fit(run.trainer)
    run.assert_weights_match(average.module)
