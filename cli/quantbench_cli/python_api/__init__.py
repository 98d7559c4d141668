"""`quantbench.run` and `quantbench.compress`: those commands, for objects in memory."""

from quantbench.client.environment import variables_restored

with variables_restored():  # it sets some for the runtimes, which only our children load
    import quantbench_workers  # noqa: F401
