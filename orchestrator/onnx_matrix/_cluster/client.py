"""Hands each model to a worker that has the platform and devices for it, and stores cells as they arrive."""

from __future__ import annotations

import contextlib
import dataclasses
import logging
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib import metadata
from typing import Any

from onnx_matrix._cluster import worker
from onnx_matrix._cluster.parts import Parts
from onnx_matrix._cluster.shipping import Shipment
from onnx_matrix._cluster.worker import Abilities, Outcome
from onnx_matrix._execute.cells import conclude, unrun_cell
from onnx_matrix._plan.lockfile import read_lock
from onnx_matrix._plan.model_files import ModelSpec
from onnx_matrix._plan.plan import Plan
from onnx_matrix._plan.targets import Resolver, Target, can_run
from onnx_matrix._sessions.variants import prepared
from onnx_matrix._sweep.fingerprints import of_subject, of_targets
from onnx_matrix._sweep.sweep import Store, Sweep, Work
from onnx_matrix._system.errors import BadInput, EnvError, Error, MatrixError
from onnx_matrix._system.host import platform_name
from onnx_matrix._system.processors import NATIVE, host_processor
from onnx_matrix._system.text import counted, one_line, scrub
from onnx_matrix_schemas.cells import Cell, Status
from onnx_matrix_schemas.secrets import redact

_ATTEMPTS = 3
_POLL_S = 0.2


@dataclass(eq=False)
class _Model:
    spec: ModelSpec
    left: list[Target]
    """The targets that have no cell yet."""
    attempts: int = 0
    parts: Parts | None = None
    """Set when it is first sent. Each part of a split workload is a _Model of its own."""
    part: int = 0


@contextlib.contextmanager
def connected(address: str, tls: dict[str, str]) -> Iterator[Any]:
    try:
        import distributed
    except ImportError:
        raise MatrixError(
            '--scheduler needs Dask: install onnx-matrix with its extra, as in pip install ".[cluster]"'
        ) from None
    dask: Any = distributed
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    client = dask.Client.__new__(dask.Client)
    try:
        security = dask.Security(**tls, require_encryption=True) if tls else None
        client.__init__(address, security=security, timeout=15, set_as_default=False)
    except Exception as error:
        # Otherwise its finaliser waits half a minute for a connection that never was.
        client.status, client._Client__loop = "closed", None
        said = one_line(str(error), 200)
        raise MatrixError(
            f"--scheduler {redact(address)}: no connection ({said}); check the address and the TLS options"
        ) from None
    with client, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        yield client


class Dispatcher:
    def __init__(self, client: Any, patience_s: float, plan: Plan, sweep: Sweep, store: Store) -> None:
        self._client, self._patience_s, self._plan, self._sweep, self._store = client, patience_s, plan, sweep, store
        self._progress = sweep.lab.progress
        self._workers: dict[str, Abilities | None] = {}
        self._running: dict[str, tuple[_Model, Any]] = {}
        self._waiting: list[_Model] = []
        self._absent: set[tuple[Abilities, str]] = set()
        """Targets whose runtime found no device on such a worker, as where the GPU is of another maker."""
        self._by_platform = {(platform_name(), host_processor()): {target.id: target for target in plan.targets}}

    def run(self, work: Work) -> None:
        self._waiting = [_Model(spec, list(targets)) for spec, targets in work if isinstance(spec, ModelSpec)]
        for model in list(self._waiting):
            for target in [target for target in model.left if target.info.error]:
                self._give_up(model, [target], "env_error", str(target.info.error))
        last_fit = time.monotonic()
        while self._waiting or self._running:
            self._survey()
            self._collect()
            self._dispatch()
            self._progress.status(
                f"running on {counted(len(self._running), 'worker')}, {len(self._waiting):,} models waiting"
            )
            if any(self._fits(t, self._usable()) for model in self._waiting for t in model.left) or (
                self._running and not self._waiting
            ):
                last_fit = time.monotonic()
            elif not self._running and time.monotonic() - last_fit > self._patience_s:
                self._abandon()
            time.sleep(_POLL_S)

    def _usable(self) -> list[Abilities]:
        return [able for able in self._workers.values() if able]

    def _survey(self) -> None:
        try:
            present = self._client.scheduler_info(n_workers=-1)["workers"]
        except Exception:
            raise Error("the scheduler was lost. Finished cells are stored; start it again, and use --resume") from None
        self._workers = {address: able for address, able in self._workers.items() if address in present}
        for address in present.keys() - self._workers.keys():
            try:
                able = self._client.run(worker.abilities, workers=[address])[address]
            except OSError:
                continue
            except Exception:
                able = None
            if able is None or able.version != metadata.version("onnx-matrix"):
                self._progress.notice(f"The worker {address} lacks this version of onnx-matrix, and gets no work.")
                self._workers[address] = None
            else:
                declared = {name.lower() for name in present[address].get("resources", {})}
                self._workers[address] = dataclasses.replace(able, devices=able.devices | declared)

    def _on(self, able: Abilities, target: Target) -> Target | None:
        """The target as resolved for a worker's platform, if the worker can run it."""
        if (kind := (able.platform, able.processor)) not in self._by_platform:
            lock = read_lock(self._plan.file.path)
            resolver = Resolver(self._plan.file, able.platform, lock, for_this_host=False, processor=able.processor)
            self._by_platform[kind] = {other.id: other for other in resolver.targets()}
        found = self._by_platform[kind].get(target.id)
        is_able = able.suit(target) and (able, target.id) not in self._absent
        return found if found and can_run(found) and is_able else None

    def _takes(self, able: Abilities, target: Target) -> bool:
        """A worker emulates a processor only if none is that processor, and only on Linux."""
        if not (found := self._on(able, target)) or not found.info.emulated:
            return bool(found)
        real = (other for other in self._usable() if not other.processor.emulates(target.info.processor))
        return able.platform == "linux" and not any(self._on(other, target) for other in real)

    def _fits(self, target: Target, workers: list[Abilities]) -> bool:
        return any(self._takes(able, target) for able in workers)

    def _dispatch(self) -> None:
        measure = self._plan.matrix.measure
        for address, able in list(self._workers.items()):
            busy_hosts = {other.host for name in self._running if (other := self._workers.get(name))}
            # A check beside another task's timing would spoil it, so a host takes one timed task at a time.
            if (
                not able
                or address in self._running
                or ((measure.latency or measure.profile) and able.host in busy_hosts)
            ):
                continue
            if model := next(
                (item for item in self._waiting if any(self._takes(able, target) for target in item.left)), None
            ):
                self._waiting.remove(model)
                self._send(model, address, able)
                self._workers[address] = self._workers.pop(address)  # To the back of the line.

    def _split(self, model: _Model) -> Parts:
        if model.parts is None:
            model.parts = Parts(prepared(model.spec, self._sweep.lab), len(self._usable()))
            self._waiting[:0] = [
                _Model(model.spec, list(model.left), 0, model.parts, part) for part in range(1, model.parts.count)
            ]
        return model.parts

    def _send(self, model: _Model, address: str, able: Abilities) -> None:
        # A baseline runs again beside each part of its candidates: latency is never compared across hosts.
        wanted = {
            name
            for target in model.left
            if self._takes(able, target)
            for name in (target.id, self._plan.baselines[target.id])
        }
        targets = [found for target in self._plan.targets if target.id in wanted and (found := self._on(able, target))]
        try:
            shipment = Shipment(model.spec, self._split(model).subjects(model.part), targets)
        except (BadInput, EnvError) as error:
            self._give_up(model, model.left, "bad_input" if isinstance(error, BadInput) else "env_error", str(error))
            return

        def submit(function: Callable[..., Any], *arguments: Any) -> Any:
            return self._client.submit(function, *arguments, workers=[address], pure=False)

        def call(function: Callable[..., Any], *arguments: Any) -> Any:
            future = submit(function, *arguments)
            while not future.done():
                if address not in self._client.nthreads():
                    raise ConnectionError("the worker was lost")
                time.sleep(0.02)
            return future.result(self._patience_s)

        try:
            shipment.deliver(call)
            self._running[address] = model, submit(worker.run_task, shipment.task(self._sweep, is_timed=not model.part))
        except Exception as error:
            self._retry(model, str(error))

    def _collect(self) -> None:
        for address, (model, future) in list(self._running.items()):
            if address in self._workers and not future.done():
                continue
            del self._running[address]
            try:
                if not future.done():
                    raise ConnectionError("the worker was lost")
                outcome = future.result(self._patience_s)
            except Exception as error:
                future.cancel()
                self._retry(model, str(error))
                continue
            self._sweep.warnings += outcome.warnings
            if able := self._workers.get(address):
                self._absent |= {(able, target) for target in outcome.absent}
                outcome.cells = [cell for cell in outcome.cells if cell.target not in outcome.absent]
            self._settle(model, outcome)

    def _retry(self, model: _Model, why: str) -> None:
        model.attempts += 1
        self._progress.notice(f"{model.spec.name} did not finish on a worker: {scrub(why)}.")
        self._waiting.insert(0, model)
        if model.attempts >= _ATTEMPTS:
            self._give_up(
                model, model.left, "env_error", f"{_ATTEMPTS} workers failed to run it; the last said: {scrub(why)}"
            )

    def _settle(self, model: _Model, outcome: Outcome) -> None:
        """Only a cell that is still owed is stored, so a task or a baseline that ran twice counts once."""
        owed, whole = {target.id: target for target in model.left}, []
        for part in (cell for cell in outcome.cells if cell.target in owed):
            target = owed.pop(part.target)
            if cell := model.parts.add(model.part, part, outcome.drafts.get(part.target)) if model.parts else part:
                whole.append(conclude(self._fingerprinted(cell, model, target), target, self._plan.matrix.known))
        self._store(whole, outcome.feeds | (model.parts.feeds if model.parts else {}))
        model.left = list(owed.values())
        self._waiting = [*(other for other in self._waiting if other is not model), *([model] if model.left else [])]

    def _fingerprinted(self, cell: Cell, model: _Model, target: Target) -> Cell:
        """Here, where it will be checked: a worker knows other paths, and only its own samples."""
        if not (model.parts and cell.host):
            return cell
        plan = self._plan
        found = of_subject(model.parts.whole, plan.matrix.measure, cell.host.id)
        return cell.model_copy(
            update={"fingerprint": found | of_targets(target, plan.target(plan.baselines[target.id]))}
        )

    def _give_up(self, model: _Model, targets: list[Target], status: Status, why: str) -> None:
        self._settle(model, Outcome([unrun_cell(model.spec.name, target, status, why) for target in targets]))

    def _abandon(self) -> None:
        there = sorted({f"{able.platform} {device}" for able in self._usable() for device in able.devices - {"auto"}})
        for model in list(self._waiting):
            for target in list(model.left):
                needs = f"{target.catalogue.platform if target.catalogue else ''} {target.info.device}".strip()
                needs += f" that {target.info.provider or target.info.runtime} can use"
                why = f"no worker has {needs}; available: {', '.join(there) or 'no worker'}"
                is_needed = target.entry.require_device or target.info.processor != NATIVE
                self._give_up(model, [target], "skipped" if there and not is_needed else "env_error", why)
