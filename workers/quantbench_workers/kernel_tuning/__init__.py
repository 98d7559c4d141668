"""Find each kernel's fastest schedule. Candidates are built and run by one tuner a core."""

from quantbench.extras import needing

with needing("tvm", "Tuning"):
    import quantbench_workers.runtimes.tvm.relax  # noqa: F401 - it imports TVM the quick way
