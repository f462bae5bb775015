"""Builds what a manifest names with `python: "MODULE:NAME"`."""

import difflib
import faulthandler
import functools
import importlib
import inspect
import os
import sys
import traceback
import warnings
from collections.abc import Callable, Iterable, Mapping
from types import MappingProxyType
from typing import Any

from packrun._worker import loading, sources

_RESERVED = ("python", "_args_", "_kwargs_", "_partial_", "_keys_", "_packrun_")
_NO_DEFAULTS: Mapping[str, Any] = MappingProxyType({})


class SettingError(Exception):
    """An error that is shown at the manifest's line for the dotted `key`."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(key, message)
        self.key = key
        self.message = message

    def __str__(self) -> str:
        return self.message


def is_object(value: Any) -> bool:
    return isinstance(value, dict) and "python" in value


def describe(error: BaseException) -> str:
    """Its traceback as Python prints it, without the frames of packrun and the import system."""
    own = (os.path.dirname(os.path.dirname(__file__)) + os.sep, "<frozen importlib")
    summary = traceback.TracebackException.from_exception(error)
    part: traceback.TracebackException | None = summary
    while part is not None:
        part.stack[:] = [
            frame
            for frame in part.stack
            if not frame.filename.startswith(own) and frame.filename != importlib.__file__
        ]
        part = part.__cause__ or part.__context__
    text = "".join(summary.format()).rstrip()
    if isinstance(error, ModuleNotFoundError):
        text += f"\n{_advice_on_missing(error.name or '')}"
    return text


def _did_you_mean(word: str, names: Iterable[str]) -> str:
    near = difflib.get_close_matches(word, list(names), n=1)
    return f"; did you mean `{near[0]}`?" if near else ""


def _advice_on_missing(module: str) -> str:
    return (
        f"`{module}` is neither in {loading.folder()} nor installed for {sys.executable}. "
        "Install it there, or set PACKRUN_PYTHON to an interpreter that has it"
    )


def _import(module: str, key: str) -> Any:
    try:
        with loading.collecting_seldom():
            return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if f"{module}.".startswith(f"{error.name}."):
            files = (path.stem for path in loading.folder().glob("*.py"))
            advice = _advice_on_missing(str(error.name)) + _did_you_mean(module, files)
            raise SettingError(key, f"the module {advice}") from None
        raise SettingError(key, f"`{module}` cannot be imported:\n{describe(error)}") from None
    except SystemExit as error:
        advice = 'Put the code that runs it as a script under `if __name__ == "__main__":`'
        message = f"`{module}` exits while it is imported. {advice}\n{describe(error)}"
        raise SettingError(key, message) from None
    except Exception as error:
        raise SettingError(key, f"`{module}` cannot be imported:\n{describe(error)}") from None


def resolve(spec: Mapping[str, Any], key: str) -> Any:
    """What `spec`, the mapping at the dotted `key`, names. It is not called."""
    faulthandler.enable(all_threads=False)  # only now, so that it hands on to the worker's handler
    name_key = f"{key}.python"
    module, _, name = str(spec["python"]).partition(":")
    found = imported = _import(module, name_key)
    owner = module
    for part in name.split("."):
        try:
            found = getattr(found, part)
        except AttributeError:
            message = f"`{owner}` has no `{part}`"
            own = loading.folder() / f"{module}.py"
            if own.exists() and getattr(imported, "__file__", None) != str(own):
                message += f": Python has a module of that name itself, so rename {own.name}"
            else:
                message += _did_you_mean(part, dir(found))
            raise SettingError(name_key, message) from None
        except Exception as error:  # a package may import its parts only now
            raise SettingError(name_key, f"`{owner}.{part}` fails:\n{describe(error)}") from None
        owner += f".{part}"
    return found


def _parameters(target: Any) -> Mapping[str, inspect.Parameter] | None:
    try:
        parameters = inspect.signature(target).parameters
    except (TypeError, ValueError):
        return None
    # nn.Module's own constructor says that it takes anything, and takes nothing.
    constructor = getattr(target, "__init__", None)
    return {} if getattr(constructor, "__qualname__", "") == "Module.__init__" else parameters


def _keywords(parameters: Mapping[str, inspect.Parameter]) -> list[str]:
    return [
        name
        for name, each in parameters.items()
        if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)
    ]


def _takes(target: Any, keyword: str) -> bool:
    parameters = _parameters(target)
    return (
        parameters is None
        or keyword in _keywords(parameters)
        or any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    )


def _written_arguments(spec: Mapping[str, Any], key: str) -> dict[str, tuple[str, Any]]:
    """The dotted key and the value of each keyword argument."""
    literal = spec.get("_kwargs_", {})
    if not isinstance(literal, dict):
        raise SettingError(f"{key}._kwargs_", "`_kwargs_` must be a mapping of arguments")
    written = {name: (f"{key}.{name}", spec[name]) for name in spec if name not in _RESERVED}
    for name in literal.keys() - {"_keys_"}:
        written[name] = (f"{key}._kwargs_.{name}", literal[name])
    return dict(sorted(written.items()))


def _check_names(target: Any, spec: Mapping[str, Any], key: str) -> None:
    written = _written_arguments(spec, key)
    known = _keywords(_parameters(target) or {})
    for name, (place, _) in written.items():
        if not _takes(target, name):
            advice = _did_you_mean(name, known) or f"; it takes {', '.join(known) or 'none'}"
            raise SettingError(place, f"`{spec['python']}` has no argument `{name}`{advice}")
    for name in spec.get("_packrun_", []):
        if name in known and name not in written:
            raise SettingError(
                f"{key}.{name}",
                f"`{name}` is a key of packrun's, so `{spec['python']}` would not get it. "
                f"To pass it, write `_kwargs_: {{{name}: ...}}`",
            )


def check(spec: Any, key: str) -> None:
    """Imports every object within `spec` and checks the names of its arguments, but calls none."""
    if is_object(spec):
        target = resolve(spec, key)
        if callable(target):
            _check_names(target, spec, key)
        for place, value in _written_arguments(spec, key).values():
            check(value, place)
        check(spec.get("_args_"), f"{key}._args_")
    elif isinstance(spec, dict):
        for name, value in spec.items():
            check(value, f"{key}.{name}")
    elif isinstance(spec, list):
        for item in spec:
            check(item, key)


def _value_of(value: Any, key: str) -> Any:
    if is_object(value):
        return build(value, key)
    if isinstance(value, list):
        return [_value_of(item, key) for item in value]
    if not isinstance(value, dict):
        return value
    names = {str(name): name for name in value.get("_keys_", []) if str(name) in value}
    names |= {name: name for name in value if name not in names and name != "_keys_"}
    return {name: _value_of(value[text], f"{key}.{text}") for text, name in names.items()}


def _check_call(target: Any, name: str, key: str, args: list[Any], kwargs: dict[str, Any]) -> None:
    if _parameters(target):
        try:
            inspect.signature(target).bind(*args, **kwargs)
        except TypeError as error:
            raise SettingError(f"{key}.python", f"`{name}` cannot be called: {error}") from None


def build(
    spec: Mapping[str, Any], key: str, *args: Any, defaults: Mapping[str, Any] = _NO_DEFAULTS
) -> Any:
    """Calls what `spec`, the mapping at the dotted `key`, names. Raises only SettingError.

    `args` come first. Each of `defaults` is passed if the callable takes it and `spec` lacks it.
    """
    name = spec["python"]
    with warnings.catch_warnings():
        pass  # so that what an earlier job was warned of is said again
    with sources.watching(spec):
        target: Callable[..., Any] = resolve(spec, key)
        written = _written_arguments(spec, key)
        more = _value_of(spec.get("_args_", []), f"{key}._args_")
        positional = [*args, *(more if isinstance(more, list) else [more])]
        if not callable(target):
            if written or positional:
                raise SettingError(f"{key}.python", f"`{name}` cannot be called with arguments")
            return target
        _check_names(target, spec, key)
        keywords = {each: value for each, value in defaults.items() if _takes(target, each)}
        keywords |= {each: _value_of(value, place) for each, (place, value) in written.items()}
        if spec.get("_partial_"):
            is_bare = not positional and not keywords
            return target if is_bare else functools.partial(target, *positional, **keywords)
        _check_call(target, name, key, positional, keywords)
        try:
            return target(*positional, **keywords)
        except (Exception, SystemExit) as error:
            raise SettingError(f"{key}.python", f"`{name}` failed:\n{describe(error)}") from None
