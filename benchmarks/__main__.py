"""Starts PostgreSQL, runs the suites round by round, and prints the figures as a Markdown table."""

import tempfile
from pathlib import Path
from statistics import median

import click

from benchmarks.bench import Bench, Sample
from benchmarks.cases import API_IMPORT, FIRST_IMPORT, PEERS, SUITES
from benchmarks.chart import bar_chart
from benchmarks.server import HOW_TO_GET, find_binaries, running_server

OWN = "hery-pipelines"


def ratios(samples: list[Sample]) -> list[float]:
    return [each.timing.seconds / each.baseline_seconds for each in samples if each.baseline_seconds]


def table_line(samples: list[Sample]) -> str:
    first, found = samples[0], ratios(samples)
    peak = max((each.timing.megabytes or 0) for each in samples)
    cells = [
        first.case,
        f"{median(each.timing.seconds for each in samples):.2f}",
        f"{first.baseline}, {median(each.baseline_seconds for each in samples):.2f}" if found else "",
        f"{median(found):.2f}" if found else "",
        f"{min(found):.2f}–{max(found):.2f}" if len(found) > 1 else "",
        f"{peak:.0f}" if peak else "",
    ]
    return f"| {' | '.join(cells)} |"


@click.command()
@click.argument("suites", nargs=-1, type=click.Choice([*SUITES, "all"]))
@click.option("--rows", default=200_000, show_default=True)
@click.option("--rounds", default=7, show_default=True)
@click.option("--chart", type=click.Path(path_type=Path), help="Write the first import beside the peers, as SVG.")
def main(suites: tuple[str, ...], rows: int, rounds: int, chart: Path | None) -> None:
    """Time imports and exports beside their baselines. By default, `api`, `targets` and `workbooks`."""
    if (binaries := find_binaries()) is None:
        raise click.ClickException(HOW_TO_GET)
    samples: dict[str, list[Sample]] = {}
    charted = {API_IMPORT: f"{OWN}, API schema", FIRST_IMPORT: f"{OWN}, plain schema"}
    with tempfile.TemporaryDirectory() as folder, running_server(binaries) as server, server.database() as url:
        bench = Bench(url, binaries / "psql", Path(folder))
        for number in range(1, rounds + 1):
            for suite in SUITES if "all" in suites else suites or ("api", "targets", "workbooks"):
                for sample in SUITES[suite](bench, rows):
                    samples.setdefault(sample.case, []).append(sample)
                    charted |= {sample.case: sample.case} if suite in PEERS else {}
                    click.echo(f"Round {number}: {table_line([sample])}", err=True)
    click.echo("| Case | Seconds | Baseline, seconds | Median ratio | Range | Peak MB |\n" + "| --- " * 6 + "|")
    click.echo("\n".join(map(table_line, samples.values())))
    if chart:
        bars = {label: median(ratios(samples[case])) for case, label in charted.items() if case in samples}
        chart.write_text(bar_chart(f"Loading {rows:,} rows: time as a multiple of COPY's", {"COPY": 1, **bars}, OWN))


main()
