import os
import tempfile

import jax


def pytest_configure(config):
    """Most of the suite's time is compilation, so its workers and subprocesses share a cache."""
    if jax.__version__ == "0.10.2":  # for the tests' own programs: the library chooses for its own
        os.environ.setdefault("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false")
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    folder = tempfile.TemporaryDirectory(prefix="jaxcombat-tests-")
    config.add_cleanup(folder.cleanup)
    settings = {
        "jax_compilation_cache_dir": folder.name,
        "jax_compilation_cache_max_size": 2**32,  # with a limit, JAX locks the folder
        "jax_persistent_cache_min_compile_time_secs": 0.5,
    }
    for name, value in settings.items():
        jax.config.update(name, value)
        os.environ[name.upper()] = str(value)
