"""These need a CUDA device: `pytest -m gpu`."""

from tests.capture.conftest import captured, instrumented

__all__ = ["captured", "instrumented"]
