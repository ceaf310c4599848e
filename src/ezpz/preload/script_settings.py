"""Finding what a program sets before it imports a preloaded module, by reading its source.

The program cannot be run to find out, since what it did would then happen twice. The reading
follows imports into the user's own modules, and ends where all preloaded modules are imported.
A function counts where it is defined. Of an installed package, only the top level is read.
"""

import ast
import contextlib
import importlib.util
import os
import pkgutil
import sys
import warnings
from collections.abc import Iterator
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

from ezpz.common.python_command import PythonCommand
from ezpz.preload.import_watch import ImportWatch, is_installed
from ezpz.preload.imported import Imported

UNKNOWN: Any = object()
_ENVIRON = ("environ", "environb")
_SETTERS = (
    *("chdir", "fchdir", "addsitedir", "setdlopenflags", "sched_setaffinity", "setenv"),
    *("load_dotenv", "read_env"),
)
_RUN_CODE = (
    *("import_module", "__import__", "exec_module", "run_path", "run_module"),
    *("CDLL", "LoadLibrary"),
)
_MUTATORS = ("append", "insert", "extend", "remove", "pop", "clear", "update", "setdefault")
# What may be called to work out a folder or a value.
_PURE = (
    *("str", "os.fspath", "os.getcwd", "os.pardir", "os.sep", "pathlib.Path", "pathlib.Path.cwd"),
    *(f"os.path.{name}" for name in ("abspath", "dirname", "join", "normpath", "realpath")),
)
_OF_PATHS = ("parent", "parents", "resolve", "absolute", "as_posix", "joinpath")


def find_obstacle(watch: ImportWatch, command: PythonCommand, script: bytes | None) -> str:
    """Say why this program would need the modules other than as they were imported, if so."""
    reading = Scope(watch)
    if file := reading.hidden_by(sys.path[0], is_first=True):
        return f"{file} takes the place of a module that is loaded already"
    try:
        if script is not None:
            reading.read(script, os.path.abspath(command.target), "__main__", "", is_own=True)
        elif command.mode == "-c":
            reading.read(command.target, "<string>", "__main__", "", is_own=True)
        elif command.mode == "script":  # a folder or a zip file
            if not os.path.isdir(command.target):
                return f"{command.target} is not a file of Python source"
            main = os.path.join(sys.path[0], "__main__.py")
            reading.read_file(main, "__main__", "", is_main=True)
        else:
            reading.follow(command.target, as_main=True)
            reading.follow(f"{command.target}.__main__", as_main=True)
    except Obstacle as found:
        return str(found)
    except Exception as error:  # such as a RecursionError
        return f"the program could not be read: {type(error).__name__}: {error}"
    noisy = [name for name, each in reading.unnamed.items() if each.printed]
    return f"importing {noisy[0]} prints, and the program may not import it" if noisy else ""


class Obstacle(Exception):
    """Its text says why the ranks cannot be forked."""


class Scope:
    """What is known at one point of the program."""

    def __init__(self, watch: ImportWatch) -> None:
        self.watch = watch
        self.pending = {each.name: each for each in watch.imported}  # not imported yet
        self.unnamed = dict(self.pending)  # no import statement has named them
        self.doubts: dict[str, str] = {}  # by module; they count if it is then imported
        self.path = list(sys.path)
        self.in_function = False
        self._done: dict[tuple[str, frozenset[str]], dict[str, Imported]] = {}

    def read(self, source: bytes | str, file: str, name: str, package: str, is_own: bool) -> None:
        with contextlib.suppress(SyntaxError, ValueError), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the rank will show them, and those errors
            _Module(self, file, name, package, is_own).statements(ast.parse(source).body)

    def follow(self, name: str, as_main: bool = False) -> ModuleSpec | None:
        """Do as `import name` would. Return where it is, if it had to be looked for."""
        package, _, last = name.rpartition(".")
        parent = self.follow(package) if package else None
        self.unnamed.pop(name, None)
        if self.pending.pop(name, None) and name in self.doubts:
            raise Obstacle(self.doubts[name])
        loaded = getattr(sys.modules.get(name), "__spec__", None)
        if not self.pending or (package and not (parent and parent.submodule_search_locations)):
            return None
        if loaded and loaded.origin and (not loaded.has_location or is_installed(loaded.origin)):
            return None
        if not package and name in sys.stdlib_module_names:
            spec = PathFinder.find_spec(name, self.path[: self.path.index(sys.path[0]) + 1])
        elif parent:
            spec = PathFinder.find_spec(last, list(parent.submodule_search_locations or ()))
        else:
            spec = PathFinder.find_spec(name, self.path) or loaded or importlib.util.find_spec(name)
        if spec and spec.origin and spec.origin.endswith(".py"):
            is_package = spec.submodule_search_locations is not None
            package = name if is_package else package
            self.read_file(spec.origin, name, package, as_main and not is_package)
        return spec

    def read_file(self, file: str, name: str, package: str, is_main: bool) -> None:
        is_own = is_main or not is_installed(file)
        if not is_own and not self.in_function:  # it may import one, as most do torch
            for module in self.pending.keys() & self.doubts.keys():
                if "." not in module:
                    raise Obstacle(self.doubts[module])
        key = (file, frozenset(self.pending))
        if key not in self._done:
            self._done[key] = self.pending  # for a circle of imports
            with contextlib.suppress(OSError), open(file, "rb") as source:
                self.read(source.read(), file, "__main__" if is_main else name, package, is_own)
            self._done[key] = dict(self.pending)
        self.pending = dict(self._done[key])

    def hidden_by(self, folder: str, is_first: bool) -> str:
        """Return a module that the imports would have taken from this folder, if searched."""
        with contextlib.suppress(OSError):
            for name in sorted({entry.partition(".")[0] for entry in os.listdir(folder or ".")}):
                file = getattr(sys.modules.get(name), "__file__", None) if is_first else None
                if name != "__main__" and (file or name in self.watch.missing):
                    spec = PathFinder.find_spec(name, [folder])
                    if spec and spec.origin and not (file and os.path.samefile(file, spec.origin)):
                        return spec.origin
        return ""


class _Module(ast.NodeVisitor):
    def __init__(self, reading: Scope, file: str, name: str, package: str, is_own: bool) -> None:
        self.reading, self.file, self.name = reading, file, name
        self.package, self.is_own = package, is_own
        self.imports: dict[str, str] = {}  # the dotted name that each local one stands for
        self.values: dict[str, ast.expr | None] = {}  # None if it may have several
        self.line = 0

    def statements(self, body: list[Any]) -> None:
        for statement in body:
            if self.reading.pending:
                self.visit(statement)

    def visit(self, node: ast.AST) -> None:
        self.line = getattr(node, "lineno", self.line)
        super().visit(node)

    def generic_visit(self, node: ast.AST) -> None:
        """Visit a block. It may never run, so its imports count only inside it."""
        reading, was_in_function = self.reading, self.reading.in_function
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):
            if not self.is_own:
                return
            reading.in_function = True
        for _, value in ast.iter_fields(node):
            pending = dict(reading.pending)
            children = value if isinstance(value, list) else [value]
            self.statements([child for child in children if isinstance(child, ast.AST)])
            reading.pending = pending
        reading.in_function = was_in_function

    def visit_If(self, node: ast.If) -> None:
        match node.test:
            case ast.Compare(ast.Name("__name__"), [ast.Eq()], [ast.Constant("__main__")]):
                self.statements(node.body if self.name == "__main__" else node.orelse)
            case _:
                self.generic_visit(node)

    def visit_Import(self, node: ast.Import) -> None:
        for alias in node.names:
            top = alias.name.partition(".")[0]
            self.imports[alias.asname or top] = alias.name if alias.asname else top
            self._follow(alias.name)

    def visit_ImportFrom(self, node: ast.ImportFrom) -> None:
        with contextlib.suppress(ImportError):
            relative = "." * node.level + (node.module or "")
            module = importlib.util.resolve_name(relative, self.package)
            for alias in node.names:
                self.imports[alias.asname or alias.name] = f"{module}.{alias.name}"
                self._follow(f"{module}.{alias.name}")

    def _follow(self, name: str) -> None:
        if self.is_own or name.partition(".")[0] in self.reading.pending:
            self.reading.follow(name)

    def visit_Assign(self, node: ast.Assign) -> None:
        self.visit(node.value)
        for target in node.targets:
            match target:
                case ast.Subscript(_, ast.Attribute()) if not self.is_own:
                    pass  # a variable of the package's own, which it keeps a constant for
                case ast.Subscript(owner, key) if self._last(owner) in _ENVIRON:
                    self._set(self._value(key), self._value(node.value))
                case ast.Name(name) if name not in self.values:
                    self.values[name] = node.value
                case _:
                    self.visit(target)

    def visit_Subscript(self, node: ast.Subscript) -> None:
        is_read = isinstance(node.ctx, ast.Load)
        if self._last(node.value) in _ENVIRON:
            if not is_read:
                value = None if isinstance(node.ctx, ast.Del) else UNKNOWN
                self._set(self._value(node.slice), value)
            return
        if not is_read:
            self._change(node.value)
        self.generic_visit(node)

    def visit_Attribute(self, node: ast.Attribute | ast.Name) -> None:
        if (last := self._last(node)) in (*_ENVIRON, "putenv", "unsetenv"):
            self._found("may set any variable")  # the plain uses do not come here
        elif last in _SETTERS and isinstance(node.ctx, ast.Load):
            self._found(f"uses {last}")
        elif isinstance(node.ctx, ast.Load):
            self.generic_visit(node)
        elif isinstance(node, ast.Name) and node.id not in self.imports:
            self.values[node.id] = None
        else:
            self._change(node)

    visit_Name = visit_Attribute

    def visit_Compare(self, node: ast.Compare) -> None:
        self._only_read([node.left, *node.comparators])

    def visit_Dict(self, node: ast.Dict) -> None:
        self._only_read([*filter(None, node.keys), *node.values])

    def _only_read(self, nodes: list[ast.expr]) -> None:
        self.statements([node for node in nodes if self._last(node) not in _ENVIRON])

    def visit_Call(self, node: ast.Call) -> None:
        name, last = self._dotted(node.func), self._last(node.func)
        owner = node.func.value if isinstance(node.func, ast.Attribute) else node
        arguments = [*node.args, *(keyword.value for keyword in node.keywords)]
        if last in ("dict", "print", "sorted", "list", "len") or name.startswith("subprocess."):
            self._only_read(arguments)
            self._doubt(f"calls {name}", is_opaque=False)
            return
        self.statements(arguments)
        if self._last(owner) in _ENVIRON or last in ("putenv", "unsetenv"):
            for variable, value in self._settings(last, node):
                self._set(variable, value)
        elif name in ("sys.path.insert", "sys.path.append") and node.args:
            self._search(self._value(node.args[-1]), is_first=last == "insert")
        elif last in ("import_module", "__import__") and (module := self._module_of(node)):
            self._follow(module)
        elif name not in _PURE:
            if last in _MUTATORS:
                self._change(owner)
            self.visit(node.func)
            self._doubt(f"calls {name or last}", self._is_opaque(name, last, arguments))

    def _is_opaque(self, name: str, last: str, arguments: list[ast.expr]) -> bool:
        """Tell whether this call runs code that is not read here."""
        if name in ("exec", "eval") or last in _RUN_CODE:
            return True
        if name in ("getattr", "vars") and arguments and self._dotted(arguments[0]) == "os":
            return True
        top = name.partition(".")[0]
        is_imported = any(each.partition(".")[0] == top for each in self.imports.values())
        if not is_imported or top in sys.modules or top in sys.stdlib_module_names:
            return False
        spec = PathFinder.find_spec(top, self.reading.path)
        return bool(spec and is_installed(spec.origin or ""))

    def _module_of(self, call: ast.Call) -> str:
        name = self._value(call.args[0]) if call.args else None
        return name if isinstance(name, str) and name[:1].isidentifier() else ""

    def _settings(self, method: str, call: ast.Call) -> Iterator[tuple[Any, Any]]:
        """Yield the variables that a method of os.environ sets, with None for a removal."""
        first, second, *_ = [*map(self._value, call.args), UNKNOWN, UNKNOWN]
        if method == "update":
            if call.args:
                yield from first.items() if isinstance(first, dict) else [(UNKNOWN, UNKNOWN)]
            yield from ((each.arg, self._value(each.value)) for each in call.keywords)
        elif method in ("pop", "unsetenv", "__delitem__"):
            yield first, None
        elif method == "setdefault":
            if any(first not in each.environ for each in self.reading.pending.values()):
                yield first, second
        elif method not in ("get", "copy", "items", "keys", "values"):
            yield first, second

    def _set(self, variable: Any, value: Any) -> None:
        if not isinstance(variable, (str, bytes)):
            self._found("may set any variable")
        name = os.fsdecode(variable)
        for each in self.reading.pending.values():
            if each.environ.get(name) != value and (name in each.renewed or each.depends_on(name)):
                fix = f"; to preload, give the value with -x {name}=VALUE"
                cause = self._before(f"sets {name}", each.name)
                raise Obstacle(cause + fix if isinstance(value, str) else cause)

    def _search(self, folder: Any, is_first: bool) -> None:
        if not isinstance(folder, str):
            self._change(ast.Attribute(ast.Name("sys"), "path"))
        elif file := self.reading.hidden_by(folder, is_first):
            self._found(f"puts {file} on sys.path")
        else:
            self.reading.path.insert(0 if is_first else len(self.reading.path), folder)

    def _change(self, target: ast.expr) -> None:
        name = self._dotted(target)
        if self.is_own and name in ("sys.path", "sys.meta_path", "sys.path_hooks"):
            self._found(f"changes {name}")
        is_opaque = name in ("sys.modules", "sys.stdout", "sys.stderr")
        self._doubt(f"changes {name or 'an object'}", is_opaque)

    def _doubt(self, does: str, is_opaque: bool) -> None:
        """Note a doubt for modules that anything may affect: the user's, and any that print."""
        reading = self.reading
        is_early = not reading.in_function or len(reading.pending) == len(reading.watch.imported)
        for each in reading.pending.values() if self.is_own and is_early else ():
            if is_opaque or each.is_own or each.printed:
                reading.doubts.setdefault(each.name, self._before(does, each.name))

    def _found(self, does: str) -> None:
        raise Obstacle(self._before(does, next(iter(self.reading.pending))))

    def _before(self, does: str, module: str) -> str:
        file = self.file.removeprefix(os.path.join(os.getcwd(), ""))
        return f"{file}:{self.line} {does} before {module} is imported"

    def _dotted(self, node: ast.expr) -> str:
        match node:
            case ast.Name(name):
                return self.imports.get(name, name)
            case ast.Attribute(owner, name) if start := self._dotted(owner):
                return f"{start}.{name}"
        return ""

    def _last(self, node: ast.expr) -> str:
        return node.attr if isinstance(node, ast.Attribute) else self._dotted(node).split(".")[-1]

    def _value(self, node: ast.expr) -> Any:
        try:
            return self._evaluate(node)
        except Exception:
            return UNKNOWN

    def _evaluate(self, node: ast.expr | None) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name("__file__"):
                return self.file
            case ast.Name() | ast.Attribute() if (name := self._dotted(node)) in _PURE:
                return str if name == "str" else pkgutil.resolve_name(name)
            case ast.Name(name):
                value = self._evaluate(self.values[name])
                return UNKNOWN if isinstance(value, dict) else value  # it may have grown
            case ast.Attribute(owner, name) if name in _OF_PATHS:
                return getattr(self._evaluate(owner), name)
            case ast.Subscript(owner, index):
                return self._evaluate(owner)[self._evaluate(index)]
            case ast.BinOp(left, ast.Div() | ast.Add() as operator, right):
                first, second = self._evaluate(left), self._evaluate(right)
                return first / second if isinstance(operator, ast.Div) else first + second
            case ast.Call(function, arguments, []):
                return self._evaluate(function)(*map(self._evaluate, arguments))
            case ast.Dict(keys, values):
                return dict(zip(map(self._evaluate, keys), map(self._value, values), strict=True))
        raise ValueError
