"""Rows on two devices, in one process and in two, give the posterior that enumeration does."""

import re
import socket
import subprocess
import sys

import jax
import numpy as np
import pytest

import numpyro_bnp as bnp
from numpyro_bnp.infer import sharded
from numpyro_bnp.infer.chunk import SweepRange
from numpyro_bnp.samplers.registry import set_up
from tests import oracle
from tests.test_fitting import (
    EDP,
    assert_matches_enumeration,
    run_short_fit,
    short_run,
    simulate_piecewise_linear,
)

pytestmark = short_run
DEVICES = jax.devices("cpu")[:2]


@pytest.mark.slow
def test_two_devices_match_enumeration():
    fit = run_short_fit(oracle.X, oracle.Y, EDP.model(), num_samples=10_000, devices=DEVICES)
    assert_matches_enumeration(fit, EDP)


@pytest.mark.slow
def test_unequal_shards_of_sorted_rows_keep_their_labels_and_extend_on_one_device():
    x, y = simulate_piecewise_linear(0, 151)
    x, y = np.sort(x), y[np.argsort(x)]
    fit = run_short_fit(x, y, bnp.JointDPMixture(), devices=DEVICES)
    for each in fit, fit.extend(50, progress_bar=False):
        slopes = each.row_coefficients()["x"][np.abs(x) > 0.5]
        np.testing.assert_allclose(slopes, np.sign(x[np.abs(x) > 0.5]), atol=0.2)


SHORT = {"num_warmup": 20, "num_samples": 60}
WORKER = """
import sys
import jax, numpy as np
number, port, path = int(sys.argv[1]), sys.argv[2], sys.argv[3]
jax.config.update("jax_num_cpu_devices", 1)
jax.distributed.initialize(
    f"127.0.0.1:{port}", 2, number, coordinator_bind_address=f"127.0.0.1:{port}"
)
from tests import oracle
from tests.test_fitting import EDP, run_short_fit
own = slice(3 * number, 3 * number + 3)
fit = run_short_fit(oracle.X[own], oracle.Y[own], EDP.model(), devices=jax.devices(), **SHORT)
fit.save(path)
""".replace("SHORT", repr(SHORT))


@pytest.mark.slow
def test_two_processes_repeat_the_draws_of_two_devices(tmp_path):
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        port = str(listener.getsockname()[1])
    paths = [tmp_path / f"{index}.nc" for index in range(2)]
    commands = ([sys.executable, "-c", WORKER, str(n), port, path] for n, path in enumerate(paths))
    workers = [subprocess.Popen(command) for command in commands]
    try:
        assert [worker.wait(400) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()
    fits = [bnp.load(path) for path in paths]
    labels = np.hstack([fit._labels(None) for fit in fits])
    whole = run_short_fit(oracle.X, oracle.Y, EDP.model(), devices=DEVICES, **SHORT)
    assert len(np.unique(labels, axis=0)) > 10
    np.testing.assert_array_equal(labels, whole._labels(None))
    np.testing.assert_allclose(*(f.predict(oracle.NEW_X).mean() for f in (fits[0], whole)), 1e-6)
    np.testing.assert_array_equal(*(fit.predict(oracle.NEW_X).mean() for fit in fits))
    with pytest.raises(ValueError, match="only one process's"):
        fits[0].extend(10)


def test_a_sweep_exchanges_nothing_that_grows_with_the_rows():
    training = bnp.EDPMixture().read(*simulate_piecewise_linear(0, 100_000))
    executor = sharded.ShardedExecutor(set_up(bnp.EDPMixture(), training), DEVICES)
    keys, setup = np.zeros(1, np.uint64), executor.setup
    with jax.enable_x64(True):
        arguments = (
            executor._mesh,
            setup.capacity,
            executor._sampler,
            (keys, np.ones(1), setup.prior),
        )
        states = sharded._start.eval_shape(*arguments)
        traced = sharded._run.trace(
            executor._mesh, executor._sampler, states, (keys, SweepRange(0, 1, 0, 1))
        )
    text = str(traced.jaxpr)
    shapes = re.findall(r":\w+\[([\d,]*)\] = (?:psum|pmax)", text)
    sizes = [np.prod([int(n) for n in shape.split(",") if n]) for shape in shapes]
    assert max(sizes) == setup.capacity * 6  # the moments of (1, x, y)
    assert not re.search("all_gather|all_to_all|ppermute|callback", text)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": bnp.NormalizedWeights()}, "needs EDPMixture"),
        ({"model": bnp.EDPMixture(truncation=5)}, "no truncation"),
        ({"family": bnp.StudentT()}, "conjugate family"),
        ({"devices": DEVICES[:1] * 2}, "distinct"),
        ({"devices": []}, "distinct"),
    ],
)
def test_what_cannot_be_sharded_is_rejected(options, message):
    with pytest.raises(ValueError, match=message):
        bnp.fit(*simulate_piecewise_linear(0), **{"devices": DEVICES} | options)
