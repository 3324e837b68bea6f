"""The `cpu` backend: kernels that are compiled at load, for the operator and for all around it."""

from runtime.backends.cpu.host import CompiledHost
from runtime.backends.fallback import forecaster_sessions
from runtime.backends.per_task import PerTaskBackend, PriorAlone, Runner, available_cores
from runtime.bundle.contents import Bundle
from runtime.errors import BackendError


class CpuBackend(PerTaskBackend):
    def __init__(self, bundle: Bundle, threads: int | None) -> None:
        manifest, threads = bundle.manifest, threads or available_cores()
        try:
            self.host = host = CompiledHost(threads)
        except (OSError, RuntimeError) as error:
            raise BackendError(f"its kernels cannot start ({error})") from error
        runners: dict[str, Runner] = {
            task.key: PriorAlone(bundle, task, host) for task in manifest.tasks if not task.grid
        }
        for grid in {task.grid for task in manifest.tasks}:
            if grid and manifest.operator:
                from runtime.backends.cpu.operator import CpuOperator
                from runtime.backends.cpu.with_operator import WithOperator

                operator = CpuOperator(manifest.operator, grid, threads)
                runners |= {t.key: WithOperator(bundle, t, operator, host) for t in manifest.tasks if t.grid == grid}
        for spec in manifest.forecasters:
            from runtime.backends.cpu.forecaster import FORCING, CpuForecaster

            if FORCING in (arrays := bundle.arrays_of(spec)):
                runners[spec.key] = CpuForecaster(spec, arrays, host, threads)
        others = [spec for spec in manifest.forecasters if spec.key not in runners]
        super().__init__(bundle, runners | forecaster_sessions(bundle, others, threads))
