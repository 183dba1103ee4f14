"""TFLite models, translated to ONNX's ops. Every tensor of the file keeps its name, type and NHWC shape."""
