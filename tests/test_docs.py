import re
from pathlib import Path
from statistics import geometric_mean

import pytest

import opc
from opc.dialects.graph import GRAPH
from opc.dialects.kernel import KERNEL
from opc.dialects.nn.dialect import NN
from tools import figures, list_functions, list_onnx_operators
from tools.figures import summary

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
TUTORIAL = ROOT / "docs/tutorial.md"


def blocks(language, pages=PAGES):
    return [
        pytest.param(code, id=f"{page.stem}-{number}")
        for page in pages
        if page != TUTORIAL
        for number, code in enumerate(
            re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)
        )
    ]


@pytest.mark.parametrize("code", blocks("python"))
def test_each_python_example_passes_its_own_assertions(code):
    assert "assert" in code
    exec(code, {"__name__": "example"})


@pytest.mark.full
@pytest.mark.parametrize("code", blocks("python", [ROOT / "tests/manual-0.1.0.md"]))
def test_each_example_of_the_first_release_still_runs(code):
    assert "assert" in code
    # The one upgrade step in the changelog that an example needs: opc now runs a convolution.
    exec(code.replace('== ["aten.convolution.default"]', "== []"), {"__name__": "example"})


@pytest.mark.parametrize("code", blocks("mlir"))
def test_each_ir_example_compiles(code):
    assert opc.compile(code).kernels


def assert_excerpt(excerpt, printed):
    """Each line is one of those printed, in order, and `...` in it stands for anything."""
    lines = (re.sub(r" loc\(.*\)$", "", line).strip() for line in printed.splitlines())
    for line in excerpt.splitlines():
        pattern = ".*".join(re.escape(part.strip()) for part in line.split("..."))
        assert any(re.fullmatch(pattern, each) for each in lines), f"{line} is not in\n{printed}"


def test_the_tutorial_runs_and_prints_what_it_shows(capsys):
    script = {"__name__": "tutorial"}
    for language, code in re.findall(r"```(\w+)\n(.*?)```", TUTORIAL.read_text(), re.S):
        if language == "python":
            assert "assert" in code
            exec(code, script)
            printed = capsys.readouterr().out
        elif language != "sh":
            assert_excerpt(code, printed)


def test_the_architecture_shows_what_its_example_becomes():
    page = (ROOT / "docs/architecture.md").read_text()
    source, *excerpts = re.findall(r"```\w+\n(.*?)```", page, re.S)
    program = opc.compile(source, target="cpu:x86-64-v3")
    for stage, excerpt in zip(("fused", "kernel"), excerpts, strict=True):
        assert_excerpt(excerpt, program.ir(stage))


def test_the_pages_on_ir_name_every_operation():
    pages = "".join((ROOT / f"docs/{name}.md").read_text() for name in ("ir", "nn", "gradients"))
    words = set(re.findall(r"\w+(?:\.\w+)?", pages))
    names = [op.name for dialect in (GRAPH, NN, KERNEL) for op in dialect.operations]
    assert [name for name in names if not words & {name, name.partition(".")[2]}] == []


def test_the_list_of_functions_is_current():
    written, title = (
        (ROOT / "docs/functions.md").read_text(),
        list_functions.missing().split("\n")[0],
    )
    if title not in written:
        pytest.skip("the page lists the functions of another version of NumPy")
    assert written == list_functions.page()


def test_the_list_of_onnx_operators_is_current():
    assert list_onnx_operators.PAGE.read_text() == list_onnx_operators.updated()


def test_the_means_and_the_chart_are_those_of_the_cases():
    page, readme = figures.PERFORMANCE.read_text(), figures.README.read_text()
    assert summary.in_performance(page) == page and summary.in_readme(readme, page) == readme
    means = [geometric_mean(x) for group in summary.headline(page) for x in group.ratios.values()]
    labels = re.findall(r">(\d+\.\d+×)<", figures.CHART.read_text())
    assert labels == list(map(summary.times, means))


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.S)


def links(page):
    found = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page))
    return [((page.parent / (file or page.name)).resolve(), anchor) for file, anchor in found]


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for file, anchor in links(page):
        assert file.exists() and (not anchor or anchor in anchors(file)), f"{file}#{anchor}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_source_files_that_a_page_names_exist(page):
    named = re.findall(r"`((?:[\w.]+/)+(?:\w+\.\w+)?)`", prose(page))
    tops = {path.name for path in ROOT.iterdir()} - {".toolchains", ".venv"}
    assert [x for x in named if x.partition("/")[0] in tops and not (ROOT / x).exists()] == []


def test_the_readme_leads_to_every_page():
    linked = {file for file, _ in links(PAGES[0])}
    assert [page.name for page in PAGES[1:] if page.resolve() not in linked] == []


GPU_MODEL = re.compile(
    r"\b(?:(?:[AHPV]|G?[HB])[1-8]00|[LT]4|L40S?|A[134]0G?|(?:[GR]TX|RX) ?A?\d{4}"
    r"|MI ?\d{2,3}[AX]?)\b"
)


def models_without_a_report(text, manual):
    """A report is what `make gpu-check` wrote, in a block under the heading for them."""
    reports = manual.partition("\n## Reports\n")[2].partition("\n## ")[0]
    blocks = re.findall(r"```text\nopc's .*?== summary.*?```", reports, re.S)
    devices = re.findall(r"^device: .*", "\n".join(blocks), re.M)
    return set(GPU_MODEL.findall(text)) - set(GPU_MODEL.findall("\n".join(devices)))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_page_names_a_gpu_model_only_if_there_is_a_report_from_it(page):
    assert not models_without_a_report(prose(page), (ROOT / "docs/gpu.md").read_text())


def test_a_report_covers_only_its_own_model():
    claims = "Tuned on an H100, an MI300X and an RTX 4090."
    report = "opc's GPU check\ndevice: AMD Instinct MI300X (hip:gfx942)\n== summary\n"
    manual = f"\n## Reports\n\ndevice: H100\n\n```text\n{report}```\n"
    assert models_without_a_report(claims, manual) == {"H100", "RTX 4090"}
