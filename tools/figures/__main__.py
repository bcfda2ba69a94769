from __future__ import annotations

from pathlib import Path

import click

from tools.figures import CHART, PERFORMANCE, README, chart, runs, summary
from tools.figures.markdown import with_rows


@click.command()
@click.argument("folder", required=False, type=click.Path(exists=True, path_type=Path))
def main(folder: Path | None) -> None:
    """Rewrites the means and the chart, after taking the cases from the runs in FOLDER."""
    page = PERFORMANCE.read_text()
    for heading, rows in runs.tables(folder) if folder else ():
        page = with_rows(page, heading, rows)
        click.echo(f"{heading}: {len(rows)} rows")
    PERFORMANCE.write_text(summary.in_performance(page))
    README.write_text(summary.in_readme(README.read_text(), page))
    chart.draw(summary.headline(page), CHART)


if __name__ == "__main__":
    main()
