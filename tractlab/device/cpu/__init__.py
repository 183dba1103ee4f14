"""The CPU: code generators that emit LLVM IR, and the threads that run it."""
