"""The machinery behind `serve`, `worker` and `submit`, imported only when one of them runs."""
