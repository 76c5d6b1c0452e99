"""Computes the period that a named export covers."""

import time
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from hery_pipelines.errors import DeclarationError, OptionsError
from hery_pipelines.resource import QUERIES, Export, Exportable, Resource

CLOCK_SLACK_SECONDS = 30
"""How far a worker's clock may lag behind the daemon's."""
_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}


def covers_period(export: Export) -> bool:
    """Whether its source is a function of a period's start and end."""
    return not isinstance(export.source, (*QUERIES, Resource, Exportable))


def cron_line(export: Export) -> str:
    line = export.schedule or "@daily"
    return _NICKNAMES.get(line, line)


def _as_dagster_reads_it(line: str) -> str:
    """Rewrites a cron line so that cronsim reads it as Dagster does.

    They differ where a part starts with a star: when the clocks change, and when both day and weekday are given.
    """
    parts = line.split()
    if len(parts) != 5:
        raise CronSimError("it does not have five parts")
    minute, hour, day, month, weekday = parts
    if hour in ("*", "*/1", "0-23"):
        hour = "*"
    else:
        minute, hour = minute.replace("*", "0-59"), hour.replace("*", "0-23")
    return " ".join([minute, hour, day.replace("*/", "1-31/"), month, weekday.replace("*/", "0-6/")])


def period_of(export: Export, moment: datetime | None = None) -> tuple[datetime, datetime]:
    """Returns the last whole period at `moment`, between two ticks of the schedule. The default is yesterday."""
    just_after = (moment or datetime.now(UTC)).astimezone(UTC) + timedelta(seconds=1)
    try:
        line = _as_dagster_reads_it(cron_line(export))
        ticks = CronSim(line, just_after.astimezone(ZoneInfo(export.timezone)), reverse=True)
        end = next(ticks)
        return next(tick for tick in ticks if tick.timestamp() < end.timestamp()), end
    except (CronSimError, StopIteration) as error:
        raise DeclarationError(
            f'The schedule of "{export.name}" is not a cron line that ever comes due ({error}). '
            'Write minute, hour, day, month and weekday, as in "0 6 * * 1".'
        ) from None


def wait_for_period(export: Export, moment: datetime) -> None:
    """Waits until the period of an export at `moment` has ended. Raises if that is more than a few seconds away."""
    _, end = period_of(export, moment)
    if (seconds := end.timestamp() - time.time()) > CLOCK_SLACK_SECONDS:
        raise OptionsError(
            f"The period of {export.name} ends at {end:%Y-%m-%d %H:%M %Z}, so it cannot be exported yet. "
            "Launch it then, or leave due out to export the last period that has ended."
        )
    time.sleep(max(seconds, 0))
