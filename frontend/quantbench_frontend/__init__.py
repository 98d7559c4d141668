"""The pages and the report. Private: the public interface is the `quantbench` package."""
