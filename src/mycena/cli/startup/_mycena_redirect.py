"""Answer `import mindspore` with Mycena. `mycena.aliases` takes over for the submodules."""

from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType


class Redirect:
    """Finder and loader for the one name `mindspore`."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != "mindspore":
            return None
        # Imported late because it would add milliseconds to the start of every child process.
        mycena = import_module("importlib.util").find_spec("mycena")
        # A Python without Mycena keeps its own MindSpore. A mere folder named mycena has no origin.
        if mycena is None or mycena.origin is None:
            return None
        spec = ModuleSpec(name, self, origin=mycena.origin)  # type: ignore[arg-type]
        spec.submodule_search_locations = mycena.submodule_search_locations
        return spec

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        package = import_module("mycena.aliases").answer_to(spec.name)
        self.real_spec = package.__spec__
        return package

    def exec_module(self, module: ModuleType) -> None:
        # Python has just overwritten it with the spec of `mindspore`.
        module.__spec__ = self.real_spec
