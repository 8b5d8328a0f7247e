"""Plain decoders on OpenCV, ONNX Runtime and LiteRT, written from the formats alone. They share nothing with zoo."""

import cv2
import numpy as np


def runner(path):
    """A function from a float input to the list of float or integer outputs, and the input's shape."""
    if path.suffix == ".onnx":
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(path, options)
        (port,) = session.get_inputs()
        dtype = np.float16 if "float16" in port.type else np.float32
        return lambda x: [y.astype(np.float32) for y in session.run(None, {port.name: x.astype(dtype)})], port.shape

    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(path), num_threads=1)
    interpreter.allocate_tensors()
    (port,) = interpreter.get_input_details()

    def run(x):
        if port["dtype"] == np.int8:
            x = np.rint(x / port["quantization"][0] + port["quantization"][1])
        interpreter.set_tensor(port["index"], x.astype(port["dtype"]))
        interpreter.invoke()
        outputs = [(interpreter.get_tensor(y["index"]), *y["quantization"]) for y in interpreter.get_output_details()]
        return [(y.astype(np.float32) - zero) * scale if scale else y for y, scale, zero in outputs]

    return run, port["shape"].tolist()


def letterbox(photo, side, centred):
    """The padded photo, its scale, and the left and top margins."""
    height, width = photo.shape[:2]
    ratio = min(side / height, side / width)
    new_width, new_height = (max(1, round(x * ratio) if centred else int(x * ratio)) for x in (width, height))
    left, top = ((side - new_width) // 2, (side - new_height) // 2) if centred else (0, 0)
    padded = np.full((side, side, 3), 114, np.uint8)
    padded[top : top + new_height, left : left + new_width] = cv2.resize(photo, (new_width, new_height))
    return padded, ratio, left, top


def yolo(family, run, shape, photo, threshold, iou):
    """Rows of x1, y1, x2, y2, score and class, best first; and their masks, if the model has them."""
    is_nhwc = shape[3] == 3  # as TFLite's exports are, whose boxes are fractions
    side, (height, width) = shape[2], photo.shape[:2]
    padded, ratio, left, top = letterbox(photo, side, centred=family != "yolox")
    x = (padded[..., ::-1] if family == "yolox" else padded / 255)[None]
    table, *prototypes = (y[0] for y in run(x if is_nhwc else x.transpose(0, 3, 1, 2)))
    if family == "yolov8":
        table = table.T
        classes = table[:, 4 : -32 if prototypes else None]
    else:
        classes = table[:, 4:5] * table[:, 5:]
    centres, sizes = table[:, :2] * (side if is_nhwc else 1), table[:, 2:4] * (side if is_nhwc else 1)
    if family == "yolox":
        cells = np.array([(x, y, s) for s in (8, 16, 32) for y in range(side // s) for x in range(side // s)])
        centres, sizes = (centres + cells[:, :2]) * cells[:, 2:], np.exp(sizes) * cells[:, 2:]
    scores, ids = classes.max(axis=1), classes.argmax(axis=1)
    passed = np.flatnonzero(scores > threshold)
    rectangles = np.hstack([centres - sizes / 2, sizes])[passed]
    kept = passed[list(cv2.dnn.NMSBoxesBatched(rectangles.tolist(), scores[passed], ids[passed], 0, iou))]
    corners = np.hstack([centres - sizes / 2, centres + sizes / 2])[kept]
    boxes = np.clip((corners - [left, top] * 2) / ratio, 0, [width, height] * 2)
    rows = np.column_stack([boxes, scores[kept], ids[kept]])
    if not prototypes:
        return rows, None
    masks, (ys, xs) = [], np.mgrid[:height, :width] + 0.5
    for coefficients, (x1, y1, x2, y2) in zip(table[kept, -32:], boxes, strict=True):
        logits = cv2.resize(np.tensordot(coefficients, prototypes[0], 1), (side, side))
        unpadded = logits[top : top + round(height * ratio), left : left + round(width * ratio)]
        logits = cv2.resize(unpadded, (width, height))
        masks.append((logits > 0) & (x1 <= xs) & (xs < x2) & (y1 <= ys) & (ys < y2))
    return rows, np.array(masks)


def ssd(run, shape, photo, threshold):
    height, width = photo.shape[:2]
    boxes, ids, scores, count = (y[0] for y in run(cv2.resize(photo, (shape[2], shape[1]))[None]))
    boxes = np.clip(boxes[:, [1, 0, 3, 2]], 0, 1) * ([width, height] * 2)
    rows = np.column_stack([boxes, scores, ids])[: int(count)]
    return rows[rows[:, 4] > threshold]


def deeplab(run, shape, photo, takes_bytes):
    """Each pixel's class."""
    size, x = photo.shape[1::-1], cv2.resize(photo, (shape[2], shape[1]))[None]
    y = run(x if takes_bytes else x / 127.5 - 1)[0][0]
    if y.ndim == 2:
        return cv2.resize(y.astype(np.uint8), size, interpolation=cv2.INTER_NEAREST_EXACT)
    return cv2.resize(y, size).argmax(axis=2)
