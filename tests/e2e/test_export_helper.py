"""python/packrun_export.py. The tests of `exported` run the files that it writes."""

import copy
import random
import time

import numpy as np
import pytest
import pytorch_models as models
import torch
from packrun_export import export
from pytorch_models import FEATURES
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode


def test_the_model_and_the_generator_are_left_as_they_were(tmp_path):
    model = torch.nn.Sequential(models.normalised(dropout=0.5), torch.nn.Linear(3, FEATURES))
    model.append(models.Averaging())
    model[0][1].eval()
    example = torch.ones(4, FEATURES)
    modes = [module.training for module in model.modules()]
    state, generator = copy.deepcopy(model.state_dict()), torch.get_rng_state()

    export(model, example, tmp_path / "net.pt2")

    assert [module.training for module in model.modules()] == modes
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert all(parameter.grad is None for parameter in model.parameters())
    assert torch.equal(torch.get_rng_state(), generator)


def test_an_example_of_one_sample_still_gives_any_batch_size_in_both_modes(tmp_path):
    model = models.TestsItsMode()
    with torch.no_grad():
        entry = export(model, torch.ones(1, FEATURES), tmp_path / "net.pt2")

    assert sorted(path.name for path in tmp_path.iterdir()) == ["net.eval.pt2", "net.pt2"]
    x = torch.randn(7, FEATURES)
    for key, training in (("path", True), ("eval_path", False)):
        assert torch.equal(torch.export.load(entry[key]).module()(x), model.train(training)(x))


def test_a_backward_that_the_export_loses_is_refused(tmp_path):
    class Reversed(torch.autograd.Function):
        forward = staticmethod(lambda _, x: x * 1)
        backward = staticmethod(lambda _, gradient: -gradient)

    class Adversarial(models.Headed):
        def forward(self, x):
            return self.head(Reversed.apply(self.body(x)))

    with pytest.raises(ValueError, match=r"the gradient of body\.weight differs"):
        export(Adversarial(), torch.ones(2, FEATURES), tmp_path / "net.pt2")
    assert not list(tmp_path.iterdir())

    entry = export(Adversarial(), torch.ones(2, FEATURES), tmp_path / "net.pt2", training=False)
    assert entry == {"plugin": "exported", "path": str(tmp_path / "net.pt2")}


class Calling(models.Headed):
    """Scales its hidden layer by what `factor` gives for the model and the batch."""

    calls = 0

    def __init__(self, factor, **attributes):
        super().__init__()
        self.factor = factor
        vars(self).update(attributes)

    def forward(self, x):
        return self.head(self.body(x) * self.factor(self, x))


STEPS = 0


def rarely(draw):
    """The outcome is nearly always the same, so no comparison of outputs would see the draw."""
    return lambda model, _: 1 + (draw(model) < 1e-9)


def counting(model, _):
    model.step += model.training
    return 1 + (model.step > 1000)


def counting_in_its_class(model, _):
    type(model).calls += 1
    return 1


def counting_globally(*_):
    global STEPS
    STEPS += 1
    return 1


def counting_in_a_dict(model, _):
    model.counts["steps"] += 1
    return 1


def setting_itself_up(model, _):
    model.ready = True
    return 1


def keeping_the_first_batch(model, x):
    if model.first is None:
        model.first = x.mean()
    return model.first


def caching(model, x):
    if model.ramp is None:
        model.ramp = torch.arange(FEATURES)
    model.last_input = x
    return model.ramp


HOST_STATE = {
    "random": (Calling(rarely(lambda _: random.random())), "from Python"),
    "own-random": (Calling(rarely(lambda m: m.rng.random()), rng=random.Random(0)), "from Python"),
    "numpy": (Calling(rarely(lambda _: np.random.rand())), "from NumPy"),
    "own-numpy": (Calling(rarely(lambda m: m.rng.random()), rng=np.random.default_rng(0)), "NumPy"),
    "new-numpy": (Calling(rarely(lambda _: np.random.default_rng().random())), "the system"),
    "clock": (Calling(rarely(lambda _: time.time())), "reads the clock"),
    "counter": (Calling(counting, step=0), r"changes self\.step "),
    "class": (Calling(counting_in_its_class), r"changes Calling\.calls "),
    "global": (Calling(counting_globally), "changes STEPS "),
    "dict": (Calling(counting_in_a_dict, counts={"steps": 0}), r"self\.counts\['steps'\]"),
    "tensor": (Calling(lambda m, _: m.seen.add_(1) > 0, seen=torch.zeros(())), r"self\.seen "),
    "flag": (Calling(setting_itself_up, ready=False), r"changes self\.ready "),
    "first-batch": (Calling(keeping_the_first_batch, first=None), "on a second batch"),
    "lone-sample": (Calling(lambda _, x: 1 if x.shape[0] == 1 else 2), "on a batch of one"),
}


@pytest.mark.filterwarnings("ignore:The tensor attribute")
@pytest.mark.parametrize("kind", HOST_STATE)
def test_what_a_graph_would_fix_for_ever_is_refused(tmp_path, kind):
    model, cause = HOST_STATE[kind]
    with pytest.raises(ValueError, match=cause):
        export(model, torch.ones(2, FEATURES), tmp_path / "net.pt2")
    assert not list(tmp_path.iterdir())


@pytest.mark.filterwarnings("ignore:The tensor attribute", "ignore::FutureWarning")
def test_caches_and_recomputed_weights_are_no_state(tmp_path):
    model = Calling(caching, ramp=None)
    torch.nn.utils.weight_norm(model.body)
    entry = export(model, torch.ones(2, FEATURES), tmp_path / "net.pt2")

    assert model.ramp is None
    x = torch.randn(5, FEATURES)
    assert torch.equal(torch.export.load(entry["path"]).module()(x), model(x))


def test_a_part_in_evaluation_mode_stays_so_in_training(tmp_path):
    def updated(model):
        entry = export(model, torch.ones(2, FEATURES), tmp_path / "net.pt2")
        graph = torch.export.load(entry["path"]).module()
        graph(torch.randn(4, FEATURES))
        return [bool(graph.get_buffer(f"{part}.running_mean").any()) for part in "01"]

    model = torch.nn.Sequential(*(torch.nn.BatchNorm1d(FEATURES) for _ in range(2)))
    model[1].bias.data += 1
    model[0].eval()
    assert updated(model) == [False, True]
    model[0].bias.data += 1
    assert updated(model.eval()) == [True, True]
    model[1].train()
    with pytest.raises(ValueError, match="its part 1 is not"):
        updated(model)


def test_weights_that_change_with_the_mode_are_refused(tmp_path):
    class Merging(torch.nn.Linear):
        def train(self, mode=True):
            self.weight.data += self.training - mode
            return super().train(mode)

    with pytest.raises(ValueError, match=r"eval\(\) changes weight"):
        export(Merging(FEATURES, 2), torch.ones(2, FEATURES), tmp_path / "net.pt2")


def test_the_exporters_own_error_comes_through(tmp_path):
    model = Calling(lambda model, _: 2 if model.limit > 0 else 1)
    model.register_buffer("limit", torch.ones(()))
    with pytest.raises(GuardOnDataDependentSymNode):
        export(model, torch.ones(2, FEATURES), tmp_path / "net.pt2")
    # The failed export has not spoilt the next.
    export(models.Averaging(), torch.ones(2, FEATURES), tmp_path / "net.pt2")


def test_a_registry_that_loads_its_values_is_left_alone(tmp_path):
    class Registry(dict):
        """As those of Hugging Face's auto classes, which import a model for each value."""

        def items(self):
            raise ImportError("a value cannot be loaded")

    registry = Registry(scale=2)

    class Scaled(torch.nn.Linear):
        def forward(self, x):
            return super().forward(x) * registry["scale"]

    model, x = Scaled(4, 2), torch.randn(3, 4)
    entry = export(model, x, tmp_path / "net.pt2")
    torch.testing.assert_close(torch.export.load(entry["eval_path"]).module()(x), model(x))
