import io
from xml.etree import ElementTree

import matplotlib
import numpy as np

# Names that each format would like to read as markup, and how they should appear.
NAMES = ("</script><script>window.ran=1</script><b>a", "_b, $\\frac$ &lt;\n#9 %{x}\\")
SHOWN = tuple(name.replace("\n", " ") for name in NAMES)


def shown_text(axes):
    """Each piece of text as it is drawn. A formula would fail to draw, or come in pieces."""
    file = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        np.ravel(axes)[0].figure.savefig(file, format="svg")
    nodes = ElementTree.fromstring(file.getvalue()).findall(".//{*}text")
    return [node.text.lstrip("\N{ZERO WIDTH SPACE}") for node in nodes]


def curves(axes):
    return {line.get_label(): line.get_xydata().T for line in axes.lines}


def direction(heading, pitch):
    """East, north and up."""
    return np.array(
        [np.cos(pitch) * np.sin(heading), np.cos(pitch) * np.cos(heading), np.sin(pitch)]
    )
