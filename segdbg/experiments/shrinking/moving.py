"""Takes a draft out of the user's folder: the files and arguments that it is given become part of it."""

import ast
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from segdbg.experiments.shrinking import trees, values
from segdbg.experiments.shrinking.data import decoding, grids
from segdbg.experiments.shrinking.data.grids import Sealed
from segdbg.experiments.shrinking.draft import Datum, Draft, placeholder
from segdbg.frames.origins import package_path
from segdbg.linux.job_files import is_under

READS_ARGUMENTS = re.compile(r"argv|parse_\w*args|\b(?:click|typer|fire|hydra|absl|docopt|tyro)\b")
MOST_BYTES = 256 << 20
_MOST_FILES = 40
_SYSTEM = ("/proc", "/sys", "/dev", "/usr", "/lib", "/lib64", "/bin", "/etc")
_FEW_LEAVES = 1000


class Move:
    """`opened` has the files that the draft read or named, and `modules` the user's that it still imports."""

    def __init__(self, draft: Draft, opened: Iterable[str], modules: Mapping[str, str], folder: str) -> None:
        self._draft, self._folder = draft, folder
        small = [each.value for each in draft.data if grids.size(each.value) < _FEW_LEAVES]
        texts = [*map(values.path_of, ast.walk(draft.tree)), *draft.arguments]
        texts += [leaf for value in small for leaf, _ in grids.leaves(value)]
        self._named = [self._whole(text) for text in dict.fromkeys(texts) if type(text) is str and _may_be_path(text)]
        paths = dict.fromkeys([*self._named, *map(self._whole, filter(_may_be_path, opened))])
        found = [path for path in paths if is_users_data(path, folder) and path not in modules.values()]
        # The first are likely to be its settings, and the last to be what it crashed on.
        found = found if len(found) <= _MOST_FILES else [*found[: _MOST_FILES // 2], *found[-_MOST_FILES // 2 :]]
        self.files = {path: self._place(path) for path in found}
        """Where each is to be."""
        for name, path in modules.items():
            depth = name.count(".") + 1 + os.path.basename(path).startswith("__init__.")
            self.files[path] = os.path.join(*Path(path).parts[-depth:])

    def moved(self, *, names_every_file: bool) -> Draft | None:
        """With `names_every_file`, each expression that gave a file's path becomes its name. None if it is too much."""
        try:
            if sum(map(os.path.getsize, self.files)) > MOST_BYTES:
                return None
            contents = {name: Path(path).read_bytes() for path, name in self.files.items()}
        except OSError:
            return None
        draft, tree = self._draft, trees.copied(self._draft.tree)

        def moved_text(text: Any) -> Any:
            if type(text) is not str or not _may_be_path(text):
                return text
            path, leads_away = self._whole(text), text.startswith(("/", "~", ".."))
            if path in self.files and (leads_away or names_every_file):
                is_library = contents[self.files[path]].startswith(b"\x7fELF")  # a bare name would be searched for
                return f"./{self.files[path]}" if is_library else self.files[path]
            is_above_data = any(is_under(file, path) and not is_under(file, self._folder) for file in self.files)
            is_inside = path == self._folder or (is_under(path, self._folder) and not package_path(path))
            return self._place(path) if leads_away and (is_inside or is_above_data) else text

        def moved_node(node: ast.AST) -> ast.AST | None:
            text = values.path_of(node)
            is_file = text and names_every_file and _may_be_path(text) and self._whole(text) in self.files
            if text and (is_file or moved_text(text) != text):
                return values.with_path(node, moved_text(text))
            return None

        trees.rewrite(tree, moved_node)
        for node in ast.walk(tree):
            if re.search(r"""['"](/|~|\.\.)""", getattr(node, trees.VALUE, "")):
                delattr(node, trees.VALUE)  # written in, it would lead back to the user's files
        values.import_pathlib(tree)
        data = [each._replace(value=grids.mapped(each.value, moved_text)) for each in draft.data]
        first: list[ast.stmt] = []
        if draft.arguments and READS_ARGUMENTS.search(trees.text_of(tree)):
            first += trees.parsed(f"import sys\nsys.argv[1:] = {[*map(moved_text, draft.arguments)]}").body
            for node in ast.walk(first[-1].value):  # type: ignore[attr-defined]
                setattr(node, trees.ORIGIN, "sys.argv")
        for folder in self._folders_for_output():
            first += trees.parsed(f"import os\nos.makedirs({folder!r}, exist_ok=True)").body
        for name, content in contents.items():
            first.append(ast.Expr(placeholder(len(data))))
            data.append(Datum(name, decoding.file(name, Sealed(content))))
        at = trees.after_imports(tree)
        tree.body[at:at] = first
        return Draft(tree, data, (), is_alone=True, variables=draft.variables)

    def _folders_for_output(self) -> list[str]:
        folders = {
            path if os.path.isdir(path) else os.path.dirname(path) for path in self._named if not path.endswith(".py")
        }
        folders -= {self._folder, *map(os.path.dirname, self.files)}
        inside = (each for each in folders if is_under(each, self._folder) and os.path.isdir(each))
        return sorted(map(self._place, inside))[:_MOST_FILES]

    def _whole(self, text: str) -> str:
        return os.path.normpath(os.path.join(self._folder, os.path.expanduser(text)))

    def _place(self, path: str) -> str:
        return os.path.relpath(path, self._folder if path == self._folder or is_under(path, self._folder) else "/")


def is_users_data(path: str, folder: str) -> bool:
    is_systems = any(is_under(path, each) for each in _SYSTEM) and not is_under(path, "/dev/shm")
    is_users = not package_path(path) and (not is_systems or (folder != "/" and is_under(path, folder)))
    return is_users and not path.endswith((".py", ".pyc")) and os.path.isfile(path)


def _may_be_path(text: str) -> bool:
    return bool(text.strip("/")) and len(text) < 4096 and text.isprintable()


def with_literals_as_data(draft: Draft) -> Draft:
    """The lists, dicts and long texts that are written out in the code, so that they can be cut too."""
    tree, data = trees.copied(draft.tree), list(draft.data)

    def as_data(node: ast.AST) -> ast.AST | None:
        if isinstance(node, ast.JoinedStr | ast.pattern):
            return node
        if isinstance(node, ast.List | ast.Dict | ast.Constant) and not isinstance(getattr(node, "ctx", 0), ast.Store):
            with suppress(ValueError, TypeError):
                value = decoding.split(decoding.from_json(ast.literal_eval(node)))
                kinds = {type(leaf) for leaf, _ in grids.leaves(value)}
                if grids.size(value) > 2 and kinds <= {type(None), bool, int, float, str, bytes}:
                    data.append(
                        Datum(getattr(node, trees.ORIGIN, f"the {type(node).__name__.lower()} in the code"), value)
                    )
                    return placeholder(len(data) - 1)
        return None

    trees.rewrite(tree, as_data)
    return draft._replace(tree=tree, data=data)
