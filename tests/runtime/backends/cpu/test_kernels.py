"""The compiled CPU operator against the float64 FFT, on shapes that nobody tuned for."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from llvmlite import binding

from runtime.backends.cpu.grid_program import GridProgram
from runtime.backends.cpu.host import CompiledHost, host_module
from runtime.backends.cpu.mesh_program import MeshProgram
from runtime.backends.cpu.operator import CpuOperator
from runtime.bundle.manifest import OperatorSpec
from runtime.operator.reference import reference_operator
from runtime.operator.weights import OperatorWeights
from trainer.reconstruction.operator import MtlFno


def random_weights(spec):
    weights = {name: tensor.detach().numpy() for name, tensor in MtlFno(spec, ["a"], 0).weights("a").items()}
    rng = np.random.default_rng(0)
    weights |= {name: rng.standard_normal(a.shape, np.float32) for name, a in weights.items() if name.endswith("bias")}
    weights |= {f"spectral.{layer}": array for layer, array in enumerate(weights["spectral"])}
    return OperatorWeights.from_arrays(spec, weights)


def outputs(spec, grid, threads, weights, inputs, count=1):
    operator = CpuOperator(spec, grid, threads)
    prepared = operator.prepare(weights, 1.0)
    prepared.inputs[:] = inputs.reshape(len(inputs), -1)
    run = CompiledHost(threads).routine(prepared.stages, (1,), operator.threads, operator.scratch_floats)
    for _ in range(count):
        run(inputs)
        yield operator.output[: inputs[0].size].copy()


specs = st.builds(
    OperatorSpec,
    width=st.integers(1, 40),
    modes=st.sampled_from([2, 4, 6]),
    layers=st.integers(1, 3),
    hidden=st.integers(2, 40),
    kernel=st.sampled_from([1, 3]),
    inputs=st.integers(1, 8),
)


@given(specs, st.integers(0, 30), st.integers(0, 50), st.sampled_from([1, 30]), st.sampled_from([8, 32]))
@example(OperatorSpec(width=16, modes=2, hidden=16), 0, 0, 1, 8)  # two rows, and two columns
@example(OperatorSpec(width=48, modes=2, hidden=16), 3, 6, 1, 32)  # two tiles
def test_any_shape_matches_the_reference_and_writes_only_its_own_memory(spec, taller, wider, size, registers):
    grid, fences = (spec.smallest_grid[0] + taller, spec.smallest_grid[1] + wider), []

    def fenced(shape):
        memory = np.full(np.prod(shape) + 512, np.nan, np.float32)
        fences.extend([memory[:256], memory[-256:]])
        memory[256:-256] = 0
        return memory[256:-256].reshape(shape)

    weights, inputs = random_weights(spec), size * np.random.default_rng(1).standard_normal((spec.inputs, *grid))
    with (
        mock.patch("runtime.backends.cpu.operator.aligned_zeros", fenced),
        mock.patch("runtime.backends.cpu.jobs.aligned_zeros", fenced),
        mock.patch("runtime.backends.cpu.kernels.vector_registers", lambda: registers),
        mock.patch("runtime.backends.cpu.code.read_archive", side_effect=KeyError),
    ):
        (got,) = outputs(spec, grid, 2, weights, inputs)
    expected = reference_operator(weights, inputs).ravel()
    assert np.isnan(fences).all()
    np.testing.assert_allclose(
        got, expected, atol=3e-5 * np.abs(expected).max()
    )  # float32, through Winograd's transforms


def test_the_thread_count_changes_no_bit_and_operators_share_their_threads():
    spec, inputs = OperatorSpec(width=16, modes=4, layers=3), np.random.default_rng(0).random((3, 64, 61))
    weights, found, counts = random_weights(spec), set(), []
    for threads in (1, 6, 6, 3):
        found |= {output.tobytes() for output in outputs(spec, (64, 61), threads, weights, inputs, 20)}
        counts.append(len(list(Path("/proc/self/task").iterdir())))
    assert len(found) == 1 and counts[1] >= max(6, *counts[2:])


def test_calls_from_several_threads_share_the_helpers_and_keep_their_own_results():
    spec, inputs = OperatorSpec(width=16, modes=4, layers=3), np.random.default_rng(0).random((4, 3, 64, 61))
    weights = random_weights(spec)

    def distinct(given, threads=3, count=200):
        return {output.tobytes() for output in outputs(spec, (64, 61), threads, weights, given, count)}

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(distinct, inputs)) == [distinct(given, 1, 1) for given in inputs]


def test_weights_of_another_shape_never_reach_the_kernels():
    spec = OperatorSpec(width=16, modes=4, layers=1)
    with pytest.raises(ValueError, match="reshape"):
        CpuOperator(spec, (8, 8), 1).prepare(random_weights(spec.model_copy(update={"modes": 2})), 1.0)


@pytest.mark.parametrize(
    "module",
    [
        host_module,
        GridProgram(OperatorSpec(), (200, 200)).module,
        GridProgram(OperatorSpec(width=16, modes=12, hidden=32, inputs=7), (48, 48)).module,
        MeshProgram(OperatorSpec(width=16, hidden=32, kernel=1, mesh_modes=256), (2000, 1)).module,
    ],
)
def test_on_orin_the_inner_loops_are_vector_code_with_no_spills(module, monkeypatch):
    monkeypatch.setattr("runtime.backends.cpu.kernels.vector_registers", lambda: 8)
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    machine = binding.Target.from_triple("aarch64-unknown-linux-gnu").create_target_machine(cpu="cortex-a78ae", opt=1)
    assembly = machine.emit_assembly(binding.parse_assembly(str(module())))
    loops = [body for _, body in re.findall(r"(?m)^(\.LBB\w+):\n((?:\t.*\n)*?)\t.*\1$", assembly) if "fmla\tv" in body]
    assert len(loops) >= 5 and not any("[sp" in body for body in loops)
