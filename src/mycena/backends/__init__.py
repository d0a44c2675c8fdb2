"""Code generation: an LLVM emitter and maths shared by all targets, and a folder for each target."""
