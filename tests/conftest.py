import gc
import os
import tempfile

import jax
import pytest


def pytest_configure(config):
    """Most of the suite's time is compilation. So it is hasty, and all processes share a cache."""
    config.addinivalue_line(
        "markers", "optimised: compile the library's programs as users get them"
    )
    flags = "--xla_backend_optimization_level=0"
    flags += " --xla_cpu_use_fusion_emitters=false" * (jax.__version__ == "0.10.2")
    os.environ.setdefault("XLA_FLAGS", flags)
    gc.set_threshold(50_000)
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    folder = tempfile.TemporaryDirectory(prefix="jaxcombat-tests-")
    config.add_cleanup(folder.cleanup)
    settings = {
        "jax_compilation_cache_dir": folder.name,
        "jax_compilation_cache_max_size": 2**32,  # with a limit, JAX locks the folder
        "jax_persistent_cache_min_compile_time_secs": 0.3,
        "jax_traceback_in_locations_limit": 1,
    }
    for name, value in settings.items():
        jax.config.update(name, value)
        os.environ[name.upper()] = str(value)


@pytest.fixture(autouse=True)
def _optimised(request, monkeypatch):
    if request.node.get_closest_marker("optimised"):
        jax.devices()  # XLA reads its flags once, for all the tests
        monkeypatch.delenv("XLA_FLAGS")
