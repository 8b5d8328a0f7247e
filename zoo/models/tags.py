"""Each built-in tag: its graph, its published weights and how they were trained to see a photo."""

from dataclasses import replace
from pathlib import Path

from zoo.catalogue.network import ModelSpec, Published
from zoo.catalogue.pytorch import pytorch_reader
from zoo.models import compute_library, unit_names, yolo, yolo_detector
from zoo.models.boxes import DARKNET, GREEDY_NMS_BETA
from zoo.models.timm.config import imagenet_labels
from zoo.models.timm.pinned import pinned_models, published
from zoo.vision.labels import read_labels
from zoo.vision.recipe import Recipe
from zoo.weights.checkpoints import read_darknet

_LABELS = Path(__file__).with_name("labels")
_RANGES = Path(__file__).with_name("ranges")
_HALVES = (0.5, 0.5, 0.5)
_IMAGENET = Recipe(
    "logits",
    "crop",
    "bicubic",
    (0.485, 0.456, 0.406),
    (0.229, 0.224, 0.225),
    labels=imagenet_labels(),
)
_COCO = replace(DARKNET, labels=read_labels(_LABELS / "coco.txt"))
_YOLO_LICENCE = "YOLO License v2 (public domain)"


MODELS = (
    ModelSpec(
        "resnext50.a1h_in1k",
        unit_names.resnext50,
        replace(_IMAGENET, crop=0.95),
        published(
            "resnext50_32x4d.a1h_in1k",
            "cc736cb0940158d05966023116d90fca4c38dae3",
            100_417_784,
            "b952952a7b3e856b16ebf82fb44d2aa8c502e73ec678976c9e3b970fcd530bd5",
            digest="8dcae75cbd05877bfffdab07f479f208d9f0e33aabc752fe52933359df5c1752",
        ),
        pytorch_reader(unit_names.RESNET50),
        aliases=("resnext50_32x4d", "resnext50_32x4d.a1h_in1k"),
        summary="ResNeXt50 32x4d, ImageNet",
        ranges=_RANGES / "resnext50.a1h_in1k.json",
    ),
    ModelSpec(
        "resnext50.acl",
        compute_library.resnext50,
        Recipe("features", "stretch", "bilinear", (0, 0, 0), (1 / 255, 1 / 255, 1 / 255), channels="bgr"),
        data_folder=lambda **_: "resnext50_model",
        summary="The Compute Library's ResNeXt50, for a cnn_data folder",
    ),
    ModelSpec(
        "resnet50.a1_in1k",
        unit_names.resnet50,
        replace(_IMAGENET, crop=0.95),
        published(
            "resnet50.a1_in1k",
            "767268603ca0cb0bfe326fa87277f19c419566ef",
            102_469_840,
            "773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb",
            digest="3375cdd247a0c6345afbe0bc6d671c3a4739b1f4f0af07176cf574ad58882165",
        ),
        pytorch_reader(unit_names.RESNET50),
        summary="ResNet50, ImageNet",
        ranges=_RANGES / "resnet50.a1_in1k.json",
    ),
    ModelSpec(
        "mobilenet_v1.ra4_in1k",
        unit_names.mobilenet_v1,
        replace(_IMAGENET, crop=0.875, mean=_HALVES, std=_HALVES),
        published(
            "mobilenetv1_100.ra4_e3600_r224_in1k",
            "6e88b523abded44469eafcd52f7832d5e0300b1b",
            17_030_248,
            "15c2f1411deb8e0533acbb41fe9523062f80d444d0393e7ad2b429f41378efc3",
        ),
        pytorch_reader(unit_names.MOBILENET_V1),
        aliases=("mobilenet", "mobilenetv1_100", "mobilenetv1_100.ra4_e3600_r224_in1k"),
        summary="MobileNet v1, ImageNet",
    ),
    ModelSpec(
        "mobilenet_v1.acl",
        compute_library.mobilenet_v1,
        Recipe("probabilities", "stretch", "bilinear", _HALVES, _HALVES, label_offset=1),
        data_folder=compute_library.mobilenet_v1_folder,
        aliases=("mobilenet.acl",),
        summary="The Compute Library's MobileNet v1, for a cnn_data folder",
    ),
    ModelSpec(
        "mobilenet_v2.ra_in1k",
        unit_names.mobilenet_v2,
        replace(_IMAGENET, crop=0.875),
        published(
            "mobilenetv2_100.ra_in1k",
            "5afa12513b048c79b9147a5d210e9bdc50035481",
            14_184_144,
            "55ea4fb3a96010b933710ebf44fc965b070d5cd054d3f35e44f2d1320b4a714e",
            digest="0c9bce2373a195722d6ea3293fc29c41414ff6a01ffd9750bbef15e7cdde65cf",
        ),
        pytorch_reader(unit_names.MOBILENET_V2),
        aliases=("mobilenetv2_100", "mobilenetv2_100.ra_in1k"),
        summary="MobileNet v2, ImageNet",
        ranges=_RANGES / "mobilenet_v2.ra_in1k.json",
    ),
    *pinned_models(),
    ModelSpec("mobilenet_bench", compute_library.mobilenet_bench, summary="The Compute Library's benchmark network"),
    ModelSpec(
        "yolov3.coco",
        yolo.yolov3,
        replace(_COCO, fit="letterbox", threshold=0.5),
        Published(
            "https://data.pjreddie.com/files/yolov3.weights",
            248_007_048,
            "523e4e69e1d015393a1b0a441cef1d9c7659e3eb2d7e15f793f060a21b32f297",
            _YOLO_LICENCE,
            other_urls=("https://pjreddie.com/media/files/yolov3.weights",),
        ),
        read_darknet,
        summary="YOLOv3 detector, COCO",
    ),
    ModelSpec(
        "yolov3_tiny.coco",
        yolo.yolov3_tiny,
        replace(_COCO, fit="letterbox", threshold=0.5),
        Published(
            "https://data.pjreddie.com/files/yolov3-tiny.weights",
            35_434_956,
            "dccea06f59b781ec1234ddf8d1e94b9519a97f4245748a7d4db75d5b7080a42c",
            _YOLO_LICENCE,
            erratum=yolo.with_published_tiny_anchors,
            other_urls=("https://pjreddie.com/media/files/yolov3-tiny.weights",),
        ),
        read_darknet,
        summary="YOLOv3-tiny detector, COCO",
    ),
    ModelSpec(
        "yolo_fastest.xl_coco",
        yolo.yolo_fastest,
        replace(_COCO, nms_beta=GREEDY_NMS_BETA),
        Published(
            "https://raw.githubusercontent.com/dog-qiuqiu/Yolo-Fastest/96a2900d163196c396e73f3fdab04ca4dd9a2f70"
            "/ModelZoo/yolo-fastest-1.1_coco/yolo-fastest-1.1-xl.weights",
            3_693_964,
            "fac5fb41786c1f38f04972a658443b189f48720d7d117f9a044100e98a35b0c5",
            _YOLO_LICENCE,
            digest="64afad3ab174f3c2758d5c52fb0ec00b1fc91a1fd4f95f458cfdd70f8f09c279",
        ),
        read_darknet,
        summary="Yolo-Fastest 1.1 XL, a detector for small boards, COCO",
        ranges=_RANGES / "yolo_fastest.xl_coco.json",
    ),
    ModelSpec(
        "yolov3_detector",
        yolo_detector.yolov3_detector,
        data_folder=lambda: "yolov3_output_detector",
        summary="The Compute Library's decoder of YOLOv3's three raw heads",
    ),
)
