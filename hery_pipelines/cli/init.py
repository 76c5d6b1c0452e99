"""The command that starts a project."""

import re
import shlex
from importlib.resources import files
from pathlib import Path

import click

from hery_pipelines.settings import load_settings

_WORKSPACE = "load_from:\n  - python_module: hery_pipelines.orchestration.location\n"
_IGNORED = (".hery/", ".env", ".tmp_dagster_home*/", "/uploads/", "/exports/")


@click.command()
def init() -> None:
    """Start a project in this folder.

    It writes an example declaration with a sample file, Dagster's two files and a .gitignore. Whatever is there
    already is left as it is.
    """
    location = load_settings().resources
    folder = Path(location).expanduser()
    sample = folder / "samples" / "contacts.csv"
    if has_example := _wants_example(location, folder):
        _create(folder / "__init__.py", "")  # Without it, any installed package of this name would win.
        _create(folder / "example.py", _package_text("cli/starter/example.py"))
        _create(sample, _package_text("cli/starter/contacts.csv"))
    else:
        click.echo(f"Wrote no example, since the declarations are to be in {location}.")
    if _is_dagster_project():
        # Either file alone would change what `dagster dev` loads here, or where it keeps its history.
        click.echo("Kept this folder's Dagster configuration.")
    else:
        _create(Path("workspace.yaml"), _WORKSPACE)
        _create(Path("dagster.yaml"), _package_text("orchestration/dagster.yaml"))
    _write_gitignore()
    first = f"hery import contacts {shlex.quote(str(sample))}" if has_example else "hery check"
    click.echo(f"\nNext:\n  {first}\n  hery dev")


def _wants_example(location: str, folder: Path) -> bool:
    """Whether the location is a folder without code. A file or a dotted module belongs to the application."""
    if folder.is_dir():
        return not any(each.name != "__init__.py" or each.stat().st_size for each in folder.rglob("*.py"))
    is_module = folder.name == location and "." in location
    return not (is_module or folder.suffix == ".py" or folder.exists() or Path(f"{folder}.py").exists())


def _is_dagster_project() -> bool:
    names = ("workspace.yaml", "dagster.yaml", "dg.toml")
    declared = re.search(r"^\[tool\.(dagster|dg)\b", _read_if_present(Path("pyproject.toml")), re.MULTILINE)
    return bool(declared) or any(Path(name).exists() for name in names)


def _write_gitignore() -> None:
    path = Path(".gitignore")
    present = {line.strip("/ ") for line in _read_if_present(path).splitlines()}
    missing = [line for line in _IGNORED if line.strip("/") not in present]
    if not _create(path, "\n".join(("__pycache__/", *_IGNORED, ""))) and missing:
        click.echo(f"  To keep data and passwords out of git, add to it: {' '.join(missing)}")


def _create(path: Path, text: str) -> bool:
    """Writes a file unless it exists, and returns whether it did."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        click.echo(f"Kept {path}.")
        return False
    click.echo(f"Wrote {path}.")
    return True


def _package_text(name: str) -> str:
    return files("hery_pipelines").joinpath(name).read_text("utf-8")


def _read_if_present(path: Path) -> str:
    return path.read_text("utf-8", "replace") if path.is_file() else ""


COMMANDS = [init]
