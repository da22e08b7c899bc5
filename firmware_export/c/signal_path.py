"""The signal path as C statements, in either precision. `templates/path.c.jinja` lays them out."""

from collections.abc import Iterable
from typing import NamedTuple

from edgeevo.core.model.signal_stages import PlacedStage, Stage
from edgeevo.core.model.wiring import Commands, Wiring
from edgeevo.firmware_export.c.syntax import c_expression, literal
from edgeevo.firmware_export.formulas import calls_in, stage_expression
from edgeevo.firmware_export.int16.policy import Controller, FixedPolicy
from edgeevo.firmware_export.int16.stage import CScope


def signal_name(wiring: Wiring, signal: int) -> str:
    """Return the C that reads a signal."""
    return f"observation[{signal}]" if signal < len(wiring.observations) else f"signal{signal}"


class StageCode(NamedTuple):
    """The C for one stage: `signal` is set to `value`, and then the `updates` are made."""

    signal: int
    value: str
    updates: list[str]
    used: bool  # if not, it is there only to keep the state as the host does


class PathCode:
    """Writes the C for a path, given the signals that features `read`.

    Attributes:
        stages: The C for each stage.
        limits: For each command with a rate limit, the C for its limited value.
        called: The functions that all of this calls.
        read: The signals that features or stages read.
        kept: How many numbers the stages keep between steps.
        safe: The safe action, as literals.
        reads_progress: Whether the stages read `progress`.
    """

    def __init__(self, controller: Controller, prefix: str, read: Iterable[int]) -> None:
        wiring, self._prefix = controller.wiring, prefix
        fixed = controller.path if isinstance(controller, FixedPolicy) else None
        self._wiring, self.called = wiring, dict[str, None]()
        self.kept = sum(stage.state_size for stage in wiring.derived)
        self.safe = [*map(str, fixed.safe)] if fixed else [*map(literal, wiring.action.safe_action)]
        self.read = {*read, *(source for stage in wiring.derived for source in stage.sources)}

        self.stages = []
        stages = zip(wiring.derived, wiring.placed_stages, wiring.state_offsets, strict=True)
        for index, (stage, placed, offset) in enumerate(stages):
            signal = len(wiring.observations) + index
            if fixed:  # its functions update their own state
                state = f"&{self._row(wiring.signal_count + offset)}", stage.state_size
                scope = CScope(self._call, self._row, self._last_action, *state)
                value, updates = fixed.derived[index].c_expression(scope), list[str]()
            else:
                value, updates = self._float_stage(stage, placed)
            self.stages.append(StageCode(signal, value, updates, signal in self.read))
        self.reads_progress = bool(self.kept) or "recall" in self.called

        self.limits: dict[int, str] = {}
        actuators = wiring.action.actuators if isinstance(wiring.action, Commands) else ()
        for index, actuator in enumerate(actuators):
            if actuator.most_change:
                most = fixed.most_change[index] if fixed else literal(actuator.most_change)
                last = self._last_action(index)
                self.limits[index] = self._call("slew", f"action[{index}]", last, most)

    def _float_stage(self, stage: Stage, placed: PlacedStage) -> tuple[str, list[str]]:
        expression = stage_expression(
            type(stage), [*map(self._row, placed.rows), *placed.parameters]
        )
        self.called |= dict.fromkeys(calls_in(expression))
        updates = []
        for signal, first_row, length in placed.delay_lines:
            line, newest = self._row(first_row), self._row(signal)
            if length == 1:
                updates.append(f"{line} = {newest}")
            else:
                updates.append(self._call("delay", "progress", f"&{line}", length, newest))
        return c_expression(expression, self._prefix), updates

    def _row(self, row: int) -> str:
        """Return the C for a signal or a number of the state, by its row in a PlacedStage."""
        offset, actions = row - self._wiring.signal_count, self._wiring.action.size
        if offset < 0:
            return signal_name(self._wiring, row)
        if offset > actions:
            return f"state->path.kept[{offset - 1 - actions}]"
        return f"state->path.action[{offset - 1}]" if offset else "progress"

    def _last_action(self, index: int) -> str:
        return self._call("recall", "progress", f"state->path.action[{index}]", self.safe[index])

    def _call(self, function: str, *arguments: object) -> str:
        self.called[function] = None
        return f"{self._prefix}_{function}({', '.join(map(str, arguments))})"
