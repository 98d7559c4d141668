from quantbench.schema.result import Target
from quantbench_frontend.views.table import variant_tables
from tests.frontend.results import (
    CPU,
    NO_GPU,
    changed,
    failed,
    recommend,
    result,
    timed,
    typical,
    untimed,
    variant,
)


def lines_of(table, name):
    row = next(row for row in table.rows if row.variant == name)
    return {header: cell.lines() for header, cell in zip(table.headers, row.cells, strict=True)}


def test_a_row_gives_each_figure_above_its_interval():
    (table,) = variant_tables(typical())

    assert table.title == "onnxruntime-cpu on Test CPU, batch size 1, 2 threads"
    assert [row.recommended for row in table.rows] == [False, True]
    assert lines_of(table, "int8") == {
        "Variant": ["int8"],
        "Latency": ["5.00 ms", "4.50–6.00"],
        "Speed-up": ["2.00× faster", "1.80–2.40"],
        "Top-1": ["79.5%"],
        "Drop": ["0.5", "−0.5 to 2.5"],
        "Agreement": ["95.0%", "93.0–96.0"],
        "SQNR": ["25.0 dB"],
        "Size": ["5.00 MB"],
    }


def test_the_baseline_is_not_compared_with_itself():
    (table,) = variant_tables(typical())

    filled = [header for header, lines in lines_of(table, "fp32").items() if lines]

    assert filled == ["Variant", "Latency", "Top-1", "Size"]


def test_columns_without_figures_are_left_out():
    (table,) = variant_tables(typical(labels=False, classes=False))

    assert table.headers == ("Variant", "Latency", "Speed-up", "SQNR", "Size")


def test_it_goes_by_the_recommended_point_or_else_the_first():
    (at_eight,) = variant_tables(changed(typical(), recommendation=recommend("int8", batch_size=8)))
    (at_first,) = variant_tables(changed(typical(), recommendation=None))

    assert lines_of(at_eight, "int8")["Latency"][0] == "40.0 ms"
    assert lines_of(at_first, "int8")["Latency"][0] == "5.00 ms"


def test_a_machine_with_more_cores_is_shown_at_its_own_thread_count():
    large = Target(id="t2", runtime="openvino-cpu", device="Large CPU")
    on_both = (timed("fp32", 10), timed("fp32", 1, threads=64, target=large))
    fp32 = changed(variant("fp32", 10), measurements=on_both)

    here, there = variant_tables(result(fp32, targets=(CPU, large)))

    assert there.point == "batch size 1, 64 threads"
    assert lines_of(there, "fp32")["Latency"][0] == "1.00 ms"
    assert (here.rows[0].recommended, there.rows[0].recommended) == (True, False)


def test_rows_that_were_not_timed_say_why():
    fixed = changed(variant("fixed", 5), measurements=(untimed("Its batch size is 8."),))
    run = result(fixed, failed("int8", "It crashed."), variant("fp32", 10), targets=(CPU, NO_GPU))

    cpu, gpu = variant_tables(run)

    assert [(row.status, row.reason) for row in cpu.rows] == [
        ("skipped", "Its batch size is 8."),
        ("failed", "It crashed."),
        ("ok", None),
    ]
    assert lines_of(cpu, "fixed")["Top-1"] == ["80.0%"]
    assert gpu.headers == ("Variant",)
    assert gpu.rows[-1].reason == "No worker has a GPU."


def test_it_fits_a_terminal_with_two_spaces_between_columns():
    (table,) = variant_tables(result(variant("fp32", 10), variant("sparse-magnitude", 5, drop=77)))

    widths = [
        max(len(line) for row in table.rows for line in [header, *row.cells[column].lines()])
        for column, header in enumerate(table.headers)
    ]

    assert sum(widths) + 2 * (len(widths) - 1) <= 90
