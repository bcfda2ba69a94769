import re
from pathlib import Path

import pytest

import opc
from tools import list_functions, list_onnx_operators

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language):
    return [
        pytest.param(code, id=f"{page.stem}-{number}")
        for page in PAGES
        for number, code in enumerate(
            re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)
        )
    ]


@pytest.mark.parametrize("code", blocks("python"))
def test_each_python_example_passes_its_own_assertions(code):
    assert "assert" in code
    exec(code, {"__name__": "example"})


@pytest.mark.parametrize("code", blocks("mlir"))
def test_each_ir_example_compiles(code):
    assert opc.compile(code).kernels


def test_the_list_of_functions_is_current():
    assert (ROOT / "docs/functions.md").read_text() == list_functions.page()


def test_the_list_of_onnx_operators_is_current():
    assert list_onnx_operators.PAGE.read_text() == list_onnx_operators.updated()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []
