"""Two kinds of contract that import-linter lacks. pyproject.toml says where they apply."""

import graphlib
import sys
from abc import abstractmethod
from collections.abc import Iterator

from grimp import ImportGraph
from importlinter import Contract, ContractCheck, fields, output


class _Listed(Contract):
    @abstractmethod
    def violations(self, graph: ImportGraph) -> Iterator[str]: ...

    def check(self, graph: ImportGraph, verbose: bool, **_: object) -> ContractCheck:
        found = sorted(self.violations(graph))
        return ContractCheck(kept=not found, metadata={"violations": found})

    def render_broken_contract(self, check: ContractCheck) -> None:
        for violation in check.metadata["violations"]:
            output.print_error(violation)


class StandardLibraryOnly(_Listed):
    """Neither `packages` nor any module of ours that they import may import another project."""

    packages = fields.ListField(subfield=fields.StringField())

    def violations(self, graph: ImportGraph) -> Iterator[str]:
        for package in self.contract_options["packages"]:
            for module in graph.find_upstream_modules(package, as_package=True):
                if module.partition(".")[0] not in {"ezpz", *sys.stdlib_module_names}:
                    yield f"{package} depends on {module}"


class NoCircles(_Listed):
    """No module imports itself, by any chain of imports, at its top or inside a function."""

    def violations(self, graph: ImportGraph) -> Iterator[str]:
        imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
        try:
            graphlib.TopologicalSorter(imports).prepare()
        except graphlib.CycleError as error:
            yield " <- ".join(error.args[1])
