"""What tells one model from another, for a job's file and for a copy that is loaded again."""

import pickle
from dataclasses import dataclass, replace

import numpy as np
import pytest
from PIL import Image

import zoo
from tests import tiny
from zoo import loading
from zoo.quantization import calibration
from zoo.quantization.ranges import Range
from zoo.vision.outputs import Options

CFG = "[net]\nwidth=4\nheight=4\nchannels=3\n[convolutional]\nfilters=2\nsize=1\nactivation=linear\n"


@pytest.fixture
def cfg(tmp_path):
    (tmp_path / "net.cfg").write_text(CFG)
    (tmp_path / "net.weights").write_bytes(bytes(16) + np.arange(8, dtype="<f4").tobytes())
    return tmp_path / "net.cfg"


def digest(model, **options):
    return zoo.load(model, "reference", **options).origin.digest("/photos/", Options(top=1))[:12]


def ones():
    return {name: np.ones(x.shape, "<f4") for name, x in tiny.classifier_graph().parameters.items()}


def test_digests_are_those_in_users_job_files(cfg):
    """A change here would stop every job from resuming."""
    small = {"weights": "random", "size": 32, "width": 0.25}
    found = (
        digest(cfg),
        digest(tiny.classifier_graph(), weights=ones(), recipe=tiny.RECIPE),
        digest("mobilenet", **small),
    )
    assert found == ("cf878e4b5dac", "8cd00adfe4cc", "8de2d5763f70")


def test_what_a_release_makes_of_a_model_does_not_count(cfg, monkeypatch):
    @dataclass(frozen=True)
    class LaterRecipe(zoo.Recipe):
        later: int = 0

    before = digest(cfg), digest(cfg, recipe=tiny.RECIPE)
    simplify = loading.simplify
    monkeypatch.setattr(loading, "simplify", lambda g, *rest: simplify(type(g)(g.inputs, g.outputs[0] * 2), *rest))
    assert (digest(cfg), digest(cfg, recipe=LaterRecipe(**vars(tiny.RECIPE)))) == before


def test_a_calibration_counts_by_its_inputs_and_not_by_what_was_measured(cfg, tmp_path, monkeypatch):
    def calibrated(photos):
        return zoo.load(cfg, "reference", size=16, dtype="int8", calibration=photos)

    for seed in range(2):
        Image.fromarray(tiny.pixels(seed)).save(tmp_path / f"{seed}.png")
    model = calibrated([tmp_path / "0.png"])
    before = model.origin.digest()
    assert pickle.loads(pickle.dumps(model)).origin.digest() == before
    assert calibrated([tmp_path / "1.png"]).origin.digest() != before
    assert calibrated([tiny.pixels(0)]).origin.digest() != calibrated([tiny.pixels(1)]).origin.digest()

    measure = calibration.measure_ranges
    monkeypatch.setattr(calibration, "measure_ranges", lambda *given: measure(*given) | {"later": Range(0, 1)})
    with (tmp_path / "0.png").open("rb") as file:
        assert calibrated([file]).origin.digest() == calibrated([tmp_path / "0.png"]).origin.digest() == before


def test_each_choice_counts_but_not_its_spelling(cfg):
    model = zoo.load(cfg, "reference")
    assert digest(cfg) == digest(str(cfg), weights=cfg.with_suffix(".weights"), threads=1, size=None, dtype="f32")
    assert digest(cfg) == digest(cfg, recipe=model.recipe)
    assert model.reload().origin.digest() == model.origin.digest()
    choices = [{}, {"size": 8}, {"size": "any"}, {"dtype": "bf16"}, {"weights": "random"}, {"labels": ["a", "b"]}]
    choices.append({"recipe": replace(model.recipe, channels="bgr")})
    assert len({digest(cfg, **options) for options in choices}) == len(choices)


@pytest.mark.parametrize(("suffix", "old", "new"), [(".cfg", b"linear", b"leaky"), (".weights", b"\x80?", b"\x00?")])
def test_a_copy_is_never_loaded_from_changed_files(cfg, suffix, old, new):
    model = zoo.load(cfg, "reference", size="any")
    pickled, before = pickle.dumps(model), model.origin.digest()
    cfg.with_suffix(suffix).write_bytes(cfg.with_suffix(suffix).read_bytes().replace(old, new))
    assert model.origin.digest() == before != zoo.load(cfg, "reference", size="any").origin.digest()
    for load_again in (lambda: pickle.loads(pickled), lambda: model.reload(threads=1)):
        with pytest.raises(zoo.Error, match="changed since it was first loaded"):
            load_again()
    with pytest.raises(zoo.Error, match="has changed"):
        model(np.zeros((1, 6, 6, 3)))
    model.reload(weights="random")


def test_a_copy_is_never_loaded_from_a_changed_mapping():
    model = tiny.classifier(weights=(weights := ones()))
    weights["conv_biases"][0] = 2
    with pytest.raises(zoo.Error, match="changed since it was first loaded"):
        pickle.loads(pickle.dumps(model))
