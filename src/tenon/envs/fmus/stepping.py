"""The two ways to advance an FMU: by its own solver, or by FMPy's CVode."""

import ctypes
import math
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

from fmpy import fmi2, fmi3
from fmpy.fmi1 import FMICallException

from tenon.envs.fmus.description import Description, Variable
from tenon.envs.fmus.instance import Instance, Port

_USUAL_TOLERANCE = 1e-6
_MOST_SOLVER_STEPS = _MOST_EVENTS = 100_000


class CoSimulation(Instance):
    kinds = fmi2.FMU2Slave, fmi3.FMU3Slave

    def __init__(self, description: Description, substeps: int) -> None:
        super().__init__(description, description.model.coSimulation)
        self.substeps = substeps
        # FMPy's own doStep would make these anew at every step.
        self._stops = ctypes.c_bool()
        answers = ctypes.c_bool(), self._stops, ctypes.c_bool(), ctypes.c_double()
        self._answers = [ctypes.pointer(each) for each in answers]

    def advance(self, time: float, span: float, inputs: Port, values: Sequence[float]) -> bool:
        inputs.write(values)
        step, fmu = span / self.substeps, self.fmu
        if self.description.is_fmi_3:
            for n in range(self.substeps):
                fmu.fmi3DoStep(fmu.component, time + n * step, step, True, *self._answers)
                if self._stops:
                    return True
            return False
        try:
            for n in range(self.substeps):
                fmu.fmi2DoStep(fmu.component, time + n * step, step, True)
        except FMICallException as error:
            if error.status == fmi2.fmi2Discard and fmu.getBooleanStatus(fmi2.fmi2Terminated):
                return True
            raise
        return False


class ModelExchange(Instance):
    kinds = fmi2.FMU2Model, fmi3.FMU3Model

    def __init__(self, description: Description, longest_step: float) -> None:
        super().__init__(description, description.model.modelExchange)
        self._longest_step = longest_step
        self._solver: Any = None
        """It serves every simulation, since FMPy doesn't free all of a solver's memory."""
        self._next_event = math.inf
        self._errors: list[Exception] = []

    def begin(self, time: float, starts: Mapping[Variable, Any]) -> None:
        super().begin(time, starts)
        self._errors.clear()
        if self._settle():
            raise RuntimeError("it asked to stop")
        self._solver = self._solver or self._new_solver(time)

    def advance(self, time: float, span: float, inputs: Port, values: Sequence[float]) -> bool:
        fmu, end, slack = self.fmu, time + span, 1e-9 * span
        # The inputs jump, which is an event to the model and to the solver.
        fmu.enterEventMode()
        inputs.write(values)
        for _ in range(_MOST_EVENTS):
            if self._settle():
                return True
            if time >= end - slack:
                return False
            self._solver.reset(time)
            goal = self._next_event if self._next_event < end - slack else end
            has_root, _, time = self._solver.step(time, goal)
            if self._errors:
                raise self._errors[0]
            fmu.setTime(time)
            has_event, stops = fmu.completedIntegratorStep()
            if stops or not (has_root or has_event or time >= self._next_event - slack):
                return bool(stops)
            fmu.enterEventMode()
        raise RuntimeError(f"it had {_MOST_EVENTS:,} events in one period")

    def _settle(self) -> bool:
        """Handles an event, and returns whether the FMU asks to stop."""
        fmu = self.fmu
        update = fmu.updateDiscreteStates if self.description.is_fmi_3 else fmu.newDiscreteStates
        for _ in range(_MOST_EVENTS):
            is_unsettled, stops, _, _, has_a_time, time = update()
            if stops:
                return True
            if not is_unsettled:
                self._next_event = time if has_a_time else math.inf
                fmu.enterContinuousTimeMode()
                return False
        raise RuntimeError("its discrete states never settled")

    def _new_solver(self, time: float) -> Any:
        from fmpy.sundials import CVodeSolver

        fmu, model, errors = self.fmu, self.description.model, self._errors
        is_fmi_3 = self.description.is_fmi_3

        def noting(call: Callable[..., Any]) -> Callable[..., None]:
            """An exception can't pass through the solver, which would go on with stale values."""

            def noted(*arguments: Any) -> None:
                try:
                    call(*arguments)
                except FMICallException as error:
                    errors.append(error)

            return noted

        return CVodeSolver(
            nx=model.numberOfContinuousStates,
            nz=model.numberOfEventIndicators,
            get_x=fmu.getContinuousStates,
            set_x=noting(fmu.setContinuousStates),
            get_dx=noting(fmu.getContinuousStateDerivatives if is_fmi_3 else fmu.getDerivatives),
            get_z=noting(fmu.getEventIndicators if model.numberOfEventIndicators else _nothing),
            get_nominals=fmu.getNominalsOfContinuousStates,
            set_time=noting(fmu.setTime),
            input=SimpleNamespace(apply=_nothing),
            startTime=time,
            maxStep=self._longest_step,
            relativeTolerance=self.description.experiment("tolerance") or _USUAL_TOLERANCE,
            maxNumSteps=_MOST_SOLVER_STEPS,
        )


def _nothing(*_: Any) -> None:
    pass
