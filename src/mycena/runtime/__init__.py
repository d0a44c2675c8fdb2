"""Loading and running generated code: the code cache, threads, buffers and compiled programs."""
