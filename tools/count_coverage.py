"""Writes docs/coverage.md: how many of MindSpore's public names Mycena has, and which it lacks.

    python tools/count_coverage.py PYTHON_WITH_MINDSPORE

The file runs twice: that interpreter lists the names, and then this one looks for them in Mycena.
"""

import argparse
import importlib
import inspect
import json
import pkgutil
import subprocess
import tempfile
import textwrap
from pathlib import Path

PAGE = Path(__file__).resolve().parents[1] / "docs" / "coverage.md"
CLASSES = ("Tensor", "COOTensor", "CSRTensor", "nn.Cell")


def find(package, namespace):
    if namespace in CLASSES:
        return pkgutil.resolve_name(f"{package}:{namespace}")
    return importlib.import_module(f"{package}.{namespace}".rstrip("."))


def is_public(owner, name):
    """Whether a module exports it, or where nothing says, whether it is MindSpore's and is documented."""
    if name.startswith("_"):
        return False
    member = getattr(owner, name, None)
    if inspect.ismodule(member) or not (callable(member) or isinstance(member, property)):
        return False
    if exported := getattr(owner, "__all__", None):
        return name in exported
    home = getattr(member, "__module__", None) or "mindspore"
    return home.startswith("mindspore") and bool(inspect.getdoc(member))


def list_names(path, namespaces):
    owners = {namespace: find("mindspore", namespace) for namespace in namespaces}
    names = {key: [name for name in dir(owner) if is_public(owner, name)] for key, owner in owners.items()}
    Path(path).write_text(json.dumps({"version": find("mindspore", "").__version__, "names": names}))


def lacking(namespace, names):
    try:
        owner = find("mycena", namespace)
    except (ImportError, AttributeError):
        return names
    # A class only declares the attributes that its instances set.
    declared = {name for base in getattr(owner, "__mro__", ()) for name in inspect.get_annotations(base)}
    return [name for name in names if name not in declared and not hasattr(owner, name)]


def page(version, names):
    missing = {namespace: lacking(namespace, listed) for namespace, listed in names.items()}
    titles = {namespace: f"mindspore.{namespace}".rstrip(".") for namespace in names}
    lines = [
        "# Coverage",
        "",
        f"The public functions and classes of MindSpore {version} that exist in Mycena.",
        "Asking for a missing one raises an `AttributeError`, which names any substitute.",
        "[Differences](differences.md) lists where a name that exists behaves otherwise.",
        "",
        "`python tools/count_coverage.py PYTHON_WITH_MINDSPORE` writes this page.",
        "",
        "| Namespace | In MindSpore | In Mycena | Share |",
        "|---|--:|--:|--:|",
    ]
    for namespace, listed in names.items():
        present = len(listed) - len(missing[namespace])
        lines.append(
            f"| `{titles[namespace]}` | {len(listed)} | {present} | {100 * present // len(listed)}% |"
        )
    for namespace, absent in missing.items():
        if absent:
            listing = textwrap.fill(", ".join(f"`{name}`" for name in absent), 110)
            lines += ["", f"## Missing from `{titles[namespace]}`", "", listing]
    return "\n".join(lines) + "\n"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("python", nargs="?", help="an interpreter that has MindSpore")
    parser.add_argument("--list", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.list:
        return list_names(options.list[0], options.list[1:])
    if not options.python:
        parser.error("name an interpreter that has MindSpore")
    namespaces = ["", *importlib.import_module("mycena.absences").NAMESPACES, *CLASSES]
    # MindSpore leaves files in its working directory, and prints on both streams.
    with tempfile.TemporaryDirectory() as folder:
        listing = Path(folder, "names.json")
        python = Path(options.python).absolute() if Path(options.python).exists() else options.python
        subprocess.run(
            [python, Path(__file__).resolve(), "--list", listing, *namespaces], cwd=folder, check=True
        )
        PAGE.write_text(page(**json.loads(listing.read_text())))


if __name__ == "__main__":
    main()
