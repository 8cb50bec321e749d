import re
import subprocess
import sys
from pathlib import Path

import numpyro_bnp as bnp

CHECK = """
import os, sys, warnings, jax, numpyro, formulaic, pandas, scipy.special
before = dict(jax.config.values), dict(os.environ), list(warnings.filters)
import numpyro_bnp
assert before == (dict(jax.config.values), dict(os.environ), list(warnings.filters))
assert not {"arviz", "matplotlib"} & set(sys.modules)
"""


def test_importing_changes_no_setting_and_loads_no_plotting():
    assert subprocess.run([sys.executable, "-c", CHECK], check=False).returncode == 0


# From the top. A package imports only from its own line and later ones.
LAYERS = """
    plots comparison estimators
    fitting results
    storage
    infer
    samplers
    posterior
    models weights families
    mcmc
    conjugate
    distributions
    data datasets utils _version"""


def test_imports_point_down_the_layers():
    depths = {name: i for i, line in enumerate(LAYERS.split("\n")) for name in line.split()}
    root = Path(bnp.__file__).parent
    for path in set(root.rglob("*.py")) - {root / "__init__.py"}:
        own_depth = depths[path.relative_to(root).parts[0].removesuffix(".py")]
        for name in re.findall(r"(?:from|import) numpyro_bnp\.(\w+)", path.read_text()):
            assert depths[name] >= own_depth, f"{path} imports {name}"
