"""The examples in docstrings and in the manual run, and print what they say."""

import doctest
import importlib
import inspect
import pkgutil
from pathlib import Path

import numpy as np
import pytest
import scipy

import estimand as es

ROOT = Path(__file__).parents[1]
MODULES = [
    module.name
    for module in pkgutil.walk_packages(es.__path__, "estimand.")
    if not module.name.rpartition(".")[2].startswith("_")
]
OPTIONS = {"optionflags": doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE}


def test_docstrings():
    names = {"es": es, "np": np, "scipy": scipy}
    results = [
        doctest.testmod(importlib.import_module(name), globs=names, **OPTIONS) for name in MODULES
    ]
    failed, attempted = np.sum(results, axis=0)
    assert failed == 0 < attempted


@pytest.mark.parametrize(
    "page",
    [
        page
        for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
        if ">>>" in page.read_text()
    ],
    ids=lambda page: page.name,
)
def test_manual(page):
    text = page.read_text().replace("\n```", "\n\n```")
    test = doctest.DocTestParser().get_doctest(text, {}, page.name, str(page), 0)
    assert doctest.DocTestRunner(**OPTIONS).run(test).failed == 0


def test_every_public_name_loads():
    assert all(getattr(es, name).__doc__ for name in es.__all__)


@pytest.mark.parametrize("subject", ["", *(f".{name}" for name in es._SUBJECTS)])
def test_every_public_name_has_an_example(subject):
    package = importlib.import_module(f"estimand{subject}")
    members = {name: getattr(package, name) for name in package.__all__}
    named = {name: member for name, member in members.items() if not inspect.ismodule(member)}
    assert [name for name, member in named.items() if ">>>" not in (member.__doc__ or "")] == []
