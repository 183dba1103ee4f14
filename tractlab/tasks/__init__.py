"""What a kernel computes, apart from any device, each with a plain NumPy reference."""
