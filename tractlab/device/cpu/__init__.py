"""The CPU: kernels are Python that writes LLVM IR for one concrete task."""
