"""`python -m benchmarks.forecast.speed`: `runtime.forecast` against PyTorch, eager and compiled, on the CPU."""

import time
from functools import partial
from typing import Annotated

import numpy as np
import torch
import typer

import runtime
from export.bundling import make_bundle
from mtl_fno.output import print_table
from runtime.backends.per_task import available_cores
from trainer.cases.flows.samples import FLOWS, simulate
from trainer.forecast.cno import CNO
from trainer.forecast.forecaster import Forecaster
from trainer.forecast.stored import with_forecaster
from trainer.forecast.training import HORIZON


def main(
    grid: int = 128,
    width: int = 8,
    threads: int = available_cores(),
    repeats: Annotated[int, typer.Option(help="Ten-step forecasts by each, in turn.")] = 9,
) -> None:
    torch.set_num_threads(threads)
    flow = FLOWS["advection-diffusion"]
    data = simulate(flow, 1, grid, wanted=np.zeros((1, 1), int))
    state, model = data.states[:, 0], Forecaster(flow, CNO, grid, width).eval()
    model.calibrate(state, data.coefficients)
    flight = runtime.Model(make_bundle(with_forecaster(None, model, 0))[0], "cpu", threads)

    @torch.inference_mode()
    def roll_out(step: torch.nn.Module) -> np.ndarray:
        frames = [state.clone()]
        for _ in range(HORIZON):
            frames.append(step(frames[-1]))
        return torch.cat(frames[1:]).numpy()

    ways = {
        "runtime.forecast": lambda: flight.forecast(flow.name, state[0].numpy(), HORIZON).states,
        "PyTorch eager": partial(roll_out, model),
        "torch.compile": partial(roll_out, torch.compile(model, options={"freezing": True})),
    }
    outputs = [way() for way in ways.values()]
    for output in outputs[1:]:
        np.testing.assert_allclose(output, outputs[0], rtol=1e-4, atol=1e-4)
    times: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(repeats):
        for name, way in ways.items():
            began = time.perf_counter()
            way()
            times[name].append(1e3 * (time.perf_counter() - began) / HORIZON)
    medians = {name: float(np.median(values)) for name, values in times.items()}
    rows = [(name, ms, ms / medians["runtime.forecast"]) for name, ms in medians.items()]
    print_table([f"{grid} x {grid}, width {width}, {threads} threads", "median ms a step", "relative"], rows)


if __name__ == "__main__":
    typer.run(main)
