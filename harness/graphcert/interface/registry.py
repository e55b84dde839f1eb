"""Finding plugins, and asking them what they offer."""

from collections.abc import Iterable, Iterator
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

import pluggy

from graphcert.interface import hooks
from graphcert.interface.custom import CustomOperator
from graphcert.interface.errors import SetupError, one_line, unknown
from graphcert.interface.hooks import OWN_PACKAGES, Claim, PlantedFault, Registration

_PUBLIC_HOOKS = ("graphcert_backends", "graphcert_requirements", "graphcert_operators", "graphcert_results")


class Registry:
    """The installed plugins, and any modules given by hand.

    A plugin that cannot be loaded is set aside in `broken`, so that it stops only those who need it.
    """

    def __init__(self, modules: Iterable[Any] = ()) -> None:
        self._manager = pluggy.PluginManager("graphcert")
        self._manager.add_hookspecs(hooks)
        self.broken: dict[str, str] = {}
        self.backends: dict[str, Registration] = {}
        self.suites: list[str] = []
        self._owners: dict[str, list[str]] = {}
        for entry in sorted(entry_points(group="graphcert"), key=lambda entry: entry.value):
            package = entry.dist.name if entry.dist else entry.module
            try:
                self._add(entry.load(), entry.value)
            except (Exception, SystemExit) as error:
                self.broken[entry.value] = (
                    f"plugin {entry.name!r} ({entry.value}) is broken: {one_line(error)}; "
                    f"repair it, or remove it with: pip uninstall {package}"
                )
        for module in modules:
            name = getattr(module, "__file__", None) or repr(module)
            try:
                self._add(module, name)
            except Exception as error:
                raise SetupError(f"plugin {name} is broken: {one_line(error)}") from error

    def backend(self, name: str) -> Registration:
        if name not in self.backends:
            if self.broken:
                raise SetupError(f"no backend {name!r} was loaded, and {'; '.join(self.broken.values())}")
            raise SetupError(unknown("backend", name, self.backends))
        if len(owners := self._owners[name]) > 1:
            raise SetupError(f"backend {name!r} is registered by both {owners[0]} and {owners[1]}; remove one")
        return self.backends[name]

    def operators(self) -> list[CustomOperator]:
        """Ask the plugins for their operators. This is done only on demand, since making their bodies takes time."""
        found: list[CustomOperator] = []
        for name, plugin in self._manager.list_name_plugin():
            try:
                found += self._ask(plugin, "graphcert_operators", CustomOperator)
            except Exception as error:
                raise SetupError(f"plugin {name} cannot give its operators: {one_line(error)}") from error
        return found

    @property
    def has_other_operators(self) -> bool:
        """Tell whether any plugin but our own adds operators."""
        modules = (each.function.__module__ for each in self._manager.hook.graphcert_operators.get_hookimpls())
        return any(str(module).partition(".")[0] not in OWN_PACKAGES for module in modules)

    def faults(self) -> list[PlantedFault]:
        return [fault for answer in self._manager.hook.graphcert_private_faults() for fault in answer]

    def input_format(self, name: str) -> hooks.InputFormat | None:
        found: hooks.InputFormat | None = self._manager.hook.graphcert_private_input_format(name=name)
        return found

    def claims(self) -> list[Claim]:
        return [claim for answer in self._manager.hook.graphcert_private_claims() for claim in answer]

    def announce(self, results: dict[str, Any], folder: Path) -> None:
        self._manager.hook.graphcert_results(results=results, folder=folder)

    def _add(self, plugin: Any, name: str) -> None:
        if self._manager.is_registered(plugin):
            return
        try:
            self._manager.register(plugin, name)
            self._reject_misspelt_hooks(plugin)
            registrations = list(self._ask(plugin, "graphcert_backends", Registration))
            suites = list(self._ask(plugin, "graphcert_requirements", str))
        except BaseException:
            if self._manager.is_registered(plugin):
                self._manager.unregister(plugin)
            raise
        self.suites += suites
        for registration in registrations:
            self.backends.setdefault(registration.name, registration)
            self._owners.setdefault(registration.name, []).append(name)

    def _reject_misspelt_hooks(self, plugin: Any) -> None:
        for caller in self._manager.get_hookcallers(plugin) or ():
            if not caller.has_spec():
                raise ValueError(unknown("hook", caller.name, _PUBLIC_HOOKS))

    def _ask(self, plugin: Any, hook: str, expected: type) -> Iterator[Any]:
        others = [other for other in self._manager.get_plugins() if other is not plugin]
        for answer in self._manager.subset_hook_caller(hook, others)():
            for item in [answer] if isinstance(answer, expected) else answer:
                if not isinstance(item, expected):
                    raise TypeError(f"{hook} must return {expected.__name__} objects, not {type(item).__name__}")
                yield item
