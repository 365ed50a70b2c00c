import ast
import graphlib
import json
import subprocess
import sys
from pathlib import Path

import jaxcombat as jc

PACKAGE = Path(jc.__file__).parent
# From the bottom up. A module may import from its own layer and from those before it.
LAYERS = [
    {"checks", "version"},
    {"_xla"},
    {"game"},
    {"parts"},
    {"pilots", "uncertainty"},
    {"env"},
    {"arena", "ekf"},
    {"agents", "rewards"},
    {"store"},
    {"training"},
    {"viz"},
    {"adapters"},
    {"cli", "__init__", "__main__"},
]
HEIGHT = {name: height for height, layer in enumerate(LAYERS) for name in layer}
# The learners and the filter know nothing of aircraft.
BELOW_LEARNERS = {"checks", "_xla", "ekf", "agents"}


def name_of(path):
    return ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(
        ".__init__"
    )


MODULES = {name_of(path): ast.parse(path.read_bytes()) for path in PACKAGE.rglob("*.py")}


def imports(tree):
    """Each module that is imported anywhere in the tree, inside functions too."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0
            whole = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in MODULES else node.module for name in whole)


GRAPH = {name: set(imports(tree)) for name, tree in MODULES.items()}


def test_imports_point_down_only():
    def layer(module):
        return [*module.split("."), "__init__"][1]

    edges = {(layer(a), layer(b)) for a in GRAPH for b in GRAPH[a] if b in MODULES}
    assert ("arena", "env") in edges
    assert {(a, b) for a, b in edges if HEIGHT[a] < HEIGHT[b]} == set()
    assert {b for a, b in edges if a in ("agents", "ekf")} <= BELOW_LEARNERS
    assert not {name.split(".")[0] for name in set.union(*GRAPH.values())} & {"benchmarks", "tests"}


def test_no_import_runs_in_a_circle():
    assert len(list(graphlib.TopologicalSorter(GRAPH).static_order())) >= len(MODULES)


PROBE = """
import json, os, sys
import jax
before = dict(jax.config.values), dict(os.environ)
import jaxcombat
changed = [name for name, value in before[0].items() if jax.config.values[name] != value]
changed += [name for name, value in os.environ.items() if before[1].get(name) != value]
loaded = sorted({name.split(".")[0] for name in sys.modules})
jax.config.update("jax_num_cpu_devices", 2)  # which raises once a backend has started
print(json.dumps([changed, loaded]))
"""
HEAVY = {
    *("matplotlib", "plotly", "tyro", "numba", "pandas", "filterpy"),
    *("gymnasium", "gymnax", "pettingzoo", "tensorboard", "tensorboardX"),
}


def test_importing_loads_no_extra_and_changes_no_setting():
    output = subprocess.run([sys.executable, "-c", PROBE], capture_output=True, text=True)
    assert output.returncode == 0, output.stderr
    changed, loaded = json.loads(output.stdout)
    assert changed == []
    assert "jaxcombat" in loaded
    assert HEAVY.isdisjoint(loaded)


def test_every_public_name_exists():
    assert [name for name in jc.__all__ if not hasattr(jc, name)] == []
