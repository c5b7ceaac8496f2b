"""Every page's Python blocks run, in order. A block fenced as `python no-run` is skipped.

Every public name has a docstring. pytest runs their examples, through `--doctest-modules`.
"""

import functools
import inspect
import re
from pathlib import Path

import matplotlib
import pytest

import fastlogit
import fastlogit.plot
from fastlogit.statistics.result import Result

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture
def no_windows():
    matplotlib.use("Agg")
    yield
    from matplotlib import pyplot

    pyplot.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch, no_windows):
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for block in re.finditer(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        padding = "\n" * text.count("\n", 0, block.start(1))  # so that a traceback gives the page's line
        exec(compile(padding + block[1], str(page), "exec"), names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_local_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for name, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)", prose):
        target = page.parent / name if name else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return [re.sub(r"\]\(.*?\)|[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def public_objects():
    """Each public function and class, with its name."""
    for module in fastlogit, fastlogit.special, fastlogit.plot:
        yield from ((f"{module.__name__}.{name}", getattr(module, name)) for name in module.__all__)
    yield "Result", Result


PUBLIC = dict(public_objects())


def own_members(owner):
    """The public members that fastlogit gives a class, by name. A field is None."""
    members = {}
    for base in reversed(owner.__mro__):
        if base.__module__.startswith("fastlogit"):
            members |= {name: value for name, value in vars(base).items() if is_written_here(value)}
            members |= dict.fromkeys(inspect.get_annotations(base))
    return {name: member for name, member in members.items() if not name.startswith("_")}


def is_written_here(member):
    return inspect.isfunction(member) or isinstance(member, property | functools.cached_property)


def entries(documented, section):
    """The names that a section of a numpydoc docstring describes."""
    found = re.search(rf"^{section}\n-+\n([\s\S]*?)(?=^.+\n---|\Z)", own_text(documented), re.M)
    heads = re.findall(r"^(\S[^:\n]*)", found[1], re.M) if found else []
    return {name.strip(" *") for head in heads for name in head.split(",")}


def own_text(documented):
    return inspect.cleandoc(documented.__doc__ or "")


def gaps_in_function(name, function):
    signature = inspect.signature(function)
    missing = signature.parameters.keys() - {"self"} - entries(function, "Parameters")
    if missing:
        yield f"{name} does not describe {sorted(missing)}"
    if inspect.isfunction(function) and signature.return_annotation is not None and not entries(function, "Returns"):
        yield f"{name} has no Returns"


def gaps_in_class(name, owner):
    is_result = owner is Result or "__dataclass_fields__" in vars(owner)  # users never construct one
    if inspect.isfunction(vars(owner).get("__init__")) and not is_result:
        yield from gaps_in_function(name, owner)
    for member_name, member in own_members(owner).items():
        if member is None or not own_text(member):
            if member_name not in entries(owner, "Attributes") | entries(owner, "Parameters"):
                yield f"{name}.{member_name} has no docstring"
        elif inspect.isfunction(member):
            yield from gaps_in_function(f"{name}.{member_name}", member)


@pytest.mark.parametrize("name, public", PUBLIC.items(), ids=PUBLIC)
def test_every_public_name_and_member_is_documented(name, public):
    assert own_text(public)
    if not inspect.ismodule(public):
        find_gaps = gaps_in_class if inspect.isclass(public) else gaps_in_function
        assert list(find_gaps(name, public)) == []
