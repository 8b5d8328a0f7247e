"""The model "first" has 1001 outputs with a background, and ranks classes 0, 1, 2… in that order."""

import json
from pathlib import Path

import pytest

CLASSES = [0, 0, 4, 5, 999, 0]
CLEAN = "".join(f"{number:04}.jpg {truth}\n" for number, truth in enumerate(CLASSES))
LINE = "validate first photos/list.txt"


def write(text, encoding="utf-8"):
    Path("photos/list.txt").write_text(text, encoding, newline="")


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n").rstrip(),
        CLEAN.replace(" ", "\t"),
        CLEAN.replace(" ", "   ").replace("\n", " \n\n"),
    ],
)
def test_lists_as_people_save_them(cli, text):
    write(text)
    assert cli.json(LINE) == {"photos": 6, "top1_right": 3, "top5_right": 4, "top1": 0.5, "top5": 4 / 6}
    assert cli.json(f"{LINE} --range 2,3")["top5"] == 0.5


def test_a_name_may_hold_spaces_and_numbers(cli):
    Path("photos/0000.jpg").rename("photos/my cat 2.jpg")
    write("my cat 2.jpg 0")
    assert cli(LINE).stdout.split("\n")[0] == "top-1  100.00%  1 of 1"


@pytest.mark.parametrize(
    ("flags", "text", "photos"),
    [
        ("--validation-path=photos/ --validation-range=1,3", CLEAN, 3),
        ("--validation-path=photos --validation-range=5", CLEAN, 1),
        ("--validation-path=photos/000", "1.jpg 0\n2.jpg 0", 2),
    ],
)
def test_the_compute_librarys_flags(cli, flags, text, photos):
    Path("list.txt").write_text(text)
    assert cli.json(f"run first --validation-file=list.txt --image=unused.ppm {flags}")["photos"] == photos


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("0000.jpg 0\n\n0001.jpg 1000", ["Line 3", "1000", "0 to 999"]),
        ("0000.jpg 0\ngone.jpg 1\nlost.jpg 2", ["Line 2", "gone.jpg", "1 more"]),
        ("0000.jpg 0\nlist.txt 1", ["Line 2", "no image format"]),
        ("0000.jpg", ["Line 1", "class number"]),
        ("0000.jpg -1", ["Line 1", "class number"]),
        ("\n", ["no photos"]),
    ],
)
def test_no_line_is_skipped_in_silence(cli, text, words):
    write(text)
    message = cli.error(LINE)
    assert all(word in message for word in words), message


def test_a_missing_folder_is_not_taken_for_a_prefix(cli):
    write(CLEAN)
    assert "no folder 'nowhere'" in cli.error(f"{LINE} --photos nowhere")


def test_utf16_is_named(cli):
    write(CLEAN, "utf-16")
    assert "not UTF-8" in cli.error(LINE)


@pytest.mark.parametrize("selection", ["3,1", "0,6", "x", "1,2,3"])
def test_a_bad_range(cli, selection):
    write(CLEAN)
    assert "from 0 to 5" in cli.error(f"{LINE} --range {selection}")


def test_accuracy_near_chance_gets_a_hint(cli):
    write(CLEAN)
    assert not cli(LINE).stderr
    write(CLEAN.replace(" 0\n", " 1\n"))
    assert all(word in cli(LINE).stderr for word in ("Warning: ", "offset", "order", "preprocessing"))


def annotate(categories, boxes):
    """On the first photo, where "boxes" finds class 0 at 3.75 to 22.5 both ways."""
    Path("photos/coco.json").write_text(
        json.dumps(
            {
                "images": [{"id": 7, "file_name": "0000.jpg"}],
                "categories": [{"id": id, "name": name} for id, name in categories.items()],
                "annotations": [{"id": 0, "image_id": 7, "category_id": id, "bbox": box} for id, box in boxes],
            }
        )
    )


@pytest.mark.parametrize(
    ("categories", "truth", "width", "expected"),
    [
        ({18: "b", 3: "a"}, 3, 18.75, [1, 1, 1]),  # by the order of ids
        ({18: "b", 3: "a"}, 18, 3, [0, 0, 0]),
        ({1: "traffic light", 2: "cat", 3: "dog"}, 3, 18.75, [1, 1, 1]),  # by name
        ({3: "a", 18: "b"}, 3, 18.75 * 0.62, [0.3, 1, 0]),  # that IoU passes 3 of the 10 limits
    ],
)
def test_mean_average_precision(cli, categories, truth, width, expected):
    annotate(categories, [(truth, [3.75, 3.75, width, 18.75])])
    found = cli.json("validate boxes photos/coco.json")
    assert [found["map"], found["map50"], found["map75"]] == pytest.approx(expected)


def test_no_detections_score_zero(cli):
    annotate({1: "a", 2: "b"}, [(1, [0, 0, 5, 5])])
    assert cli.json("validate boxes photos/coco.json --threshold 0.99")["map"] == 0


def test_truth_of_the_wrong_kind(cli):
    write(CLEAN)
    annotate({1: "a"}, [(1, [0, 0, 5, 5])])
    assert "instances .json" in cli.error("validate boxes photos/list.txt")
    assert "list of photos" in cli.error("validate first photos/coco.json")
    assert "2 classes and the annotations have 1" in cli.error("validate boxes photos/coco.json")
    Path("other.json").write_text('{"images": []}')
    assert "lacks 'categories'" in cli.error("validate boxes other.json")


def edited(change):
    """A file on which "boxes" scores 1, after `change`."""
    annotate({1: "dog", 2: "traffic light"}, [(1, [3.75, 3.75, 18.75, 18.75])])
    contents = json.loads(Path("photos/coco.json").read_text())
    change(contents["images"][0], contents["annotations"][0], contents["categories"])
    Path("photos/coco.json").write_text(json.dumps(contents))
    return "validate boxes photos/coco.json"


@pytest.mark.parametrize(
    "change",
    [
        lambda image, box, categories: (image.update(id="7"), box.update(category_id="1")),
        lambda image, box, categories: (image.update(id="first"), box.update(image_id="first")),
        lambda image, box, categories: (categories[0].update(id="10"), box.update(category_id=10.0)),
        lambda image, box, categories: box.update(area=None, iscrowd=None),
        lambda image, box, categories: box.update(area="351.6", iscrowd="0", bbox=list(map(str, box["bbox"]))),
        lambda image, box, categories: (image.update(width="60", height=60), box.update(bbox=[7.5, 7.5, 37.5, 37.5])),
        lambda image, box, categories: (categories[1].update(id=0, name="Traffic_Light"), image.update(width=None)),
        lambda image, box, categories: categories.pop(),
    ],
)
def test_coco_files_as_tools_write_them(cli, change):
    assert cli.json(edited(change))["map"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda image, box, categories: image.update(width=60, height=40), "another shape"),
        (lambda image, box, categories: box.update(image_id=8), "image_id of annotation 0"),
        (lambda image, box, categories: box.update(category_id=0), "category_id of annotation 0"),
        (lambda image, box, categories: box.update(bbox=["3,75", 1, 2, 3]), '"3,75"'),
        (lambda image, box, categories: box.update(bbox="1234"), "bbox"),
        (lambda image, box, categories: categories[1].update(id=1), "two categories"),
        (lambda image, box, categories: categories[1].update(id=0, name="signal"), "'traffic light'"),
    ],
)
def test_a_coco_file_that_would_be_misread_is_refused(cli, change, words):
    assert words in cli.error(edited(change))


def test_darknets_names_meet_cocos_in_any_order(cli):
    Path("coco.names").write_text("tvmonitor\npottedplant\n")
    annotate({1: "potted plant", 2: "tv"}, [(2, [3.75, 3.75, 18.75, 18.75])])
    assert cli.json("validate boxes photos/coco.json --labels coco.names")["map"] == pytest.approx(1)


def test_classes_in_the_wrong_order_are_not_scored_as_misses(cli):
    contents = {
        "images": [{"id": id, "file_name": "0000.jpg"} for id in range(20)],
        "categories": [{"id": 1, "name": "a"}, {"id": 2, "name": "b"}],
        "annotations": [{"image_id": id, "category_id": 2, "bbox": [3.75, 3.75, 18.75, 18.75]} for id in range(20)],
    }
    Path("photos/coco.json").write_text(json.dumps(contents))
    assert "--labels" in cli.error("validate boxes photos/coco.json --threshold 0.7")
