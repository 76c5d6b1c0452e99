"""Finds the code that a model runs when it is made, changed or saved."""

import inspect
from collections.abc import Callable, Container, Mapping, Sequence
from contextlib import suppress
from typing import Any

from sqlalchemy.orm import Mapper, QueryableAttribute, Session

from hery_pipelines.mapping.tables import ModelTables

FLUSH_EVENTS = ("before_insert", "after_insert", "before_update", "after_update")
DELETE_EVENTS = ("before_delete", "after_delete")
SESSION_EVENTS = (
    "before_attach", "after_attach", "transient_to_pending", "pending_to_persistent", "persistent_to_deleted",
    "before_flush", "after_flush", "after_flush_postexec", "before_commit", "after_commit",
)  # fmt: skip
_ATTRIBUTE_EVENTS = ("set", "append", "remove", "bulk_replace")
_CONFIGURATION_EVENTS = ("before_configured", "mapper_configured", "after_configured")
_LIBRARIES = ("sqlalchemy", "sqlmodel", "pydantic", "builtins")


def own_code(model: ModelTables) -> list[str]:
    """Names the application's code that runs when it saves one of the model's rows.

    Listeners may be registered until the mappers are configured. Call `register_listeners` first to find those too.
    """
    if (mapper := model.mapper) is None:
        return []
    found = ["inheritance"] if model.inherits else []
    if model.version_column is not None:
        found.append("a version counter")
    return [*found, *filling_code(mapper), *(f"a listener for {name}" for name in _events(mapper, DELETE_EVENTS))]


def filling_code(mapper: Mapper[Any]) -> list[str]:
    """Names the application's code that may give values to a row."""
    found = [f"a listener for {name}" for name in _events(mapper, FLUSH_EVENTS)]
    for each in mapper.self_and_descendants:
        found += [f"@validates for {name}" for name in each.validators]
        found += [f"a listener on {name}" for name in each.class_manager if _has_attribute_listener(each, name)]
    found += [f"its own {name}" for name, method in _special_methods(mapper).items() if _is_own(method)]
    if _listens(mapper.class_manager, "init"):
        found.append("a listener for init")
    return list(dict.fromkeys(found + [f"a Session listener for {name}" for name in session_events(Session())]))


def session_events(session: Session) -> list[str]:
    return [name for name in SESSION_EVENTS if _listens(session, name)]


def sessionmaker_events() -> list[str]:
    """Names the events for which some sessionmaker has a listener, and the `Session` class has none."""
    found, common = set(), session_events(Session())
    for cls in Session.__subclasses__():
        with suppress(TypeError):  # A class that needs arguments.
            found.update(session_events(cls()))
    return sorted(found.difference(common))


def listens_to_flush(mapper: Mapper[Any], session: Session, events: Sequence[str] = FLUSH_EVENTS) -> bool:
    """Whether the application's code runs during a flush, in the session's events or these of the mapper."""
    return bool(_events(mapper, events) or session_events(session))


def register_listeners(mapper: Mapper[Any]) -> None:
    """Configures the mappers if code waits for that, as `__declare_last__` does."""
    waits = hasattr(mapper.class_, "__declare_last__") or hasattr(mapper.class_, "__declare_first__")
    if not mapper.configured and (waits or any(_listens(mapper, name) for name in _CONFIGURATION_EVENTS)):
        mapper.registry.configure(cascade=True)


def normaliser(mapper: Mapper[Any], attribute: str) -> Callable[[Any], Any] | None:
    """Returns a function that gives a value as the attribute keeps it, or None if no code runs when it is set."""
    is_setter = has_setter(mapper.class_, attribute)
    if not (is_setter or attribute in mapper.validators or _has_attribute_listener(mapper, attribute)):
        return None
    mapper.registry.configure(cascade=True)

    def normalise(value: Any) -> Any:
        blank = mapper.class_manager.new_instance()
        with suppress(Exception):  # The error is reported when the whole instance is made.
            setattr(blank, attribute, value)
            return getattr(blank, attribute)
        return value

    return normalise


def has_setter(cls: type, name: str) -> bool:
    """Whether the attribute is a property, a hybrid property or a synonym's descriptor that can be set."""
    return getattr(descriptor_of(cls, name), "fset", None) is not None


def descriptor_of(cls: type, name: str) -> object:
    found = inspect.getattr_static(cls, name, None)
    return getattr(found, "descriptor", found) if isinstance(found, QueryableAttribute) else found


class Constructor:
    """Makes an instance as `Model(**values)` does, and sets the attributes that its constructor does not take."""

    def __init__(self, mapper: Mapper[Any]) -> None:
        self._mapper, initialiser = mapper, _initialiser(mapper)
        _, *parameters = inspect.signature(initialiser).parameters.values()
        named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
        self.parameters = {each.name for each in named}
        self.required = {each.name for each in named if each.default is each.empty}
        self._takes_any = initialiser is not object.__init__ and any(p.kind is p.VAR_KEYWORD for p in parameters)
        self.is_own = _is_own(initialiser) or _is_own(getattr(mapper.class_, "__post_init__", None))

    def __call__(self, values: Mapping[str, Any], essential: Container[str] = ()) -> Any:
        """Makes the instance. The constructor may drop a value, unless its attribute is `essential`."""
        mapped = self._mapper.class_manager
        passed = {n: v for n, v in values.items() if n in self.parameters or (self._takes_any and n in mapped)}
        instance = self._mapper.class_(**dict.fromkeys(self.required) | passed)
        if self.is_own or len(passed) < len(values):
            for name, value in values.items():
                if name not in passed or (name in essential and name not in vars(instance) and value is not None):
                    setattr(instance, name, value)
        return instance


def _initialiser(mapper: Mapper[Any]) -> Callable[..., Any]:
    initialiser: Callable[..., Any] = mapper.class_manager.original_init or object.__init__
    return getattr(initialiser, "_sa_original_init", initialiser)


def _special_methods(mapper: Mapper[Any]) -> dict[str, object]:
    methods = {name: getattr(mapper.class_, name, None) for name in ("__post_init__", "model_post_init", "__setattr__")}
    return {"__init__": _initialiser(mapper), **methods}


def _events(mapper: Mapper[Any], names: Sequence[str]) -> list[str]:
    return [name for name in names if any(_listens(each, name) for each in mapper.self_and_descendants)]


def _has_attribute_listener(mapper: Mapper[Any], name: str) -> bool:
    attribute = mapper.class_manager.get(name)
    return attribute is not None and any(_listens(attribute, event) for event in _ATTRIBUTE_EVENTS)


def _listens(target: Any, event: str) -> bool:
    return any(map(_is_own, getattr(target.dispatch, event)))


def _is_own(function: Any) -> bool:
    """Whether a function is the application's. SQLAlchemy wraps a listener, which its wrapper then knows as `fn`."""
    code = getattr(function, "__code__", None)
    if function is None or inspect.ismethoddescriptor(function) or (code and code.co_filename == "<string>"):
        return False  # It is built in, or was generated for a dataclass.
    # Not `__module__`, which a wrapper may have copied.
    module = function.__globals__["__name__"] if inspect.isfunction(function) else function.__module__
    if module.partition(".")[0] not in _LIBRARIES:
        return True
    cells = zip(code.co_freevars, function.__closure__ or (), strict=True) if code else ()
    return any(_is_own(cell.cell_contents) for name, cell in cells if name in ("fn", "strong_fn"))
