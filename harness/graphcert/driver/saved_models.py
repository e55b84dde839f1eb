"""Keeping compiled models between runs, for an adapter that names the build of its compiler."""

from collections.abc import Callable

from onnx import ModelProto

from graphcert.driver.source import Config
from graphcert.interface.cache import Cache
from graphcert.interface.codec import digest
from graphcert.interface.description import Description


class SavedModels:
    """What one build of a compiler has saved, in the user's cache.

    A process takes each model from there only once. A failure is thus confirmed by a compile of its own, which also
    takes the place of what was kept.
    """

    def __init__(self, build: str, description: Description, notes: list[str]) -> None:
        self._notes, self._has_told = notes, False
        self._cache, self._compiler, self._seen = Cache.of_user(), [build, description], set[str]()

    def archive(self, model: ModelProto, config: Config, save: Callable[[], bytes]) -> bytes:
        """Return a model as it was saved. It must hold its weights itself."""
        spec = config.spec
        limits = spec.timeout, spec.memory_limit  # which the compile that is spared might have broken
        key = digest([self._compiler, spec.name, spec.options, spec.ssh, spec.python, limits, config.without, model])
        is_new = key not in self._seen
        self._seen.add(key)
        if self._cache and is_new and (kept := self._cache.get(key)):
            if not self._has_told:
                self._notes.append(
                    f"models that {spec.label} compiled earlier were used, since its build_id is the same"
                )
                self._has_told = True
            return kept
        archive = save()
        if self._cache:
            self._cache.put(key, archive)
        return archive
