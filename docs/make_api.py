"""Prints api.md from the docstrings of the public names. Run it with `make docs`."""

import ast
import inspect
import re
import textwrap
from itertools import zip_longest

import trainer_sync
from trainer_sync import api, callback
from trainer_sync.model import report
from trainer_sync.options import Options

VERBS = {"push": "push", "verify": "verify", "remove": "remove", "read": "read", "callback": "SyncCallback"}
# The other members of these two serve the engine and plugins.
PUBLIC = {
    "Run": "name project id status start_ms end_ms times_estimated description group params tags scores history texts "
    "notes curve metrics flat_params replace",
    "History": "from_records curve names points",
    "Report": "version trainer_sync time dry_run totals runs entities verdicts ok",
}


def tree(thing):
    return ast.parse(textwrap.dedent(inspect.getsource(thing))).body[0]


def cell(text):
    return " ".join(str(text or "").split()).replace("|", "\\|")


def signature(node, name, verb=None):
    """The verb's options have a table of their own."""
    options = Options.of(verb) if verb else {}
    keywords = [it for it in zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True) if it[0].arg not in options]
    if len(keywords) < len(node.args.kwonlyargs):
        node.args.kwonlyargs = [keyword for keyword, _ in keywords]
        node.args.kw_defaults = [default for _, default in keywords]
        node.args.kwarg = ast.arg("options")
    for argument in ast.walk(node.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    arguments = ast.unparse(node.args).removeprefix("self").removeprefix("cls").removeprefix(", ")
    return f"{name}({arguments})"


def members(kind):
    body = tree(kind).body
    for node, following in zip_longest(body, body[1:]):
        if isinstance(node, ast.AnnAssign):
            text = following.value.value if isinstance(following, ast.Expr) else ""
            yield (
                node.target.id,
                node.target.id,
                re.sub(r"InstanceOf\[(\w+)\]", r"\1", ast.unparse(node.annotation)),
                text,
            )
        elif isinstance(node, ast.FunctionDef) and not node.name.startswith("_"):
            is_property = any("property" in ast.unparse(each) for each in node.decorator_list)
            shown = node.name if is_property else signature(node, node.name)
            yield node.name, shown, ast.unparse(node.returns).strip("'"), ast.get_docstring(node)


def print_class(kind):
    print(f"\n### {kind.__name__}\n\n{ast.get_docstring(tree(kind))}")
    wanted = PUBLIC.get(kind.__name__, "").split()
    if rows := [row for name, *row in members(kind) if name in wanted or not wanted]:
        print()
        for shown, annotation, text in rows:
            print(f"- `{shown}` (`{annotation}`)" + (f": {' '.join(text.split())}" if text else ""))


print("# API reference\n\n<!-- Made by `make docs`. Edit the docstrings. -->\n")
print("The public API is the names in `trainer_sync` and its `contract`, `toolkit` and `testing`, as the manual")
print("describes them. Everything else may change. [The guide](../guide/python.md) has examples. A destination may")
print("also be a function that returns an [`Exporter`](../plugins.md).")
print("\n## Functions")
public = [getattr(trainer_sync, name) for name in trainer_sync.__all__]
for function in filter(inspect.isfunction, public):
    node = tree(function)
    shown = signature(node, node.name, node.name if node.name in VERBS else "read")
    returned = ast.unparse(node.returns).strip("'")
    print(f"\n### {node.name}\n\n`{shown} -> {returned}`\n")
    print(inspect.getdoc(function))
print(f"\n### SyncCallback\n\n`{signature(tree(callback.SyncCallback.__init__), 'SyncCallback', 'callback')}`\n")
print(inspect.getdoc(callback.SyncCallback))

print("\n## Options\n\nEach is a keyword, and means what its [flag](commands.md) means. None leaves it to the settings")
print("and the default. `frame` and `leaderboard` have those of `read`. `tags` is `--tag`, and `stop` has no flag:")
print("it ends a watch, after one last poll.\n")
print("| Keyword | Type | Of |\n| --- | --- | --- |")
annotations = {
    argument.arg: ast.unparse(argument.annotation).replace("Names", "str | Iterable[str]").removesuffix(" | None")
    for function in (api.push, api.verify)
    for argument in tree(function).args.kwonlyargs
}
for name, declared in (Options.of("push") | Options.of("verify")).items():
    verbs = ", ".join(shown for verb, shown in VERBS.items() if verb in declared.verbs)
    print(f"| `{name}` | `{cell(annotations[name])}` | {verbs} |")

print("\n## Classes")
for kind in [*filter(inspect.isclass, public), report.EntityReport, report.NoteDetail, report.Verdict]:
    if kind is not callback.SyncCallback:
        print_class(kind)
