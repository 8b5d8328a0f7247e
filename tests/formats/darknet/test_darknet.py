import struct
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import zoo
from tests.mutation import mutations
from zoo import limits
from zoo.resolving import resolve

CFG = """\
[net]
width=8
height=4
channels=3
batch=64

[convolutional]
batch_normalize=1
filters=4
size=3
pad=1
activation=leaky

[maxpool]
size=2
stride=2

[upsample]

[shortcut]
from=0

[route]
layers=-1, -2

[convolutional]
filters=16
activation=linear

[yolo]
mask=0,1
anchors=2,3, 4,5
classes=3
num=2
jitter=.3
"""
VALUES = np.random.default_rng(0).uniform(0.1, 0.3, 4 * (4 + 27) + 16 * (1 + 8)).astype("<f4").tobytes()
WEIGHTS = struct.pack("<3iq", 0, 2, 0, 32_013_312) + VALUES
X = np.random.default_rng(1).standard_normal((1, 4, 8, 3), np.float32)


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    folder = tmp_path_factory.mktemp("darknet")

    def from_contents(cfg=CFG, weights=WEIGHTS, **options):
        (folder / "net.cfg").write_bytes(cfg.encode() if isinstance(cfg, str) else cfg)
        (folder / "net.weights").write_bytes(weights)
        return zoo.load(folder / "net.cfg", "reference", **options)

    return from_contents


def test_both_header_sizes_give_the_same_tensors(load):
    assert np.array_equal(load(weights=struct.pack("<4i", 0, 1, 0, 7) + VALUES)(X), load()(X))


@pytest.mark.parametrize("weights", [WEIGHTS[:-4], WEIGHTS + bytes(4)], ids=["short", "long"])
def test_a_file_of_the_wrong_size_gives_both_sizes(load, weights):
    with pytest.raises(zoo.Error, match=f"has {len(weights):,} bytes, where this network needs {len(WEIGHTS):,}"):
        load(weights=weights)


def test_a_web_page_is_no_weights_file(load):
    with pytest.raises(zoo.Error, match="web page"):
        load(weights=b"<!DOCTYPE html>")


def test_weights_for_other_classes_hint_at_their_count(load, data):
    with pytest.raises(zoo.Error, match="would suit 3 classes"):
        load(CFG.replace("classes=3", "classes=1").replace("filters=16", "filters=12"))
    with pytest.raises(zoo.Error, match="would suit 80 classes"):
        zoo.load("yolo_fastest", "reference", classes=3, weights=data / "darknet" / "yolo-fastest-1.1-xl.weights")


def test_a_layer_that_nothing_reads_still_takes_its_share_of_the_file(load):
    cfg = CFG.replace("[convolutional]\nfilters=16", "[convolutional]\n[route]\nlayers=-2\n[convolutional]\nfilters=16")
    cut = 20 + 4 * 4 * (4 + 27)
    assert np.array_equal(load(cfg, WEIGHTS[:cut] + bytes(4 * 9) + WEIGHTS[cut:])(X), load()(X))


@pytest.mark.parametrize("overshoot", [1, 1.2])
def test_decoding_follows_darknets_formula(load, overshoot):
    raw = load(CFG[: CFG.index("[yolo]")])(X).reshape(4, 8, 2, 8)
    rows = load(f"{CFG}scale_x_y={overshoot}")(X).reshape(4, 8, 2, 8)
    for row, column, anchor in np.ndindex(4, 8, 2):
        fields = raw[row, column, anchor]
        squashed = 1 / (1 + np.exp(-fields))
        centre = (column, row) + overshoot * squashed[:2] - (overshoot - 1) / 2
        half = np.exp(fields[2:4]) * [(2, 3), (4, 5)][anchor] / 2
        np.testing.assert_allclose(
            rows[row, column, anchor], [*centre - half, *centre + half, *squashed[4:]], atol=1e-5
        )


def test_new_coords_follow_darknets_formula(load):
    cfg = CFG.replace("activation=linear", "activation=logistic")
    fields = load(cfg[: cfg.index("[yolo]")])(X).reshape(4, 8, 2, 8)
    rows = load(f"{cfg}scale_x_y=2\nnew_coords=1")(X).reshape(4, 8, 2, 8)
    centre = np.indices((4, 8, 2))[[1, 0]].transpose(1, 2, 3, 0) + 2 * fields[..., :2] - 0.5
    half = 4 * fields[..., 2:4] ** 2 * [(2, 3), (4, 5)] / 2
    np.testing.assert_allclose(rows, np.concatenate([centre - half, centre + half, fields[..., 4:]], -1), atol=1e-5)


def layer_outputs(tmp_path, sections, side):
    """What each layer gives for one input. Random weights depend on their layer's name alone."""
    x = np.random.default_rng(0).standard_normal((1, side, side, 3), np.float32)
    for count in range(1, len(sections) + 1):
        text = " ".join([f"[net] width={side} height={side} channels=3", *sections[:count]])
        (tmp_path / "net.cfg").write_text(text.replace(" ", "\n"))
        yield zoo.load(tmp_path / "net.cfg", "reference", weights="random")(x)[0]


@pytest.mark.parametrize("filters", [2, 4, 7])
@pytest.mark.parametrize(
    ("side", "resizing"),
    [(4, "[dropout]"), (8, "[maxpool] stride=2"), (7, "[maxpool] stride=2"), (3, "[upsample] stride=3")],
)
def test_a_shortcut_between_unequal_shapes(tmp_path, side, resizing, filters):
    sections = ["[convolutional] filters=4", resizing, f"[convolutional] filters={filters}", "[shortcut] from=0"]
    added, _, expected, found = layer_outputs(tmp_path, sections, side)
    stride, gap = max(len(added) // len(expected), 1), max(len(expected) // len(added), 1)
    for row, column, channel in np.ndindex(*np.minimum(added.shape, expected.shape)):
        expected[row * gap, column * gap, channel] += added[row * stride, column * stride, channel]
    np.testing.assert_allclose(found, expected, atol=1e-6, strict=True)


@pytest.mark.parametrize(
    ("sections", "combine"),
    [
        (["[avgpool]", "[scale_channels] from=-2"], np.multiply),
        (["[convolutional] filters=1", "[scale_channels] from=0 scale_wh=1"], np.multiply),
        (["[convolutional] filters=4", "[sam] from=-2"], np.multiply),
        (["[convolutional] filters=4", "[shortcut] from=0,-2"], lambda x, y: 2 * x + y),
    ],
)
def test_layers_that_join_two_others(tmp_path, sections, combine):
    x, y, found = layer_outputs(tmp_path, ["[convolutional] filters=4", *sections], 5)
    np.testing.assert_allclose(found, combine(x, y), atol=1e-6, strict=True)


@pytest.mark.parametrize(
    ("keys", "beta"),
    [
        ("beta_nms=0.9", None),
        ("nms_kind=greedynms\nbeta_nms=0.9", 0.6),
        ("nms_kind=diounms\nbeta_nms=0.9", 0.9),
        ("nms_kind=diounms", 0.6),
    ],
)
def test_the_cfg_chooses_the_overlap_rule(load, keys, beta):
    assert load(CFG + keys).recipe.nms_beta == beta


def test_a_classifier_sees_the_centre_of_the_photo(load):
    model = load(CFG[: CFG.index("[yolo]")] + "[avgpool]\n[softmax]")
    photo = np.zeros((40, 240, 3), np.uint8)
    photo[:, 75:165] = 255
    np.testing.assert_allclose(model.preprocess(photo), 1, atol=1e-6)


@pytest.mark.parametrize("line", ["xnor=1", "dilation=2", "share_index=0", "dontloadscales=1", "coordconv=1", "mine=1"])
def test_nobody_is_told_to_delete_a_key(load, line):
    with pytest.raises(zoo.Error, match=r"^Line 11") as caught:
        load(CFG.replace("pad=1", line))
    assert "delete" not in str(caught.value).partition("net.cfg")[2].lower()


@pytest.mark.parametrize(
    "respell",
    [
        lambda cfg: "\ufeff" + cfg.replace("\n", "\r\n").rstrip(),
        lambda cfg: cfg.replace("=", "\t= ").replace("\n", "  \n  "),
        lambda cfg: "# mine\n; too\n" + cfg.replace("\n", " # why\n"),
        lambda cfg: cfg.replace("batch=64", "batch=64\nbatch=1").replace("4,5", "4.0,5.0,") + "new_coords=0",
    ],
)
def test_a_cfg_as_people_save_it(load, respell):
    assert np.array_equal(load(respell(CFG))(X), load()(X))


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ("pad=1", "antialiasing=1", 11, "antialiasing='1' in .convolutional. is not supported"),
        ("jitter=.3", "new_coords=1", 35, "new_coords=1 needs activation=logistic"),
        ("jitter=.3", "nms_kind=soft", 35, "nms_kind is one of"),
        ("jitter=.3", "scale_x_y=1,05", 35, "one number"),
        ("pad=1", "padd=1", 11, "no known key padd"),
        ("[upsample]", "[scale_channels]\nfrom=0", 18, r"must have the shape \(1, 1, 4\)"),
        ("pad=1", "size=5", 11, "another value on line 10"),
        ("size=3", "size=three", 10, "whole numbers"),
        ("size=3", "size=0", 10, "1 or more"),
        ("size=3", "size 3", 10, "neither a"),
        ("=leaky", "=plse", 12, "'plse' is not supported"),
        ("[upsample]", "[reorg]", 18, "is not supported"),
        ("from=0", "from=7", 21, "no earlier layer 7"),
        ("stride=2", "stride_x=2", 21, "by one factor"),
        ("from=0", "", 20, "needs from="),
        ("-1, -2", "-1, 1", 23, "may differ only"),
        ("classes=3", "classes=80", 33, "need filters=170"),
        ("mask=0,1", "mask=0,2", 31, "anchors 0 to 1"),
        ("num=2", "num=3", 32, "needs 6"),
        ("filters=4", "filters=2000000000", 7, "the limit is"),
        ("jitter=.3", "[upsample]", 35, "cannot be read"),
    ],
)
def test_a_fault_is_reported_with_its_line(load, old, new, line, cause):
    with pytest.raises(zoo.Error, match=f"^Line {line} of .*net.cfg.*{cause}"):
        load(CFG.replace(old, new))


@pytest.mark.parametrize(
    ("cfg", "cause"),
    [("", "no Darknet cfg"), (CFG.encode("utf-16"), "not UTF-8"), (CFG + "#" * limits.CFG_BYTES, "the limit is")],
    ids=["empty", "utf-16", "huge"],
)
def test_what_is_no_cfg_is_refused(load, cfg, cause):
    with pytest.raises(zoo.Error, match=cause):
        load(cfg)


def test_the_cfg_gives_the_recipe_and_size_overrides_it(load):
    assert load().recipe.fit == "stretch"
    assert load(CFG.replace("batch=64", "letter_box=1")).recipe.fit == "letterbox"
    assert load(CFG[: CFG.index("[yolo]")] + "[avgpool]\n[softmax]\n[cost]\ntype=sse").recipe.output == "probabilities"
    assert load(size=(2, 6))(X[:, :2, :6]).shape == (1, 24, 8)


@settings(max_examples=300)
@given(mutations(CFG.encode()))
def test_a_mutated_cfg_gives_a_model_or_an_error(load, cfg):
    with suppress(zoo.Error):
        assert load(cfg).graph.outputs


@settings(max_examples=300)
@given(st.data())
def test_a_cfg_with_other_numbers_gives_a_graph_or_an_error(tmp_path_factory, drawn):
    lines = CFG.splitlines()
    for index in drawn.draw(st.lists(st.sampled_from([i for i, line in enumerate(lines) if "=" in line]), max_size=3)):
        value = drawn.draw(st.integers(-9, 9) | st.sampled_from([2**31 - 1, 10**400, "nan", "1e9", ""]))
        lines[index] = f"{lines[index].partition('=')[0]}={value}"
    (path := tmp_path_factory.getbasetemp() / "numbers.cfg").write_text("\n".join(lines))
    with suppress(zoo.Error):
        assert resolve(path)[0].graph.outputs


@settings(max_examples=100)
@given(mutations(WEIGHTS))
def test_mutated_weights_give_a_result_or_an_error(load, weights):
    with suppress(zoo.Error):
        assert load(weights=weights)(X).shape == (1, 64, 8)
