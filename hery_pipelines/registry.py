"""Loads the deployment's declarations, and finds them by name."""

import hashlib
import importlib
import importlib.util
import inspect
import pkgutil
import sys
import traceback
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import ModuleType
from typing import TypeVar

from hery_pipelines.errors import DeclarationError, UnknownResourceError
from hery_pipelines.messages import suggestion
from hery_pipelines.resource import Declaration, Export, Exportable, Importable, Resource, fields_of, scope_of
from hery_pipelines.settings import load_settings

T = TypeVar("T")


class Registry:
    """Declarations by name. An `Importable` and an `Exportable` may share one."""

    def __init__(self, declarations: Iterable[Declaration]) -> None:
        self.imports: dict[str, Resource | Importable] = {}
        self.exports: dict[str, Resource | Exportable | Export] = {}
        for declaration in declarations:
            if not _is_declaration(declaration):
                raise DeclarationError(f"{declaration!r} is no Resource, Export, Importable or Exportable.")
            if not isinstance(declaration, Export):
                fields_of(declaration)
            if isinstance(declaration, Resource | Importable):
                _add(self.imports, declaration.name, declaration)
            if isinstance(declaration, Resource | Export) or (
                isinstance(declaration, Exportable) and not scope_of(declaration)
            ):
                _add(self.exports, declaration.name, declaration)

    @property
    def names(self) -> list[str]:
        return sorted({*self.imports, *self.exports})

    @property
    def resources(self) -> list[Resource]:
        return [each for each in self.imports.values() if isinstance(each, Resource)]

    @property
    def stated_formats(self) -> list[str]:
        options = [each.options for each in self.exports.values() if isinstance(each, Resource | Export)]
        return [each.format for each in options if each and each.format]

    def importable(self, name: str) -> Resource | Importable:
        return _get(self.imports, name, "import")

    def exportable(self, name: str) -> Resource | Exportable | Export:
        return _get(self.exports, name, "export")


def load_registry(location: str | None = None) -> Registry:
    """Loads the top-level declarations of a folder, file or module: by default the one in `HERY_RESOURCES`."""
    location = location or load_settings().resources
    try:
        modules = _import_all(location)
    except DeclarationError:
        raise
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
        origin = f"{frames[-1].filename}, line {frames[-1].lineno}" if frames else location
        raise DeclarationError(f"The declarations do not load. {origin}: {type(error).__name__}: {error}") from error
    return Registry(value for module in modules for value in vars(module).values() if _is_declaration(value))


def _is_declaration(value: object) -> bool:
    # A class with the right attributes satisfies a protocol too, and so does `sa.func`, which has any attribute.
    is_named = inspect.getattr_static(value, "name", None) is not None
    return is_named and not isinstance(value, type | ModuleType) and isinstance(value, Declaration)


def _add(named: dict[str, T], name: str, declaration: T) -> None:
    if named.setdefault(name, declaration) is not declaration:
        raise DeclarationError(f'Two declarations are named "{name}". Give one of them another name.')


def _get(named: Mapping[str, T], name: str, verb: str) -> T:
    if name not in named:
        known = f"There are: {', '.join(sorted(named))}." if named else "HERY_RESOURCES holds no declaration."
        raise UnknownResourceError(f'There is nothing named "{name}" to {verb}.{suggestion(name, named)} {known}')
    return named[name]


def _import_all(location: str) -> list[ModuleType]:
    _add_to_sys_path(Path.cwd())  # Declarations import the application's models from the project's root.
    importlib.invalidate_caches()
    path = Path(location).expanduser().resolve()
    if path.is_file():
        return [importlib.import_module(f"{_package_at(path.parent)}.{path.stem}")]
    name = _package_at(path) if path.is_dir() else location
    try:
        root = importlib.import_module(name)
    except (ModuleNotFoundError, TypeError) as error:
        if isinstance(error, ModuleNotFoundError) and not f"{name}.".startswith(f"{error.name}."):
            raise
        raise DeclarationError(
            f'There is no folder or module "{location}" to take declarations from. '
            "Run this in the project's root, set HERY_RESOURCES, or start a project with `hery init`."
        ) from None
    members = pkgutil.iter_modules(getattr(root, "__path__", []))
    return [root, *(importlib.import_module(f"{name}.{each.name}") for each in members if each.name[0] != "_")]


def _package_at(folder: Path) -> str:
    """Returns an importable name for a folder. It prefers the application's own, so that no module loads twice."""
    root = folder.parent
    while (root / "__init__.py").exists():
        root = root.parent
    _add_to_sys_path(root)
    if not (folder / "__init__.py").exists():
        _add_to_sys_path(folder)  # Loose files import one another by their bare names.
    bases = [Path.cwd(), root] if Path.cwd() in folder.parents else [root]
    for name in (".".join(folder.relative_to(base).parts) for base in bases):
        try:
            spec = importlib.util.find_spec(name)
        except (ImportError, ValueError):
            continue
        if spec and [Path(each).resolve() for each in spec.submodule_search_locations or ()] == [folder]:
            return name
    # Another package has the folder's name.
    name = f"_hery_resources_{hashlib.sha256(bytes(folder)).hexdigest()[:12]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, folder / "__init__.py")
        assert spec and spec.loader
        sys.modules[name] = package = importlib.util.module_from_spec(spec)
        if (folder / "__init__.py").exists():
            spec.loader.exec_module(package)
    return name


def _add_to_sys_path(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
