"""The Vision Transformer (Dosovitskiy et al., 2020), as ViT, DeiT, DeiT III, DINOv2 and CLIP's image tower use it."""

import re
from dataclasses import dataclass, replace
from typing import Literal

from zoo.graph import (
    Graph,
    Tensor,
    add,
    apply,
    attention,
    concat,
    conv,
    crop,
    dense,
    gelu,
    layer_norm,
    linear,
    ops,
    parameter,
    reshape,
    split,
    swish,
)
from zoo.models.blocks import Size, classifier, image
from zoo.models.positions import position_embedding


@dataclass(frozen=True)
class ViT:
    width: int
    depth: int
    heads: int
    hidden: int  # the MLPs' channels
    patch: int = 16
    trained_size: tuple[int, int] = (224, 224)  # what the position embedding is for
    class_token: bool = True
    distilled: bool = False  # DeiT's second token, with a classifier of its own
    registers: int = 0
    tokens_have_positions: bool = True  # or the patches alone
    pre_norm: bool = False  # CLIP's, in front of the first block
    qkv_bias: bool = True
    layer_scale: bool = False
    activation: Literal["gelu", "quick_gelu", "swiglu"] = "gelu"
    pool: Literal["token", "avg"] = "token"
    norm_after_pool: bool | None = None  # by default, only after an average
    epsilon: float = 1e-6

    def graph(self, size: Size = 224, classes: int = 1000) -> Graph:
        pixels = image(size)
        x = self._embed(pixels)
        if self.pre_norm:
            x = self._norm(x, "norm_pre")
        for index in range(self.depth):
            name = f"blocks.{index}"
            x = self._residual(x, self._attention(self._norm(x, f"{name}.norm1"), f"{name}.attn"), name, 1)
            x = self._residual(x, self._mlp(self._norm(x, f"{name}.norm2"), f"{name}.mlp"), name, 2)
        return Graph(pixels, self._head(x, classes))

    @property
    def _tokens(self) -> dict[str, int]:
        """How many of each kind stand in front of the patches."""
        counts = {"cls_token": int(self.class_token), "dist_token": int(self.distilled), "reg_token": self.registers}
        return {name: count for name, count in counts.items() if count}

    def _embed(self, pixels: Tensor) -> Tensor:
        grid = conv(pixels, "patch_embed.proj", self.width, self.patch, stride=self.patch, bias=not self.pre_norm)
        patches = reshape(grid, (-1, self.width), "patch_embed")
        tokens = [parameter(name, (1, count, self.width), "shift") for name, count in self._tokens.items()]
        trained = self.trained_size[0] // self.patch, self.trained_size[1] // self.patch
        if self.tokens_have_positions:
            positions = position_embedding("pos_embed", grid, trained, sum(self._tokens.values()))
            return add(concat([*tokens, patches], "tokens", axis=1), positions, "positioned")
        positions = position_embedding("pos_embed", grid, trained, 0)
        return concat([*tokens, add(patches, positions, "positioned")], "tokens", axis=1)

    def _attention(self, x: Tensor, name: str) -> Tensor:
        queries, keys, values = split(dense(x, f"{name}.qkv", 3 * self.width, bias=self.qkv_bias), 3, f"{name}.split")
        return dense(attention(queries, keys, values, name, heads=self.heads), f"{name}.proj", self.width)

    def _mlp(self, x: Tensor, name: str) -> Tensor:
        x = dense(x, f"{name}.fc1", self.hidden)
        if self.activation == "swiglu":
            gates, values = split(x, 2, f"{name}.split")
            x = swish(gates) * values
        else:
            x = swish(x, 1.702) if self.activation == "quick_gelu" else gelu(x)
        return dense(x, f"{name}.fc2", self.width)

    def _residual(self, x: Tensor, y: Tensor, block: str, number: int) -> Tensor:
        if self.layer_scale:
            y = y * parameter(f"{block}.ls{number}.gamma", (self.width,), "scale")
        return add(x, y, f"{block}.add{number}")

    def _head(self, x: Tensor, classes: int) -> Tensor:
        norm_after_pool = self.pool == "avg" if self.norm_after_pool is None else self.norm_after_pool
        if not norm_after_pool:
            x = self._norm(x, "norm")
        if self.pool == "token":
            features = crop(x, slice(1), "pool", axis=1)
        else:
            patches = crop(x, slice(sum(self._tokens.values()), None), "patches", axis=1)
            features = apply(ops.Reduce("mean", (1,)), patches, name="pool")
        if norm_after_pool:
            features = self._norm(features, "fc_norm")
        logits = classifier(features, "head", classes)
        if self.distilled:
            second = classifier(crop(x, slice(1, 2), "pool_dist", axis=1), "head_dist", classes)
            return linear(logits + second, 1 / 2, name="mean")
        return logits

    def _norm(self, x: Tensor, name: str) -> Tensor:
        return layer_norm(x, name, epsilon=self.epsilon)


_SIZES = {
    "tiny": ViT(192, 12, 3, 768),
    "xsmall": ViT(256, 10, 4, 1024),
    "wee": ViT(256, 14, 4, 1280),
    "little": ViT(320, 14, 5, 1792),
    "small": ViT(384, 12, 6, 1536),
    "medium": ViT(512, 12, 8, 2048),
    "mediumd": ViT(512, 20, 8, 2048),
    "betwixt": ViT(640, 12, 10, 2560),
    "base": ViT(768, 12, 12, 3072),
    "large": ViT(1024, 24, 16, 4096),
    "huge": ViT(1280, 32, 16, 5120),
    "giant": ViT(1408, 40, 16, 6144),
    "gigantic": ViT(1664, 48, 16, 8192),
}
_CLIP = {"pre_norm": True, "epsilon": 1e-5}
_DEIT3 = {"layer_scale": True, "tokens_have_positions": False}
_AVERAGED = {"class_token": False, "pool": "avg"}
# How each kind departs from the plain model of its size. A kind is a name without its size, patch and side.
_KINDS: dict[str, dict] = {
    "vit": {},
    "vit_miil": {"qkv_bias": False},
    "deit": {},
    "deit_distilled": {"distilled": True},
    "deit3": _DEIT3,
    "vit_dinov2": {"layer_scale": True},
    "vit_reg4_dinov2": _DEIT3 | {"registers": 4},
    "vit_clip": _CLIP,
    "vit_clip_quickgelu": _CLIP | {"activation": "quick_gelu"},
    "vit_plus_clip": _CLIP | {"width": 896, "heads": 14, "hidden": 3584},
    "vit_gap": _AVERAGED | {"norm_after_pool": False},
    "vit_reg1_gap": _AVERAGED | _DEIT3 | {"registers": 1},
    "vit_reg4_gap": _AVERAGED | _DEIT3 | {"registers": 4},
}
# Where a kind departs further at one size.
_DINOV2_GIANT = {"width": 1536, "heads": 24, "hidden": 8192, "activation": "swiglu"}
_EXCEPTIONS: dict[tuple[str, str], dict] = {
    ("vit_dinov2", "giant"): _DINOV2_GIANT,
    ("vit_reg4_dinov2", "giant"): _DINOV2_GIANT,
    ("vit_gap", "medium"): {"layer_scale": True, "qkv_bias": False},
    ("vit_gap", "betwixt"): {"layer_scale": True, "qkv_bias": False},
    ("vit_gap", "base"): {"heads": 16},
    ("vit_reg4_gap", "base"): {"layer_scale": False},
}
_NAME = re.compile(r"(vit|deit3?)_([a-z]+)(_distilled)?_patch(8|14|16|32)(\w*?)(?:_([1-9]\d\d))?(_miil)?")


def named(name: str) -> ViT | None:
    if not (match := _NAME.fullmatch(name)):
        return None
    family, size, distilled, patch, suffix, side, miil = match.groups("")
    kind = family + distilled + suffix + miil
    if size not in _SIZES or kind not in _KINDS:
        return None
    trained = int(side or 518)  # DINOv2's names leave it out
    changes = _KINDS[kind] | _EXCEPTIONS.get((kind, size), {})
    return replace(_SIZES[size], patch=int(patch), trained_size=(trained, trained), **changes)
