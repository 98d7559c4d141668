import html
import re
from html.parser import HTMLParser

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from playwright.sync_api import expect

from quantbench.schema.result import (
    Finding,
    Kernel,
    LayerError,
    LayerTime,
    Profile,
    Result,
    SearchTrial,
    StepReport,
)
from quantbench_frontend.exports.report import render_report
from quantbench_frontend.figures.parts import literal
from quantbench_frontend.rendering import render
from tests.e2e.browser.browsing import drawn, overflows_sideways
from tests.frontend.results import (
    CPU,
    NO_GPU,
    changed,
    failed,
    recommend,
    result,
    typical,
    untimed,
    variant,
)

MARKUP = [
    "<b>bold</b>",
    '<a href="/elsewhere">link</a>',
    "</script><script>console.error(1)</script>",
    "\"'><img src=x>",
    "&amp; &#37;",
    "%{x} %{meta}",
    "{{ 7 * 7 }}",
    "=1+1 🙂",
]
hostile_text = st.lists(
    st.sampled_from(MARKUP) | st.text(st.characters(categories="LNPS"), min_size=1, max_size=8),
    min_size=1,
    max_size=4,
).map("".join)


class Parsed(HTMLParser):
    """A page's tags and its visible text."""

    def __init__(self, page):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, [name for name, _ in attributes]))
        self.links += [value for name, value in attributes if name in ("href", "src")]

    def handle_data(self, data):
        if self.lasttag not in ("script", "style"):
            self.text += data


def words_of(run):
    return " ".join(Parsed(render_report(run)).text.split())


def profiled(layer, **ms_by_work):
    kernels = [
        Kernel(operator=f"{layer}-op", node=layer, work=work, precision="int8", device="cpu", ms=ms)
        for work, ms in ms_by_work.items()
    ]
    layers = [LayerTime(layer=layer, weights="float", kernels=kernels)]
    return (Profile(target="t1", layers=layers, batch_size=1, threads=2, concurrency=1),)


def saying(text):
    """A result with `text` in every place that a user or a model file can fill."""
    errors = [LayerError(layer=text, so_far_db=20, alone_db=30)] * 2
    step = StepReport(
        step="prune", changed=[text], skipped={text: text}, notes=[text], errors=errors
    )
    finding = Finding(
        code="c", target="t1", message=text, remedy=text, evidence={text: [text]}, spec={text: text}
    )
    profiles = profiled(text, float=1)
    named = changed(variant(f"v{text}", 5), steps=(step,), findings=(finding,), profiles=profiles)
    return result(
        changed(variant("fp32", 10), profiles=profiles),
        named,
        failed("broken", text),
        model_name=text,
        notes=(text,),
        spec={"file": text},
        targets=(changed(CPU, device=text, environment={text: text}),),
    )


def open_report(page, run, folder):
    (folder / "report.html").write_text(render_report(run), encoding="utf-8")
    page.goto((folder / "report.html").as_uri())


def test_it_reads_from_the_answer_down_to_the_evidence():
    finding = Finding(code="overhead-bound", target="t1", message="Too small.", remedy="Batch.")
    sparse = changed(variant("sparse", 10), findings=(finding,))
    run = result(variant("fp32", 10), sparse, variant("int8", 5), notes=("Mind this.",))

    assert re.search(
        "Recommendation confirmed Use int8: .* Mind this. Variants .* "
        "Accuracy against latency .* Why the others are not faster "
        r"The work is too small for the device sparse: Too small. What to do: Batch\. .* "
        "Latency against batch size .* "
        "Throughput against batch size .* All measurements .* Environment",
        words_of(run),
    )


def test_an_unconfirmed_recommendation_says_so_and_no_findings_leave_no_section():
    words = words_of(changed(typical(), recommendation=recommend("int8", confirmed=False)))

    assert "Recommendation unconfirmed" in words
    assert "Why the others" not in words


def test_a_run_whose_baseline_failed_leads_with_the_reason():
    words = words_of(result(failed("fp32", "No kernel for Foo."), failed("int8", "No baseline.")))

    assert "No recommendation No kernel for Foo." in words
    assert "int8 failed No baseline." in words
    assert "Charts" not in words


def test_whatever_was_skipped_is_listed_with_its_reason():
    int8 = variant("int8", 5, batch_sizes=[1])
    int8 = changed(
        int8,
        measurements=(*int8.measurements, untimed("Out of memory.", batch_size=8)),
        steps=(
            StepReport(step="quantize", skipped={"conv1": "Excluded."}, partly={"fc": "Wide."}),
        ),
    )

    words = words_of(result(variant("fp32", 10), int8, targets=(CPU, NO_GPU)))

    assert "tensorrt skipped No worker has a GPU." in words
    assert "8 2 1 skipped Out of memory." in words
    assert "1 layer skipped conv1 Excluded." in words
    assert "1 of them with activations left in float fc Wide." in words


def test_it_refers_to_nothing_but_the_variants_beside_it():
    links = Parsed(render_report(result(variant("fp32", 10), variant("my int8", 5)))).links

    assert set(links) == {"data:,", "#main", "variants/fp32.onnx", "variants/my%20int8.onnx"}


def test_it_depends_on_result_json_alone():
    run = saying("text")

    assert render_report(Result.model_validate_json(run.model_dump_json())) == render_report(run)


@seed(1)
@settings(max_examples=30, deadline=None, database=None)
@given(hostile_text)
def test_no_text_changes_the_structure_of_the_page(text):
    hostile, harmless = (
        Parsed(render("result/all.html", result=saying(each), files_url=""))
        for each in (text, "harmless")
    )

    assert hostile.tags == harmless.tags
    quoted = 4  # three times by the specs' YAML, and once by the snippet's Python
    assert hostile.text.count(text) >= harmless.text.count("harmless") - quoted


@seed(1)
@settings(database=None)
@given(hostile_text)
def test_text_for_a_figure_holds_nothing_that_plotly_would_expand(text):
    assert not set("<>%") & set(literal(text))
    assert html.unescape(literal(text)) == text


def test_it_draws_from_a_file_and_follows_the_colour_scheme(page, tmp_path):
    open_report(page, typical(), tmp_path)

    assert drawn(page, "accuracy-all") == {"fp32": ([10], [80]), "int8": ([5], [79.5])}
    assert drawn(page, "latency-t1")["int8"] == (["1", "8"], [5, 40])
    assert drawn(page, "throughput-t1")["int8"] == (["1", "8"], [200, 200])
    expect(page.locator("#latency-t1 .modebar-btn")).to_have_count(2)  # none to share by

    page.emulate_media(color_scheme="dark")
    card = page.locator(".card").first.evaluate("card => getComputedStyle(card).backgroundColor")
    assert card != "rgb(255, 255, 255)"
    expect(page.locator("#latency-t1 .main-svg").first).to_have_css("background-color", card)


def test_markup_stays_text_in_legends_and_hover_labels(page, tmp_path):
    others = [variant(name, 9 - index) for index, name in enumerate(MARKUP)]
    open_report(page, result(variant("fp32", 10), *others), tmp_path)

    expect(page.locator("#latency-t1 .legendtext")).to_have_text(["fp32", *MARKUP])
    for index, name in enumerate(MARKUP, start=1):
        page.evaluate(
            "n => Plotly.Fx.hover('accuracy-all', [{curveNumber: n, pointNumber: 0}])", index
        )
        expect(page.locator("#accuracy-all .hovertext .line").first).to_have_text(name)


@pytest.mark.parametrize("text", ["short", "long" * 40])
def test_it_fits_a_phone(page, tmp_path, text):
    page.set_viewport_size({"width": 360, "height": 740})
    open_report(page, saying(text), tmp_path)
    drawn(page, "throughput-t1")
    page.evaluate("document.querySelectorAll('details').forEach(fold => fold.open = true)")

    assert not overflows_sideways(page)


def test_time_and_error_are_shown_layer_by_layer(page, tmp_path):
    errors = [
        LayerError(layer=name, so_far_db=db, alone_db=db + 5) for name, db in [("a", 40), ("b", 20)]
    ]
    trial = SearchTrial(
        description="mse", speedup=2, drop=0.5, agreement=95, sqnr_db=25, kept=True, chosen=True
    )
    int8 = changed(
        variant("int8", 5),
        profiles=profiled("a", integer=3, conversion=2),
        steps=(StepReport(step="auto", errors=errors, trials=[trial]),),
    )
    run = result(changed(variant("fp32", 10), profiles=profiled("a", float=10)), int8)

    open_report(page, run, tmp_path)

    assert {name: times for name, (times, _) in drawn(page, "time-time-t1").items()} == {
        "Integer compute": [0, 3],
        "Float compute": [10, 0],
        "Conversions": [0, 2],
    }
    assert drawn(page, "sensitivity-layers") == {"int8": ([1, 2], [45, 25])}
    assert "a 10.0 ms a-op, int8, cpu 5.00 ms a-op, int8, cpu 2.00 ms of it" in words_of(run)
    assert "mse chosen 2.00× 0.5 95.0% 5.6% 25.0 dB kept" in words_of(run)


def test_what_holds_for_several_variants_is_said_once():
    finding = Finding(code="fixed-batch", target="t1", message="Only one.", remedy="Export.")
    run = result(*(changed(variant(name, 5), findings=(finding,)) for name in ("fp32", "int8")))

    assert "Also worth knowing The batch size is fixed fp32, int8: Only one." in words_of(run)
    assert words_of(run).count("Only one.") == 1
