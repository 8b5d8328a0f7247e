import onnx
import pytest

import zoo
from zoo.catalogue import plugins
from zoo.cli.advice import respelt
from zoo.cli.running import run
from zoo.compiler.program import Program

PHOTO = "photos/0000.jpg"


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Check the model's weights=, or use dtype='f32'.", "Check the model's --weights, or use --type f32."),
        ("With strict=True, or fast_math=False, try classes=3.", "With --strict, or --no-fast-math, try --classes 3."),
        ("Choose shapes={'x': (1, 3, 8, 8)} or size=(4, 6).", "Choose --shape x=1,3,8,8 or --size 6x4."),
        ('Leave out size="any", or give outputs=.', "Leave out --size any, or give --cut-at."),
        ("As in zoo.load(..., dtype='int8', calibration=photos).", "As in --type int8 --calibration photos."),
        ("There is no file 'size=3.jpg'. Give axis=1.", None),
        ("Line 9 of 'a.cfg': an earlier [yolo] has classes=80.", None),
        ("Use --size=3.", None),
    ],
)
def test_advice_is_in_flags_and_the_users_text_is_left_alone(message, expected):
    assert respelt(message, {option.name: option for option in run.params if option.name != "inputs"}) == (
        expected or message
    )


@pytest.fixture
def files(cli):
    for name, shape in ("fixed.onnx", [1, 3, 8, 8]), ("open.onnx", [1, 3, "h", "w"]):
        x, y = (onnx.helper.make_tensor_value_info(port, onnx.TensorProto.FLOAT, shape) for port in "xy")
        graph = onnx.helper.make_graph([onnx.helper.make_node("Relu", ["x"], ["y"])], "relu", [x], [y])
        onnx.save(onnx.helper.make_model(graph), name)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (f"run fixed.onnx {PHOTO}", "--recipe"),
        ("run fixed.onnx photos --output rows.jsonl", "--recipe"),
        (f"run fixed.onnx {PHOTO} --save y.npy", "--recipe"),
        ("bench fixed.onnx --photos photos", "--recipe"),
        (f"run fixed.onnx {PHOTO} --recipe yolo8", "yolov8"),
        (f"run fixed.onnx {PHOTO} --recipe deeplab --size 16", "Leave out --size"),
        (f"run fixed.onnx {PHOTO} --recipe deeplab --size any", "Leave out --size any"),
        (f"run fixed.onnx {PHOTO} --recipe deeplab --shape x=1,3,16,16", "The file fixes it"),
        (f"run tiny {PHOTO} --shape x=1,3,16,16", "Leave out --shape"),
        ("info open.onnx --size 16", "--shape"),
        ("export open.onnx out.onnx", "Choose them with --shape or --size."),
    ],
)
def test_a_mistake_is_told_in_flags_before_the_compile(cli, files, monkeypatch, line, words):
    monkeypatch.setattr(Program, "__init__", lambda *_, **__: pytest.fail("it compiled"))
    message = cli.error(line)
    assert words in message
    assert "=" not in message.replace("x=", "")


def test_an_open_size_takes_a_flag(cli, files):
    for flag, shape in ("--size 12x8", [1, 3, 8, 12]), ("--shape x=1,3,4,6", [1, 3, 4, 6]):
        assert cli.json(f"run open.onnx {PHOTO} --recipe deeplab {flag} --save y.npy")["outputs"][0]["shape"] == shape


def test_a_failed_fetch_names_the_flag_that_takes_the_file(cli, monkeypatch):
    def fail(spec):
        raise zoo.Error("Give its path as weights=.")

    monkeypatch.setattr("zoo.catalogue.store.fetch", fail)
    assert "as --weights." in cli.error("fetch yolov3")


def test_a_tflite_file_names_its_plugin(cli, monkeypatch, tmp_path):
    monkeypatch.delitem(plugins.registry().importers.offers, ".tflite", raising=False)
    (tmp_path / "a.tflite").touch()
    assert "zoo-tflite" in cli.error(f"run a.tflite {PHOTO}")


def test_class_names_go_to_only(cli):
    assert "--only" in cli.error(f"run boxes {PHOTO} --classes dog", 2)
    assert [x["id"] for x in cli.json(f"run tiny {PHOTO} --only 7 --top 3")["result"]] == [7]


def test_help_starts_with_examples_and_ends_with_the_compute_library(cli):
    text = cli("run --help").stdout
    assert text.count("  zoo run ") == 3
    marks = [
        "zoo run resnet50",
        "Results:",
        "--save P",
        "The model:",
        "--recipe",
        "--threads",
        "Compute Library",
        "--image",
    ]
    assert sorted(marks, key=text.index) == marks
    assert all(option.opts[0] in text for option in run.params if option.opts[0].startswith("-") and not option.hidden)
