"""Running a plain graph in each ONNX runtime. Each function gives `proba` and `log_prob`."""

import numpy as np

OUTPUTS = ["proba", "log_prob"]


def in_onnxruntime(path, rows):
    import onnxruntime

    return onnxruntime.InferenceSession(path).run(OUTPUTS, {"x": rows})


def in_opencv(path, rows):
    import cv2

    net = cv2.dnn.readNetFromONNX(str(path))
    net.setInput(rows)
    proba, log_prob = net.forward(OUTPUTS)
    return proba, log_prob.ravel()  # OpenCV has no arrays of one dimension.


def in_openvino(path, rows):
    import openvino

    # Without the hint, it computes in bfloat16 where the processor can.
    results = openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(rows)
    return [results[name] for name in OUTPUTS]


def in_tract(path, rows):
    import tract

    runnable = tract.onnx().load(path).into_model().into_runnable()
    return [np.array(result.to_numpy()) for result in runnable.run([rows])]
