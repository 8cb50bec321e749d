"""What a GPU needs of a sweep. Only the tests marked so need one."""

import jax
import numpy as np
import pytest
from jax import lax
from jax.extend.core import jaxprs_in_params

import numpyro_bnp as bnp
from numpyro_bnp.infer.chunk import SweepRange, run_chunk, start_chains
from numpyro_bnp.infer.placement import SingleDeviceExecutor, choose_device, compiled_chunk
from numpyro_bnp.mcmc.rows import Data, accumulate_moments, compute_slot_moments, sum_by_slot
from numpyro_bnp.posterior.diagnostics import compute_r_hat_and_ess
from numpyro_bnp.samplers.registry import set_up

needs_a_gpu = pytest.mark.skipif("jax.default_backend() != 'gpu'")


def simulate_two_regressions(size):
    rng = np.random.default_rng(0)
    side = rng.choice([-1, 1], size)
    x = rng.normal(2 * side[:, None], 1, (size, 2))
    return x, side * x[:, 0] + 0.3 * rng.normal(size=size)


def set_up_case(model, size):
    return set_up(model, model.read(*simulate_two_regressions(size)))


def build_chunk_call(setup, num_chains):
    """Return a run of three sweeps from the start, as a function that is traced anew."""

    def chunk(keys, sampler, prior):
        states = start_chains(keys, np.full(len(keys), 0.5), sampler, prior, setup.capacity, False)
        return run_chunk(keys, states, sampler, SweepRange(0, 3, 0, 1), False)

    return jax.jit(chunk), (np.arange(num_chains, dtype=np.uint64), setup.sampler, setup.prior)


def iterate_equations(jaxpr):
    for equation in jaxpr.eqns:
        yield equation
        for inner in jaxprs_in_params(equation.params):
            yield from iterate_equations(inner)


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    with jax.enable_x64(True):
        yield


@pytest.mark.parametrize(
    "model",
    [
        bnp.EDPMixture(),
        pytest.param(bnp.EDPMixture(family=bnp.StudentT()), marks=pytest.mark.slow),
        bnp.NormalizedWeights(),
        pytest.param(bnp.LogitStickBreaking(), marks=pytest.mark.slow),
    ],
    ids=["edp", "generic", "normalized", "logit"],
)
def test_vectorized_sweeps_have_no_callback_scan_of_rows_or_rounded_product(model, as_on_a_gpu):
    chunk, arguments = build_chunk_call(set_up_case(model, 30_000), 2)
    traced = chunk.trace(*arguments)
    products = []
    for equation in iterate_equations(traced.jaxpr.jaxpr):
        name = equation.primitive.name
        assert name != "scan" or equation.params["length"] <= 256
        if name == "dot_general" and equation.outvars[0].aval.dtype == np.float32:
            products.append(equation.params["precision"])
    assert products or isinstance(model, bnp.EDPMixture)
    assert set(products) <= {(lax.Precision.HIGHEST,) * 2}
    text = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert "stablehlo.while" in text
    for word in "callback", "stablehlo.send", "stablehlo.recv", "infeed", "outfeed":
        assert word not in text


@pytest.mark.slow
@pytest.mark.compiles
def test_the_loops_of_a_sweep_take_far_fewer_steps_than_there_are_rows(as_on_a_gpu, monkeypatch):
    steps = []

    def counted(body):
        def step(*carry):
            jax.debug.callback(lambda: steps.append(1))
            return body(*carry)

        return step

    while_loop, fori_loop = lax.while_loop, lax.fori_loop
    monkeypatch.setattr(lax, "while_loop", lambda go, body, at: while_loop(go, counted(body), at))
    monkeypatch.setattr(lax, "fori_loop", lambda a, b, body, at: fori_loop(a, b, counted(body), at))
    chunk, arguments = build_chunk_call(set_up_case(bnp.EDPMixture(), 200_000), 1)
    assert chunk(*arguments)[0] == 3
    jax.effects_barrier()
    assert 3 * 10 < len(steps) < 3 * 200


@pytest.mark.parametrize("size", [200, 1500, 90_000, 3_000_000])
@pytest.mark.parametrize("tight_padding", [False, True])
def test_labels_have_one_length_on_every_device_so_that_any_can_extend_a_fit(
    size, tight_padding, request
):
    rows = np.ones((size, 7))
    with jax.default_device("cpu"):
        on_the_cpu = Data.from_rows(rows, tight_padding)
    request.getfixturevalue("as_on_a_gpu")
    assert len(Data.from_rows(rows, tight_padding).order) == len(on_the_cpu.order)


def test_sums_by_slot_in_strips_match_numpy(as_on_a_gpu):
    rng = np.random.default_rng(0)
    rows, slots = rng.normal(size=(1500, 3)), rng.integers(0, 12, 1500)
    first, second = np.tril_indices(3)
    expected = np.array(
        [
            (selected.T @ selected)[first, second]
            for selected in (rows[slots == k] for k in range(12))
        ]
    )
    data = jax.device_put(Data.from_rows(rows))
    labels = jax.device_put(np.resize(slots, len(data.order)))
    np.testing.assert_allclose(compute_slot_moments(data, labels, 12), expected, atol=1e-10)
    np.testing.assert_allclose(accumulate_moments(rows, slots, 11), expected[:11], atol=1e-10)
    np.testing.assert_allclose(sum_by_slot(rows[:, 0] ** 2, slots, 12), expected[:, 0])


def test_small_data_stay_on_the_cpu_unless_the_user_chooses(as_on_a_gpu):
    assert choose_device(200).platform == "cpu"
    assert choose_device(10**6) is None
    with jax.default_device(last := jax.devices()[-1]):
        assert choose_device(200) == choose_device(10**6) == last


@needs_a_gpu
def test_a_chunk_of_sweeps_makes_no_transfer():
    executor, keys = (
        SingleDeviceExecutor(set_up_case(bnp.EDPMixture(), 30_000)),
        np.arange(4, dtype=np.uint64),
    )
    states = executor.start(keys, np.linspace(0, 1, 4))
    with jax.enable_x64(True):
        arguments = jax.device_put((keys, states, executor.setup.sampler, SweepRange(0, 3, 0, 1)))
        with jax.transfer_guard("disallow"):
            reached = jax.block_until_ready(compiled_chunk(*arguments, False))[0]
    assert reached == 3


@needs_a_gpu
@pytest.mark.parametrize(
    ("model", "size"), [(bnp.EDPMixture(), 30_000), (bnp.NormalizedWeights(), 200)]
)
def test_a_gpu_and_the_cpu_predict_alike(model, size):
    def means_and_squared_errors(device):
        x, y = simulate_two_regressions(size)
        with jax.default_device(device):
            draws = bnp.fit(x, y, model, progress_bar=False).predict(x[:10]).mean_draws()
        return draws.mean((0, 1)), draws.var((0, 1)) / compute_r_hat_and_ess(draws)[1]

    (first, first_error), (second, second_error) = map(
        means_and_squared_errors, (jax.devices()[0], jax.devices("cpu")[0])
    )
    assert (np.abs(first - second) < 5 * np.sqrt(first_error + second_error)).all()
