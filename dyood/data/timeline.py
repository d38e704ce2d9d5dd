"""The map from times to snapshots."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from dyood.errors import InputError
from dyood.ops.states import MAX_SNAPSHOTS

EPOCH_UNITS = {"seconds": 1, "milliseconds": 10**3, "microseconds": 10**6, "nanoseconds": 10**9}

_HOUR, _DAY, _MONTH = 3600, 86_400, 2_629_746
_MONDAY = 4 * _DAY  # 1970-01-05
# name: (unit, step, a time at which a step starts)
_CALENDAR = {
    "year": ("month", 12, 0),
    "quarter": ("month", 3, 0),
    "month": ("month", 1, 0),
    "week": ("second", 7 * _DAY, _MONDAY),
    "day": ("second", _DAY, 0),
    "hour": ("second", _HOUR, 0),
}
_ENOUGH_SNAPSHOTS = 10
_SMALL_INTEGER_SPAN = 1000
_MOST_ROUND_STEPS = 30


@dataclass(frozen=True)
class Timeline:
    """Snapshot t covers ``[origin + t * step, origin + (t + 1) * step)``, where there are no cuts.

    Attributes:
        unit: of origin and step: "number" for plain times, or "second" or "month" since 1970 in UTC.
        format: how the edge table spelled its times.
        cuts: ascending times inside steps, each of which starts a further snapshot. A split by links needs them.

    Example:
        >>> timeline = Timeline(origin=2019)
        >>> timeline.snapshots(np.array([2019.0, 2022.0])).tolist(), timeline.names(2)
        ([0, 3], ['2019', '2020'])
    """

    unit: str = "number"
    origin: float = 0
    step: float = 1
    format: str = "number"
    cuts: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "cuts", tuple(self.cuts))  # JSON gives a list

    @classmethod
    def fit(
        cls, times: np.ndarray, time_format: str, every: str | float | Callable[[np.ndarray, str], Timeline] | None
    ) -> Timeline:
        """The timeline that starts at the earliest of ``times``: plain numbers, or else seconds since 1970."""
        if callable(every):
            return every(times, time_format)
        first, name = float(times.min()), str(every).strip().lower()
        if time_format == "number":
            if name == "year" and are_years(times):
                return cls(origin=math.floor(first))
            if name in _CALENDAR:
                raise InputError(
                    f"--every {name} needs dates, but the times are plain numbers from {first:.15g} to "
                    f"{times.max():.15g}; give --every NUMBER, or their unit, as in --time-format seconds"
                )
            return cls(origin=first, step=_round_step(times) if every is None else _positive(every))
        if every is None:
            return cls._sensible(times, time_format)
        if name in _CALENDAR:
            return cls._calendar(name, first, time_format)
        if time_format in EPOCH_UNITS:
            return cls("second", first, _positive(every) / EPOCH_UNITS[time_format], time_format)
        return replace(cls._calendar("day", first, time_format), step=_positive(every) * _DAY)

    @classmethod
    def _calendar(cls, name: str, first: float, time_format: str) -> Timeline:
        unit, step, start = _CALENDAR[name]
        steps = int(cls(unit, start, step).snapshots(np.array([first]))[0])
        return cls(unit, start + steps * step, step, time_format)

    @classmethod
    def _sensible(cls, times: np.ndarray, time_format: str) -> Timeline:
        """The longest calendar step that fills enough snapshots, or else as many as a shorter step would."""
        hours = np.unique(np.floor(times / _HOUR)) * _HOUR
        names = [name for name in _CALENDAR if name != "hour" or hours[-1] - hours[0] < 3 * _DAY]
        timelines = [cls._calendar(name, hours[0], time_format) for name in names]
        return max(timelines, key=lambda line: min(len(np.unique(line.snapshots(hours))), _ENOUGH_SNAPSHOTS))

    def snapshots(self, times: np.ndarray) -> np.ndarray:
        """The snapshot of each time, which is negative before the origin."""
        steps = self._steps(times)
        return steps + np.searchsorted(self.cuts, times, side="right") if self.cuts else steps

    def _steps(self, times: np.ndarray) -> np.ndarray:
        if self.unit == "month":
            times = np.floor(times).astype(np.int64).view("datetime64[s]").astype("datetime64[M]").view(np.int64)
        steps = (times - self.origin) / self.step
        if self.step % 1 or self.origin % 1:
            steps += 1e-9  # 0.3 / 0.1 falls just short of 3.
        return np.floor(steps, out=steps).clip(-(2**62), 2**62, out=steps).astype(np.int64)

    def starts(self, snapshots: np.ndarray) -> np.ndarray:
        """The time at which each snapshot starts."""
        cut = self.snapshots(np.array(self.cuts, float))
        starts = self.origin + self.step * (snapshots - np.searchsorted(cut, snapshots, side="right"))
        if self.unit == "month":
            starts = starts.astype(np.int64).view("datetime64[M]").astype("datetime64[s]").view(np.int64)
        starts = starts.astype(float)
        for snapshot, time in zip(cut, self.cuts, strict=True):
            starts[snapshots == snapshot] = time
        return starts

    @property
    def duration(self) -> float:
        """The length of a step, on average."""
        return self.step * (_MONTH if self.unit == "month" else 1)

    def share_passed(self, time: float, snapshot: int) -> float:
        """How much of a snapshot lies before a time, from 0 to 1."""
        bounds = self.starts(np.array([snapshot, snapshot + 1]))
        return float(np.clip(round((time - bounds[0]) / (bounds[1] - bounds[0]), 9), 0, 1))

    def count(self, times: np.ndarray) -> int:
        """The number of snapshots up to the latest of ``times``."""
        count = int(self.snapshots(times.max(keepdims=True))[0]) + 1
        if count > MAX_SNAPSHOTS:
            raise InputError(
                f"times from {self._spell(self.origin)} to {self.spell(float(times.max()))} in steps of "
                f"{self.step_name} make {count:,} snapshots, over the limit of {MAX_SNAPSHOTS:,}; "
                "give a longer step with --every, or correct the stray times"
            )
        return count

    @property
    def step_name(self) -> str:
        for name, (unit, step, _) in _CALENDAR.items():
            if (unit, step) == (self.unit, self.step):
                return f"1 {name}"
        if self.unit == "number":
            return f"{self.step:.15g}"
        return f"{self.step:.15g} s" if self.step % _DAY else f"{self.step / _DAY:.15g} days"

    def names(self, count: int) -> list[str]:
        """The first ``count`` snapshots, each named by its start."""
        names = [self._spell(self.origin + index * self.step) for index in range(count)]
        for snapshot, time in zip(self.snapshots(np.array(self.cuts, float)), self.cuts, strict=True):
            names.insert(snapshot, self.spell(time))
        return names[:count]

    def spell(self, time: float) -> str:
        """A time as a message shows it."""
        return f"{time:.15g}" if self.unit == "number" else str(np.datetime64(math.floor(time), "s"))

    def _spell(self, start: float) -> str:
        if self.unit == "month":
            year, month = divmod(int(start) + 1970 * 12, 12)
            return {12: f"{year}", 3: f"{year}-Q{month // 3 + 1}"}.get(int(self.step), f"{year}-{month + 1:02}")
        whole_days = self.unit == "second" and not (self.step % _DAY or self.origin % _DAY)
        return self.spell(start).partition("T")[0] if whole_days else self.spell(start)


def are_years(times: np.ndarray) -> bool:
    return bool(times.min() >= 1000 and times.max() < 3000)


def _round_step(times: np.ndarray) -> float:
    span = float(times.max() - times.min())
    if span == 0 or are_years(times) or (span <= _SMALL_INTEGER_SPAN and (times == np.floor(times)).all()):
        return 1
    power = math.floor(math.log10(span / _MOST_ROUND_STEPS))
    steps = (float(f"{digit}e{power}") for digit in (1, 2, 5, 10, 20))
    return next(step for step in steps if span / step < _MOST_ROUND_STEPS)


def _positive(every: str | float) -> float:
    try:
        step = float(every)
    except ValueError:
        step = math.nan
    if not 0 < step < math.inf:
        raise InputError(f"--every must be event, {', '.join(reversed(_CALENDAR))} or a positive number, got {every!r}")
    return step
