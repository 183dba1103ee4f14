"""What each ONNX op means: its attributes, shapes, cost and the tasks it becomes."""
