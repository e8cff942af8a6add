"""The same runs through MosaicML's Composer and through our trainer: every event with its counters,
and every logged value with its step. The tables hold all that differs; see docs/composer.md."""

import sys
from collections import defaultdict, namedtuple
from unittest.mock import MagicMock

import pytest
import torch
import torchmetrics  # before the stand-ins, which it would take for the real thing
from binding import ffi, lib, optional
from torch.utils.data import DataLoader, TensorDataset

# Composer imports these for its cloud logger and its vision algorithms. Nothing here calls them.
VISION = [
    "datasets",
    "models",
    "models.resnet",
    "ops",
    "transforms",
    "transforms.functional",
    "utils",
]
STAND_INS = ["mcli", "torchvision", *(f"torchvision.{part}" for part in VISION)]
sys.modules.update({name: MagicMock(Bottleneck=object) for name in STAND_INS})
import composer.algorithms  # noqa: E402

for name in STAND_INS:
    del sys.modules[name]

pytestmark = pytest.mark.filterwarnings("ignore:No optimizer was", "ignore:Cannot split tensor")

COUNTERS = ("iteration", "epoch", "batch", "sample", "batch_in_epoch", "sample_in_epoch")

# Each says whether a moment has no twin, given the events before and after it.
THEIR_OWN_EVENTS = {
    # It learns that an epoch is over by asking for one more batch.
    "before_dataloader": lambda before, after, plan: after == "epoch_end",
    "iteration_start": lambda before, after, plan: plan.iteration is None,
}
OUR_OWN_EVENTS = {
    "after_fit": lambda before, after, plan: True,
    "eval_before_all": lambda before, after, plan: before == "eval_standalone_start",
    "eval_after_all": lambda before, after, plan: after == "eval_standalone_end",
}
RENAMED_KEYS = {
    "loss/train/total": "train/loss",
    "metrics/train/MulticlassAccuracy": "train/accuracy",
    "metrics/eval/MulticlassAccuracy": "eval/accuracy",
    "metrics/eval/CrossEntropy": "eval/loss",
}
THEIR_OWN_KEYS = {"trainer/eval/device_eval_microbatch_size"}
THEY_REPEAT_AT_FIT_END = {f"time/{counter}" for counter in COUNTERS[1:]}
OUR_OWN_KEYS = {"epoch", "train/epoch_loss"} | {
    f"{label}/{name}"
    for label in ("train", "eval")
    for name in ("samples", "runtime", "samples_per_second", "steps_per_second")
}

BATCH, MICROBATCH = 4, 3  # of 10 samples: microbatches of 3 + 1, 3 + 1 and 2
Moment = namedtuple("Moment", ("event", *COUNTERS, "label", "pass_time", "rows"))
Plan = namedtuple("Plan", "duration iteration eval_interval stop_at", defaults=(None, "1ep", None))


class Diary:
    def __init__(self):
        self.moments = []
        self.values = defaultdict(list)  # for each key, pairs of a step and a value
        self.predictions = []

    def note(self, event, time, label, pass_time, count_rows):
        """Each part is read only at the events at which it has a meaning."""
        in_pass = event.startswith(("eval", "predict")) and not event.endswith("_all")
        in_pass = in_pass and "standalone" not in event
        has_batch = event.endswith(("forward", "loss", "backward", "_batch", "batch_start"))
        self.moments.append(
            Moment(
                event,
                *(int(getattr(time, counter)) for counter in COUNTERS),
                label if in_pass or has_batch else None,
                (int(pass_time.batch), int(pass_time.sample)) if in_pass else None,
                count_rows() if has_batch else None,
            )
        )


def run_composer(plan, model, train, test, optimizer=None, callbacks=()):
    diary = Diary()

    class Listener(composer.loggers.LoggerDestination):
        def run_event(self, event, state, logger):
            predicts = event.value.startswith("predict")
            pass_time = state.predict_timestamp if predicts else state.eval_timestamp
            label = state.dataloader_label
            diary.note(event.value, state.timestamp, label, pass_time, lambda: len(state.batch[0]))
            if event.value == "batch_end" and state.timestamp.batch == plan.stop_at:
                state.stop_training()

        def log_metrics(self, metrics, step=None):
            for key, value in metrics.items():
                diary.values[key].append((step, float(value)))

    def accuracy():
        return torchmetrics.classification.MulticlassAccuracy(3, average="micro")

    def loader(data):
        return DataLoader(TensorDataset(*data), BATCH)

    trainer = composer.Trainer(
        model=composer.models.ComposerClassifier(
            model,
            num_classes=3,
            train_metrics=accuracy(),
            val_metrics=torchmetrics.MetricCollection(
                [accuracy(), composer.metrics.CrossEntropy()]
            ),
        ),
        optimizers=optimizer,
        train_dataloader=loader(train),
        eval_dataloader=loader(test),
        max_duration=plan.duration,
        eval_interval=plan.eval_interval,
        device_train_microbatch_size=MICROBATCH,
        callbacks=list(callbacks),
        loggers=Listener(),
        device="cpu",
        run_name="run",
        progress_bar=False,
    )
    trainer.state._iteration_length = plan.iteration  # it has no public way to set this
    trainer.fit()
    trainer.eval()
    diary.predictions = trainer.predict(loader(test))
    trainer.close()
    return diary


def run_ours(tk, plan, model, train, test, optimizer=ffi.NULL, callbacks=()):
    diary = Diary()

    def on_event(state, event):
        def count_rows():
            return tk.shape_of(state.batch.tensors[0]).dims[0]

        name = ffi.string(lib.tk_event_name(event)).decode()
        diary.note(name, state.time, ffi.string(state.label).decode(), state.eval_time, count_rows)
        if name == "predict_batch_end":
            diary.predictions.append(tk.torch(state.outputs.tensors[0]))
        if name == "batch_end" and state.time.batch == plan.stop_at:
            tk.stop(state.trainer)

    def on_record(_state, record):
        if record.kind == lib.TK_RECORD_METRIC:
            diary.values[ffi.string(record.name).decode()].append((record.step.value, record.value))

    test_set = tk.dataset(*test)
    trainer = tk.trainer_create(
        model=model,
        optimizer=optimizer,
        train={"dataset": tk.dataset(*train), "batch_size": BATCH},
        eval={"dataset": test_set},
        duration=plan.duration,
        iteration_length=plan.iteration or ffi.NULL,
        eval_interval=plan.eval_interval,
        microbatch_size=MICROBATCH,
        train_metrics=True,
        sanity_batches=optional(0),
        progress=lib.TK_PROGRESS_NONE,
    )
    for callback in callbacks:
        tk.add_callback(trainer, callback)
    tk.listen(trainer, on_event=on_event, on_record=on_record)
    tk.fit(trainer)
    tk.evaluate(trainer)
    tk.predict(trainer, [{"dataset": test_set, "batch_size": BATCH}], ffi.NULL, ffi.NULL)
    tk.close(trainer)
    return diary


@pytest.fixture
def twins(tk, tmp_path, monkeypatch):
    """Our model, theirs with the same weights, and the data for training and evaluation."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MOSAICML_PLATFORM", raising=False)  # it would turn the cloud logger on
    ours = tk.mlp(inputs=3, hidden=[8], outputs=3)
    theirs = torch.nn.Sequential(torch.nn.Linear(3, 8), torch.nn.ReLU(), torch.nn.Linear(8, 3))
    theirs.load_state_dict({name: tk.torch(x) for name, (x, _) in tk.weights(ours).items()})
    # Composer's CrossEntropy is a mean of the batches' means, so evaluation gets whole batches.
    return ours, theirs, [(x, x.argmax(1)) for x in (torch.randn(10, 3), torch.randn(8, 3))]


def shared_moments(diary, own_events, plan):
    events = [None, *(moment.event for moment in diary.moments), None]
    return [
        moment
        for before, moment, after in zip(events, diary.moments, events[2:], strict=False)
        if not (moment.event in own_events and own_events[moment.event](before, after, plan))
    ]


def over_the_epoch_so_far(accuracies, moments):
    """Composer's is that of one batch, before it is counted, and again at the epoch's end."""
    of_batch = dict(accuracies)
    hits = seen = 0
    for moment in moments:
        if moment.event == "epoch_start":
            hits = seen = 0
        if moment.event == "batch_start":
            hits += of_batch[moment.batch] * moment.rows
            seen += moment.rows
            yield moment.batch + 1, hits / seen


def in_our_terms(diary):
    values = {
        RENAMED_KEYS.get(key, key): series[:-1] if key in THEY_REPEAT_AT_FIT_END else series
        for key, series in diary.values.items()
        if key not in THEIR_OWN_KEYS
    }
    values["train/accuracy"] = list(over_the_epoch_so_far(values["train/accuracy"], diary.moments))
    return values


def check_series(key, ours, theirs):
    assert [step for step, _ in ours] == [step for step, _ in theirs], key
    assert [x for _, x in ours] == pytest.approx([x for _, x in theirs], rel=1e-5, abs=1e-7), key


PLANS = {
    "two epochs": Plan("2ep"),
    "iterations": Plan("3ep", iteration="2ep", eval_interval="2ba"),
    "a duration in iterations": Plan("2iter", iteration="1ep"),
    "samples and a fraction": Plan("18sp", eval_interval="0.5dur"),
    "a stop in mid-epoch": Plan("2ep", stop_at=4),
    "a stop at an epoch's last batch": Plan("3ep", stop_at=3),
}


@pytest.mark.parametrize("plan", PLANS.values(), ids=PLANS)
def test_composer_has_the_same_events_and_values(tk, twins, plan):
    our_model, their_model, data = twins
    ours = run_ours(tk, plan, our_model, *data)
    theirs = run_composer(plan, their_model, *data)

    expected = shared_moments(theirs, THEIR_OWN_EVENTS, plan)
    assert shared_moments(ours, OUR_OWN_EVENTS, plan) == expected
    values = in_our_terms(theirs)
    assert ours.values.keys() == values.keys() | OUR_OWN_KEYS
    for key, series in values.items():
        check_series(key, ours.values[key], series)
    torch.testing.assert_close(ours.predictions, theirs.predictions)


def test_composer_has_no_event_that_we_lack():
    events = range(lib.TK_EVENT_INIT, lib.TK_EVENT_FAILURE + 1)
    ours = {ffi.string(lib.tk_event_name(event)).decode() for event in events}
    theirs = {event.value for event in composer.Event}
    assert ours ^ theirs == {"sanity_check_start", "sanity_check_end", "after_fit", "failure"}


def test_composer_monitors_the_optimizer_alike(tk, twins):
    our_model, their_model, data = twins
    plan = Plan("2ep")
    monitors = [tk.lr_monitor(), tk.optimizer_monitor(batch_log_interval=2)]
    ours = run_ours(tk, plan, our_model, *data, tk.adamw(lr=0.01), monitors)
    adamw = composer.optim.DecoupledAdamW(
        their_model.parameters(), lr=0.01, betas=(0.9, 0.999), weight_decay=0
    )
    monitors = [
        composer.callbacks.LRMonitor(),
        composer.callbacks.OptimizerMonitor(batch_log_interval=2),
    ]
    theirs = run_composer(plan, their_model, *data, adamw, monitors)

    # Composer's optimizer has another name, and its classifier calls the network "module".
    expected = {
        key.replace("DecoupledAdamW", "AdamW").replace("/module.", "/"): series
        for key, series in in_our_terms(theirs).items()
    }
    assert {"lr-AdamW/group0", "l2_norm/update/0.weight"} < expected.keys()
    assert ours.values.keys() == expected.keys() | OUR_OWN_KEYS
    for key, series in expected.items():
        check_series(key, ours.values[key], series)


def test_composer_monitors_the_speed_under_the_same_keys_and_steps(tk, twins):
    our_model, their_model, data = twins
    plan = Plan("2ep")
    monitors = [tk.speed_monitor(window_size=2), tk.runtime_estimator()]
    ours = run_ours(tk, plan, our_model, *data, callbacks=monitors)
    monitors = [composer.callbacks.SpeedMonitor(2), composer.callbacks.RuntimeEstimator()]
    theirs = run_composer(plan, their_model, *data, callbacks=monitors)

    expected = in_our_terms(theirs)
    assert {"throughput/samples_per_sec", "time/remaining_estimate"} < expected.keys()
    # Composer counts flops only for a model that has a formula for them.
    flops = {"throughput/flops_per_sec", "throughput/device/flops_per_sec"}
    assert ours.values.keys() == expected.keys() | OUR_OWN_KEYS | flops
    for key, series in expected.items():
        assert [step for step, _ in ours.values[key]] == [step for step, _ in series], key
