import jax
import pytest


@pytest.fixture(autouse=True)
def quick_compilation():
    """These tests compile many small programs, and run each only briefly."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.fixture
def float64():
    with jax.enable_x64():
        yield
