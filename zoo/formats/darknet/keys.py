"""The keys of a layer's section that we do not read. Both Darknets define them in `src/parser.c`."""

from zoo.formats.darknet.cfg import Section

# These steer the loss, the updates, logging or CUDA's streams. Inference is the same with any value.
_IGNORED = frozenset({
    "angle", "assisted_excitation", "burnin_update", "clip", "cls_normalizer", "counters_per_class", "delta_normalizer",
    "dont_update", "dontsave", "dot", "dropblock", "dropblock_size_abs", "dropblock_size_rel", "focal_loss",
    "grad_centr", "ignore_thresh", "iou_loss", "iou_normalizer", "iou_thresh", "iou_thresh_kind", "jitter",
    "label_smooth_eps", "learning_rate", "max", "max_delta", "noloss", "obj_normalizer", "objectness_smooth",
    "onlyforward", "probability", "random", "resize", "show_details", "smooth", "stopbackward", "stream",
    "train_only_bn", "truth_thresh", "wait_stream",
})  # fmt: skip

# These change inference, at any value but the one here. None means that every value does.
_NEUTRAL_VALUES: dict[str, float | str | None] = {
    **dict.fromkeys(("antialiasing", "bin_output", "binary", "coordconv", "flipped", "xnor"), 0),
    **dict.fromkeys(("rotate", "stretch", "stretch_sway", "sway"), 0),
    **dict.fromkeys(("dontload", "dontloadscales", "numload"), 0),
    **dict.fromkeys(("maxpool_depth", "maxpool_zero_nonmax", "spatial"), 0),
    **dict.fromkeys(("alpha", "beta", "dilation", "groups", "out_channels", "scale", "temperature"), 1),
    **dict.fromkeys(("weights_normalization", "weights_type"), "none"),
    **dict.fromkeys(("embedding_layer", "map", "share_index", "tree"), None),
}

OTHER_WAY = "Convert the model to ONNX, and load that."


def check_unread(section: Section) -> None:
    """Refuses a key that would otherwise be dropped in silence, unless that is harmless."""
    for key, value in section.unasked():
        if key in _IGNORED:
            continue
        if key not in _NEUTRAL_VALUES:
            raise section.error(f"[{section.kind}] has no known key {key}. Check its spelling and its place.", key)
        neutral = _NEUTRAL_VALUES[key]
        found = section.number(key) if isinstance(neutral, int) else value
        if found != neutral:
            problem = f"{key}={value!r} in [{section.kind}] is not supported, and the results depend on it."
            raise section.error(f"{problem} {OTHER_WAY}", key)
