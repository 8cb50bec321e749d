"""The seconds from a new process to the README's first fit and its quantiles.

python benchmarks/first_fit.py
"""

import os
import subprocess
import sys
import tempfile

from measuring import print_header, print_row, run_timed

MODELS = {
    "The default": "None",
    "`EDPMixture`": "bnp.EDPMixture()",
    "`RestrictedDPMixture`": "bnp.RestrictedDPMixture()",
}
PROGRAM = """
import numpyro_bnp as bnp
fit = bnp.fit("accel ~ times", bnp.datasets.mcycle(), {}, progress_bar=False)
fit.predict({{"times": [10, 20, 30]}}).quantile([0.05, 0.5, 0.95])
"""


def main() -> None:
    print_header("Model", "Seconds", "With a warm cache")
    for name, model in MODELS.items():
        command = [sys.executable, "-c", PROGRAM.format(model)]
        with tempfile.TemporaryDirectory() as cache:
            environment = os.environ | {
                "JAX_COMPILATION_CACHE_DIR": cache,
                "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
            }
            runs = [run_timed(subprocess.check_call, command, env=environment) for _ in range(2)]
        print_row(name, *(seconds for seconds, _ in runs))


if __name__ == "__main__":
    main()
