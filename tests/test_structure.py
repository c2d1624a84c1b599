"""Rules of the design that import contracts cannot hold."""

import ast
import graphlib
import re
from pathlib import Path

import grimp

import hvbench

ANALYSIS = sorted((Path(hvbench.__file__).parent / "analysis").rglob("*.py"))
SENTENCE = re.compile(r"[A-Z][a-z]+ [a-z]+ [a-z]+|[a-z]+ [a-z]+ [a-z]+[.,]")


def nodes_of_analysis():
    """Each node with its place, apart from docstrings."""
    for file in ANALYSIS:
        tree = ast.parse(file.read_text())
        docstrings = {id(node.value) for node in ast.walk(tree) if isinstance(node, ast.Expr)}
        for node in ast.walk(tree):
            if hasattr(node, "lineno") and not (isinstance(node, ast.Constant) and id(node) in docstrings):
                yield f"{file.name}:{node.lineno}", node


def names_used_in_analysis(names):
    places = []
    for place, node in nodes_of_analysis():
        if getattr(node, "attr", None) in names or getattr(node, "id", None) in names:
            places.append(place)
    return places


def test_the_search_sees_the_names_that_analysis_does_use():
    assert names_used_in_analysis({"has_phases"})


def test_analysis_never_asks_who_wrote_a_run():
    assert names_used_in_analysis({"source"}) == []


def test_analysis_reads_no_file():
    assert names_used_in_analysis({"open", "read_run", "read_manifest", "read_text", "read_csv", "read_launches"}) == []


def test_analysis_holds_no_sentence():
    texts = [(place, node.value) for place, node in nodes_of_analysis() if isinstance(node, ast.Constant)]
    assert [(place, text) for place, text in texts if isinstance(text, str) and SENTENCE.search(text)] == []


def test_no_modules_import_each_other_not_even_for_types():
    graph = grimp.build_graph("hvbench", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    # The top package holds the version, and loads the public names only when they are asked for.
    imports["hvbench"] = set()
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(graph.modules)
