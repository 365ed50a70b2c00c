import ast
import json
import subprocess
import sys
from pathlib import Path

import jaxcombat as jc

PACKAGE = Path(jc.__file__).parent
# From the bottom up. A module may import from its own layer and from those before it.
LAYERS = [
    {"checks", "fusion", "streams", "version"},
    {"sim"},
    {"rewards"},
    {"ekf"},
    {"agents"},
    {"arena", "training"},
    {"adapters", "cli", "viz", "__init__", "__main__"},
]
HEIGHT = {name: height for height, layer in enumerate(LAYERS) for name in layer}
KNOWS_NOTHING_OF = {("ekf", "sim"), ("agents", "sim"), ("ekf", "rewards"), ("agents", "rewards")}


def imported_modules(path):
    package = path.relative_to(PACKAGE.parent).parent.parts
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else ()
            yield from (".".join(filter(None, (*base, node.module, a.name))) for a in node.names)


def test_imports_point_down_only():
    edges = set()
    for path in PACKAGE.rglob("*.py"):
        source = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for module in imported_modules(path):
            root, target, *_ = *module.split("."), "__init__"
            assert root not in ("benchmarks", "tests"), path
            if root == "jaxcombat":
                edges.add((source, target if target in HEIGHT else "__init__"))
    assert ("arena", "sim") in edges
    assert {(a, b) for a, b in edges if HEIGHT[a] < HEIGHT[b]} == set()
    assert edges & KNOWS_NOTHING_OF == set()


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
