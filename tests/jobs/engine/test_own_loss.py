"""A module's own `loss` is its training step, and what it returns are its metrics and curves."""

import io
import math
from operator import attrgetter
from types import MethodType

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from harness.runs import interrupted, results
from seedsweep_core.catalogue import Recipe
from seedsweep_core.errors import InputError
from seedsweep_jobs.trainer.common.task import bind_factory
from seedsweep_jobs.trainer.torch_engine.pack import Pack
from seedsweep_jobs.trainer.torch_engine.problems import problem_for
from seedsweep_jobs.trainer.torch_engine.training_setup import TrainingSetup

X = np.random.default_rng(0).normal(3, 2, (150, 4)).astype(np.float32)
Y = (X[:, 0] + X[:, 1] > 7).astype(np.int64)
NAMED = {"named/x": X, "named/y": Y, "borders": np.array([72, 110, 150])}
LABELLED = NAMED | {"inputs": (X - 3) / 2, "targets": Y}
VALIDATION, TEST = slice(72, 110), slice(110, 150)


@pytest.fixture
def setup_for(device):
    def make(factory, arrays=LABELLED, **recipe):
        recipe = Recipe(**{"epochs": 2, "lr": 0.01, "batch_size": 16} | recipe)
        return TrainingSetup(factory, problem_for(arrays, 0, 0, device), recipe)

    return make


def rows(which, device):
    return {"x": torch.tensor(X[which], device=device), "y": torch.tensor(Y[which], device=device)}


class Penalised(nn.Module):
    """It has no `forward`."""

    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 2))

    def loss(self, batch):
        logits, labels = self.net(batch.pop("x")), batch["y"]
        penalty = self.net[0].weight.abs().mean()
        figures = {"penalty": penalty, "loss": functional.cross_entropy(logits, labels) + penalty}
        return figures if self.training else figures | {"right": logits.argmax(1) == labels}


class Scored(Penalised):
    def predict(self, batch):
        return self.net(batch["x"]).softmax(1)[:, 1]

    def split_metrics(self, predictions, data):
        from sklearn.metrics import roc_auc_score

        return {"auc": roc_auc_score(data["y"], predictions), "undefined": math.nan}


def plain_loop(setup, seed):
    """Yields each epoch's module, and the means of its training figures."""
    module = setup.build(seed)
    optimizer = torch.optim.Adam(module.parameters(), setup.recipe.lr)
    for epoch in range(1, setup.recipe.epochs + 1):
        means = {}
        for indices in setup.order(seed, epoch).split(16):
            figures = module.train().loss(rows(indices.numpy(), setup.device))
            optimizer.zero_grad()
            figures["loss"].backward()
            optimizer.step()
            for name, value in figures.items():
                means[name] = means.get(name, 0) + value.item() * len(indices) / 72
        yield module.eval(), means


def check_against_plain_loop(setup, run):
    for epoch, (module, means) in enumerate(plain_loop(setup, run.seed)):
        validated = module.loss(rows(VALIDATION, setup.device))
        expected = {f"train_{name}": value for name, value in means.items()}
        expected |= {f"val_{name}": each.float().mean().item() for name, each in validated.items()}
        assert {n: v[epoch] for n, v in run.series.items()} == pytest.approx(expected, rel=1e-4)
    tested = module.loss(rows(TEST, setup.device))
    assert run.scores == pytest.approx(
        {n: v.float().mean().item() for n, v in tested.items()}, 1e-4
    )


def test_the_figures_are_a_plain_loops_on_the_unscaled_arrays(setup_for, train):
    setup = setup_for(Penalised)
    assert Pack(setup).selection.name == "stacked"
    runs = train(setup, [1, 2, 3])
    check_against_plain_loop(setup, runs[2])
    assert results(train(setup, [2]))[2] == results(runs)[2]


def test_they_are_the_same_on_the_paths_of_a_gpu(setup_for, train, gpu_paths):
    setup = setup_for(Penalised, NAMED)
    assert Pack(setup)._stepper.validator
    check_against_plain_loop(setup, train(setup, [1, 2])[2])


class Noisy(Penalised):
    def loss(self, batch):
        return super().loss(batch | {"x": batch["x"] + torch.randn_like(batch["x"])})


class Physical(Penalised):
    def loss(self, batch):
        x = batch["x"].requires_grad_()
        (slope,) = torch.autograd.grad(self.net(x).sum(), x, create_graph=True)
        return (slope - 1).square().mean()


class ReadsValues(Penalised):
    def loss(self, batch):
        figures = super().loss(batch)
        return figures | {"penalty": figures["penalty"].item()}


@pytest.mark.parametrize("kind", [Noisy, Physical, ReadsValues])
def test_a_seed_is_its_own_in_evaluation_too(kind, setup_for, train):
    setup = setup_for(kind, NAMED, epochs=3, patience=3, sharpness=True, test_epochs=[1])
    together = results(train(setup, [1, 2, 3]))
    assert results(interrupted(lambda: Pack(setup), [3], after=1))[3] == together[3]
    scores, series, *_, sharpness = together[3]
    assert math.isfinite(scores["loss"] + sharpness)
    assert series["val_loss"][-1] < series["val_loss"][0]


def test_metrics_of_a_whole_split_and_early_stopping_on_one(setup_for, train):
    from sklearn.metrics import roc_auc_score

    setup = setup_for(Scored, epochs=30, patience=2, monitor="auc:max", lr=0.05)
    run = train(setup, [4])[4]
    assert not run.diverged and math.isnan(run.scores["undefined"])
    assert run.best_epoch == np.argmax(run.series["val_auc"]) + 1 == run.epochs - 2
    assert run.best_epoch != np.argmin(run.val_loss) + 1
    for _, (module, _) in zip(range(run.best_epoch), plain_loop(setup, 4), strict=False):
        predictions = module.predict(rows(TEST, setup.device)).numpy(force=True)
    assert run.scores["auc"] == pytest.approx(roc_auc_score(Y[TEST], predictions))


def test_the_engines_loss_stops_on_any_metric_and_gives_the_predictions_it_scored(setup_for):
    pack = Pack(setup_for(lambda: nn.Linear(4, 2), epochs=9, patience=2, monitor="accuracy:max"))
    waiting = [1, 2]
    for run in pack.train(lambda room: [waiting.pop() for _ in waiting[:room]]):
        assert run.best_epoch == np.argmax(run.series["val_accuracy"]) + 1
        kept = pack.test_predictions(run)
        assert kept["targets"].tolist() == Y[TEST].tolist()
        assert run.scores["accuracy"] == np.mean(kept["logits"].argmax(1) == Y[TEST])


def test_a_diverged_seed_is_not_evaluated(setup_for, train):
    class Fragile(Penalised):
        def loss(self, batch):
            assert self.training or self.net[0].weight.isfinite().all()
            return self.net(batch["x"]).exp().mean() * -1

    assert train(setup_for(Fragile, optimizer="sgd", lr=100.0), [1])[1].diverged


def test_a_loss_for_whole_batches_is_scored_on_those_and_predicts_every_sample(setup_for):
    class Contrastive(Scored):
        def loss(self, batch):
            z = self.net(batch["x"])
            return functional.cross_entropy(z @ z.T, torch.arange(16, device=z.device))

    with pytest.raises(InputError, match="Set `drop_last: true`"):
        Pack(setup_for(Contrastive))
    pack, waiting = Pack(setup := setup_for(Contrastive, drop_last=True)), [1]
    assert "leave out their short last batches" in pack.notes[0]
    run = next(pack.train(lambda room: [waiting.pop()] if waiting else []))
    module = pack._stepper.lanes.modules[0]
    losses = [module.loss(rows(slice(n, n + 16), setup.device)).item() for n in (110, 126)]
    assert run.scores["loss"] == pytest.approx(np.mean(losses))
    assert {*map(len, pack.test_predictions(run).values())} == {40}


def with_loss(function):
    return type("Net", (Penalised,), {"loss": function})


def with_closure():
    module = nn.Linear(4, 2)
    module.loss = lambda batch: module(batch["x"]).sum()
    return module


def holding(kind, **attributes):
    def factory():
        module = kind()
        for name, value in attributes.items():
            setattr(module, name, value)
        return module

    return factory


def crossed(self, batch):
    return self.net(batch["x"])[:, 0], batch["x"][:, :1]


def total(self, batch):
    return self.net(batch["x"]).square().mean()


@pytest.mark.parametrize(
    ("factory", "recipe", "message"),
    [
        (with_loss(lambda s, b: total(s, b).item()), {}, "returned a float"),
        (with_loss(lambda s, b: (total(s, b), 0)), {}, "returned a tuple"),
        (with_loss(lambda s, b: {"elbo": total(s, b)}), {}, r"returned \['elbo'\]"),
        (with_loss(lambda s, b: total(s, b).detach()), {}, "does not depend on its trainable"),
        (with_loss(lambda s, b: {"loss": total(s, b), "z": b["x"]}), {}, r"\[16, 4\] as `z`"),
        (with_loss(lambda s, b: b["image"]), {}, "for 'image', but .* are x, y"),
        (
            with_loss(lambda s, b: s.net(next(iter(b)))),
            {},
            r'as a tuple.*batch\["x"\], batch\["y"\]',
        ),
        (with_loss(lambda s, b: s.net(b)), {}, "as a tensor, but a batch is a dict"),
        (with_loss(lambda s, b: functional.mse_loss(*crossed(s, b))), {}, r"size .*\[16, 1\]"),
        (with_loss(lambda s, b: torch.sub(*crossed(s, b)).abs().mean()), {}, "every target"),
        (with_loss(lambda s, b: (b["y"] - s.net(b["x"])[:, :1]).mean()), {}, "every target"),
        (holding(Penalised, loss=nn.CrossEntropyLoss()), {}, "Rename the criterion"),
        (holding(Penalised, loss=functional.cross_entropy), {}, "Rename the criterion"),
        (with_closure, {}, "Define it in the class"),
        (Penalised, {"label_smoothing": 0.1}, "Give the factory a parameter of that name"),
        (Penalised, {"validation": "full-batches"}, "not for a module's own loss"),
        (Penalised, {"monitor": "f1:max"}, "names 'f1', but .* are loss, penalty, right"),
        (lambda: nn.Linear(4, 2), {}, "needs a method `loss.*: it has no targets"),
        (type("Net", (Scored,), {"predict": None}), {}, "no `predict"),
        (type("Net", (Scored,), {"predict": total}), {}, "a row for each sample"),
    ],
)
def test_mistakes_are_named(factory, recipe, message, setup_for):
    arrays = NAMED | {"needs_loss": np.array("it has no targets")}
    with pytest.raises(InputError, match=message):
        Pack(setup_for(factory, arrays, **recipe)).check_names([])


def test_pairs_of_samples_and_a_layer_as_wide_as_the_batch_are_no_broadcast_mistake(setup_for):
    def loss(self, batch):
        score, y = self.net(batch["x"])[:, 0], batch["y"]
        ranking = ((score[:, None] - score) * (y[:, None] - y)).mean()
        return ranking + (batch["x"][:, :1] - self.net[0].bias).square().mean()

    assert Pack(setup_for(with_loss(loss))).description["own_loss"]


@pytest.mark.parametrize(
    "attributes",
    [
        {"loss": nn.CrossEntropyLoss(torch.tensor([1.0, 5.0]))},
        {"criterion": nn.CrossEntropyLoss(label_smoothing=0.1)},
        {"objective": nn.MultiMarginLoss()},
        {"loss_fn": functional.multi_margin_loss},
    ],
)
def test_a_criterion_that_is_not_the_engines_is_refused(attributes, setup_for):
    factory = holding(lambda: nn.Linear(4, 2), **attributes)
    with pytest.raises(
        InputError, match=f"`self.{min(attributes)}`, which the engine would ignore"
    ):
        Pack(setup_for(factory))


def test_a_parameter_that_the_factory_declares_is_not_withheld_silently(setup_for):
    with pytest.raises(InputError, match="own `momentum` keeps its default"):
        Pack(setup_for(Penalised)).check_withheld(["momentum"])
    pack = Pack(setup_for(holding(lambda: nn.Linear(4, 2), loss=nn.CrossEntropyLoss())))
    pack.check_withheld(["momentum"])
    assert "own `momentum` keeps its default" in pack.notes[-1]


def test_a_run_whose_monitor_is_never_finite_has_no_score(setup_for):
    pack, waiting = Pack(setup_for(Scored, patience=1, monitor="undefined:max")), [1]
    [run] = pack.train(lambda room: [waiting.pop()] if waiting else [])
    assert (run.diverged, run.scores) == (True, {})
    assert "`undefined` was not finite after any epoch" in pack.notes[-1]


def test_a_lightning_module_may_not_rely_on_its_trainer(setup_for, train):
    lightning = pytest.importorskip("lightning")

    def module(weight, **methods):
        def start(self):
            lightning.LightningModule.__init__(self)
            self.net = nn.Linear(4, 2)
            self.register_buffer("steps", torch.zeros(()))

        def loss(self, batch):
            return {"loss": total(self, batch), "weight": weight(self)}

        return type(
            "Lit", (lightning.LightningModule,), {"__init__": start, "loss": loss} | methods
        )

    for name in ("current_epoch", "global_step", "trainer.max_epochs"):
        with pytest.raises(InputError, match=f"reads `{name.split('.')[-1]}` from Lightning"):
            Pack(setup_for(module(attrgetter(name))))
    with pytest.raises(InputError, match="`on_train_epoch_start = None`"):
        Pack(setup_for(module(lambda _: 1, on_train_epoch_start=lambda _: None)))

    def counted(self):
        if self.training:
            self.steps += 1
        return self.steps + self.global_rank

    run = train(setup_for(module(counted, on_train_epoch_start=None)), [1, 2])[2]
    assert run.series["val_weight"] == [5, 10]


def test_a_factory_may_bind_the_method_and_take_the_smoothing(setup_for, train):
    def factory(label_smoothing):
        def loss(self, batch):
            logits = self(batch["x"])
            return functional.cross_entropy(logits, batch["y"], label_smoothing=label_smoothing)

        module = nn.Linear(4, 2)
        module.loss = MethodType(loss, module)
        return module

    arrays = LABELLED | {"named/x": LABELLED["inputs"]}
    bound = bind_factory(factory, {"label_smoothing": 0.2}, {})
    own = train(setup_for(bound, arrays, label_smoothing=0.2), [1])[1]
    plain = bind_factory(lambda: nn.Linear(4, 2), {"label_smoothing": 0.2}, {})
    engines = train(setup_for(plain, arrays, label_smoothing=0.2), [1])[1]
    assert own.train_loss == pytest.approx(engines.train_loss, rel=1e-5)


def test_on_a_series_the_batch_has_the_windows(make_setup, train):
    from harness.modules import AlongTime

    class Own(AlongTime):
        def loss(self, batch):
            return functional.mse_loss(self(batch["x"]), batch["y"])

    own, engines = (train(make_setup(each, epochs=1), [1])[1] for each in (Own, AlongTime))
    assert own.scores["loss"] == pytest.approx(engines.scores["mse"], rel=1e-4)


@pytest.mark.filterwarnings("ignore:`self.log` has no effect")
def test_a_lightning_module_takes_the_three_lines_of_its_refusal(setup_for, train):
    lightning = pytest.importorskip("lightning")

    class Lit(lightning.LightningModule):
        def __init__(self, hidden=16):
            super().__init__()
            self.save_hyperparameters()
            self.net = nn.Sequential(nn.Linear(4, hidden), nn.ReLU(), nn.Linear(hidden, 2))

        def training_step(self, batch, batch_idx):
            x, y = batch
            self.log("train_loss", loss := functional.cross_entropy(self.net(x), y))
            return {"loss": loss}

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 1)

    with pytest.raises(InputError) as refusal:
        Pack(setup_for(Lit))
    names = {"Lit": Lit}
    exec("\n".join(line[4:] for line in io.StringIO(str(refusal.value)) if line[0] == " "), names)
    setup = setup_for(names["Swept"])
    pack = Pack(setup)
    assert pack.selection.name == "stacked"
    assert "`configure_optimizers` is not called" in pack.notes[0]
    check_against_plain_loop(setup, train(setup, [1, 2])[2])


def test_a_hugging_face_model_takes_three_lines(setup_for, train, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 16, "intermediate_size": 16, "max_position_embeddings": 4}
    config = {"vocab_size": 20, "num_hidden_layers": 1, "num_attention_heads": 1, **sizes}

    class Encoder(transformers.BertForSequenceClassification):
        def loss(self, batch):
            return self(**batch).loss

    tokens = np.abs(X).astype(np.int64)
    named = {"input_ids": tokens, "attention_mask": np.ones_like(tokens), "labels": Y}
    arrays = {f"named/{name}": each for name, each in named.items()} | {"borders": NAMED["borders"]}
    setup = setup_for(lambda: Encoder(transformers.BertConfig(**config)), arrays, epochs=4)
    runs = train(setup, [1, 2])
    assert runs[2].train_loss[-1] < runs[2].train_loss[0]
    assert results(train(setup, [2]))[2] == results(runs)[2]
