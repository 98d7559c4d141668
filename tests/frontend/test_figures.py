import pytest
from hypothesis import given
from hypothesis import strategies as st

from quantbench.schema.options.presets import PRESETS
from quantbench.schema.spec import MAX_VARIANTS
from quantbench_frontend.figures.accuracy import accuracy_against_latency, frontier_of
from quantbench_frontend.figures.charts import charts, overview_chart
from quantbench_frontend.figures.compare_targets import TargetComparison
from quantbench_frontend.figures.entries import entries_on
from quantbench_frontend.figures.speed.batch import latency_by_batch_size, throughput_by_batch_size
from quantbench_frontend.figures.speed.spread import latency_spread
from quantbench_frontend.palette import look_of_name, looks
from tests.frontend.results import (
    CPU,
    NO_GPU,
    changed,
    failed,
    on_two_runtimes,
    result,
    timed,
    typical,
    untimed,
    variant,
    within,
)


def traces(figure):
    return {trace.name: trace for trace in figure.data}


def test_top1_is_drawn_with_the_paired_interval_and_the_limit():
    figure = accuracy_against_latency(entries_on(typical(), "t1"))
    int8 = traces(figure)["int8"]

    assert (int8.x, int8.y) == ((5,), (79.5,))
    assert (int8.error_x.arrayminus, int8.error_x.array) == ((0.5,), (1,))
    # It may lose 2 points more than estimated, or 1 fewer: the long bar points down.
    assert (int8.error_y.arrayminus, int8.error_y.array) == ((2,), (1,))
    assert figure.layout.shapes[-1].y0 == 79
    assert figure.layout.yaxis.title.text == "Top-1 accuracy (%)"


def test_no_bar_reaches_beyond_all_answers_right():
    (_, int8) = accuracy_against_latency(
        entries_on(result(variant("fp32", 10), variant("int8", 5, drop=-19.5)), "t1")
    ).data

    assert (int8.y, int8.error_y.array) == ((99.5,), (0.5,))


def test_without_labels_agreement_stands_for_accuracy():
    figure = accuracy_against_latency(entries_on(typical(labels=False), "t1"))

    assert [trace.y for trace in figure.data] == [(100,), (95,)]
    assert figure.layout.shapes[-1].y0 == 90


def test_without_classes_the_outputs_closeness_does():
    figure = accuracy_against_latency(entries_on(typical(labels=False, classes=False), "t1"))

    assert [trace.y[0] for trace in figure.data] == pytest.approx([100, 94.38], abs=0.01)  # 25 dB
    assert figure.layout.shapes[-1].y0 == pytest.approx(90)  # 20 dB
    assert figure.layout.yaxis.title.text == "Closeness to fp32’s outputs (%)"


def test_the_overview_holds_every_runtime_and_draws_the_rejected_hollow():
    chart = overview_chart(on_two_runtimes())

    hollow = [each.name for each in chart.figure.data if each.marker.symbol.endswith("-open")]
    assert (len(chart.figure.data), hollow) == (6, ["A: sparse-magnitude", "B: sparse-magnitude"])
    assert "A is onnxruntime-cpu, B is openvino-cpu." in chart.caption


def test_a_chart_of_speed_alone_names_what_is_rejected():
    run = result(variant("fp32", 10), variant("ruined", 2, drop=50), variant("int8", 5))
    by_name = {each.name: each.figure for each in charts(run, CPU.id)}

    for name in ("speedup", "latency", "throughput"):
        hollow = [x.name for x in by_name[name].data if x.marker.symbol.endswith("-open")]
        assert hollow == ["ruined (rejected)"]


def test_one_wild_interval_does_not_flatten_the_chart():
    wild = changed(timed("int8", 5), latency_interval_ms=within(5, 1, 5000))
    run = result(variant("fp32", 10), changed(variant("int8", 5), measurements=(wild,)))

    assert overview_chart(run).figure.layout.xaxis.range == (0, 20)
    assert overview_chart(typical()).figure.layout.xaxis.range is None


def test_compared_runs_are_tagged_by_their_letters_alone():
    chart, *_ = TargetComparison({"a": typical(), "b": typical()}).charts(comparable=False)

    assert [each.text for each in chart.figure.data] == ["A", "B", "A", "B"]


def test_random_inputs_are_compared_by_latency_alone():
    chart = overview_chart(changed(typical(), data=changed(typical().data, random=True)))

    assert [(each.name, each.x) for each in chart.figure.data] == [("int8", (5,)), ("fp32", (10,))]


def test_no_chart_is_of_one_point():
    assert charts(typical(batch_sizes=(1,)), "t1") == []
    assert overview_chart(result(variant("fp32", 10))) is None


def test_batch_sizes_are_in_order_whatever_the_order_of_the_sweep():
    run = typical(batch_sizes=(128, 1, 8))

    latency, throughput = (
        latency_by_batch_size(entries_on(run, "t1")),
        throughput_by_batch_size(entries_on(run, "t1")),
    )

    assert latency.layout.xaxis.categoryarray == ("1", "8", "128")
    assert traces(latency)["int8"].x == ("1", "8", "128")
    assert traces(latency)["int8"].y == (5, 40, 640)
    assert traces(latency)["int8"].error_y.array == pytest.approx((1, 8, 128))
    assert traces(throughput)["int8"].y == (200, 200, 200)
    assert traces(throughput)["int8"].error_y.arrayminus == (20, 20, 20)


def test_only_a_wide_range_gets_a_logarithmic_axis_and_its_title_says_so():
    narrow = latency_by_batch_size(entries_on(typical(), "t1")).layout.yaxis
    wide = latency_by_batch_size(entries_on(typical(batch_sizes=(1, 128)), "t1")).layout.yaxis

    assert (narrow.type, narrow.title.text) == ("linear", "Median latency (ms)")
    assert (wide.type, wide.title.text) == ("log", "Median latency (ms), log scale")


def test_at_one_batch_size_the_other_settings_make_the_axis():
    swept = (timed("fp32", 20, threads=1), timed("fp32", 10, threads=2))
    latency, _ = charts(result(changed(variant("fp32", 10), measurements=swept)), "t1")

    assert latency.title == "Latency against setting"
    assert [(x.x, x.y) for x in latency.figure.data] == [(("1 thread", "2 threads"), (20, 10))]


def test_each_thread_count_gets_its_own_line_in_the_variants_colour():
    swept = [timed("fp32", 20 / x, threads=x, batch_size=size) for x in (1, 2) for size in (1, 8)]
    run = result(changed(variant("fp32", 10), measurements=swept))

    one, two = latency_by_batch_size(entries_on(run, "t1")).data

    assert (one.name, one.y) == ("fp32, 1 thread", (20, 160))
    assert (two.name, two.y) == ("fp32, 2 threads", (10, 80))
    assert one.line.color == two.line.color
    assert one.line.dash != two.line.dash


def test_what_was_not_timed_is_not_drawn():
    partly = (timed("int8", 5), untimed("Out of memory.", batch_size=8))
    run = result(
        variant("fp32", 10),
        changed(variant("int8", 5), measurements=partly),
        failed("sparse", "It crashed."),
        targets=(CPU, NO_GPU),
    )

    drawn = {
        name: trace.x
        for name, trace in traces(latency_by_batch_size(entries_on(run, "t1"))).items()
    }

    assert drawn == {"fp32": ("1", "8"), "int8": ("1",)}
    assert charts(run, NO_GPU.id) == []


def test_a_variant_has_one_colour_in_every_figure_and_every_run():
    run = result(variant("fp32", 10), variant("mine", 7), variant("int8", 5))

    for chart in charts(run, "t1"):
        colours = {trace.name: trace.marker.color for trace in chart.figure.data}
        assert colours == {name: look_of_name(name).colour for name in colours}
        assert colours.keys() >= {"mine", "int8"}
    assert len(set(map(look_of_name, PRESETS))) == len(PRESETS)


def test_no_two_variants_of_the_largest_run_look_alike():
    others = [variant(f"v{index}", 5) for index in range(MAX_VARIANTS - 1)]

    assert len(set(looks(result(variant("fp32", 10), *others)).values())) == MAX_VARIANTS


@given(st.lists(st.tuples(st.integers(1, 6), st.integers(0, 6)), max_size=12))
def test_the_frontier_holds_just_the_points_that_none_beats(points):
    def is_beaten(ms, accuracy):
        return any(x <= ms and y >= accuracy and (x, y) != (ms, accuracy) for x, y in points)

    assert frontier_of(points) == sorted({each for each in points if not is_beaten(*each)})


def test_whiskers_end_at_the_highest_percentile_that_all_have():
    calls = changed(timed("fp32", 10), raw_ms=(((8, 9), (10,)), ((11, 30),)))
    box, _ = latency_spread(
        entries_on(result(changed(variant("fp32", 10), measurements=(calls,))), "t1")
    ).data

    assert (box.lowerfence, box.q1, box.median, box.q3) == ((8,), (9,), (10,), (11,))
    assert box.upperfence == (15,)  # its p90


def test_runs_are_compared_at_a_batch_size_that_they_share():
    runs = {"a": typical(batch_sizes=(1, 8)), "b": typical(batch_sizes=(4, 8))}
    contest = TargetComparison(runs, (), "batch size 4")
    accuracy, speedup = contest.charts(comparable=True)

    assert {name: trace.x for name, trace in traces(accuracy.figure).items()} == {
        "A: fp32": (80,),
        "B: fp32": (80,),
        "A: int8": (40,),
        "B: int8": (40,),
        "frontier": (40, 80, 80),
    }
    assert [trace.line.dash for trace in speedup.figure.data] == ["solid", "dash"]
    assert [trace.text for trace in speedup.figure.data] == [("", "A"), ("", "B")]


def test_runs_are_compared_at_a_length_that_they_share():
    def swept(*lengths):
        points = (changed(timed("fp32", each), axes={"sequence": each}) for each in lengths)
        return result(changed(variant("fp32", 10), measurements=tuple(points)))

    contest = TargetComparison({"a": swept(32, 128), "b": swept(128, 512)})

    assert contest.sizes == ["batch size 1, sequence 128"]
    assert [each.timed.latency_ms.p50 for each in contest.entries] == [128, 128]


def test_runs_with_different_metrics_are_drawn_by_closeness_with_no_limit():
    contest = TargetComparison({"a": typical(), "b": typical(labels=False)})
    figure = contest.charts(comparable=False)[0].figure

    assert figure.layout.yaxis.title.text == "Closeness to fp32’s outputs (%)"
    assert [each.name for each in (*figure.data, *figure.layout.shapes)] == [
        *("A: fp32", "B: fp32", "A: int8", "B: int8")
    ]
