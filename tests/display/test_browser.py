"""The explorer in Chromium: in JupyterLab, and as a page of its own."""

import nbformat
import pytest
from playwright.sync_api import expect

from dataflow.display.drawing import Drawing
from dataflow.display.page import page as page_of
from tests.display import jupyter, programs

CELL = """\
import numpy as np
import dataflow as df

@df.program
def sweep(a):
    for i in range(1, a.shape[0]):
        for j in range(a.shape[1]):
            a[i, j] += a[i - 1, j]

g = sweep.graph(np.ones((5, 6))).simplify()
explorer = g.explore()
explorer"""


def head(page, text):
    """The line of text that heads a node."""
    return page.locator(".df-sheet text", has_text=text)


def test_a_node_is_selected_transformed_and_restored_in_jupyterlab(tmp_path):
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(CELL)], metadata=kernel)
    nbformat.write(notebook, tmp_path / "sweep.ipynb")

    def in_python(expression):
        return jupyter.evaluated(tmp_path, expression)

    with jupyter.browser() as page, jupyter.lab(tmp_path) as url:
        jupyter.run_first_cell(page, url("sweep.ipynb"))
        panel, tools = page.locator(".df-panel"), page.locator(".df-explorer nav")
        parallel = panel.locator("[data-name=loop_to_map]")

        head(page, "for i in").click()
        expect(panel).to_contain_text("for i in range(1, a.shape[0]):")
        expect(panel).to_contain_text("24*a_n0*a_n1 - 24*a_n1")
        expect(parallel).to_contain_text("writes a[1, 0], which iteration i=2 reads")
        expect(parallel.locator("button")).to_have_count(0)

        head(page, "for j in").click()
        parallel.get_by_text("Apply").click()
        expect(head(page, "map j in")).to_be_visible()
        assert in_python("not df.diff(explorer.graph, g.apply('loop_to_map', at='j'))") == "True"

        head(page, "map j in").click()
        panel.locator("[data-name=tile] input").fill("(8,")
        page.keyboard.press("Enter")
        expect(page.locator(".df-failed")).to_contain_text("sizes is not a Python literal")
        page.keyboard.type(")")  # what was typed is still there
        page.keyboard.press("Enter")
        expect(page.locator(".df-notice")).to_have_text("Applied tile.")
        assert in_python("explorer.graph.history[-1].options") == "{'sizes': (8,)}"

        tools.get_by_text("Code").click()
        tools.get_by_label("Target").select_option("cuda")
        expect(panel).to_contain_text("__global__")
        tools.get_by_text("Steps").click()
        expect(panel).to_contain_text("g = g.apply('tile', at='j', sizes=(8,))")

        tools.get_by_text("Undo").click()
        expect(page.locator(".df-notice")).to_have_text("Undid tile.")
        tools.get_by_text("Undo").click()
        expect(head(page, "for j in")).to_be_visible()
        expect(tools.get_by_text("Undo")).to_be_disabled()
        assert in_python("explorer.graph is g") == "True"
        tools.get_by_text("Redo").click()
        expect(head(page, "map j in")).to_be_visible()
        assert in_python("explorer.graph.history[-1].name") == "'loop_to_map'"

        page.locator(".map [data-fold]").click()
        expect(page.locator(".map .tasklet")).to_have_count(0)


def test_a_page_of_its_own_pans_zooms_searches_and_keeps_text_as_text(tmp_path):
    for name, graph in (("chain", programs.chain(70)), ("markup", programs.with_markup())):
        (tmp_path / f"{name}.html").write_text(page_of(Drawing(graph.sdfg)), "utf-8")
    with jupyter.browser(color_scheme="dark") as page:
        page.goto((tmp_path / "chain.html").as_uri())
        paper = page.locator(".paper")
        expect(paper).to_have_css("fill", "rgb(21, 24, 29)")
        page.emulate_media(color_scheme="light")
        expect(paper).to_have_css("fill", "rgb(255, 255, 255)")

        before = paper.bounding_box()
        page.mouse.move(20, 400)
        page.mouse.down()
        page.mouse.move(70, 400)
        page.mouse.up()
        assert paper.bounding_box()["x"] == pytest.approx(before["x"] + 50)
        page.get_by_label("Zoom in").click()
        assert paper.bounding_box()["width"] == pytest.approx(1.25 * before["width"])

        page.get_by_label("Search").fill("allocate t.37")
        expect(page.locator(".state.found")).to_have_count(1)
        page.keyboard.press("Enter")
        expect(page.locator(".access.selected")).to_be_in_viewport()

        page.goto((tmp_path / "markup.html").as_uri())
        page.locator(".check text").first.click()
        expect(page.locator(".df-source")).to_contain_text('</script><b id="bold">&amp;')
        expect(page.locator("#bold")).to_have_count(0)
