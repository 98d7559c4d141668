"""Runtime options in a spec, the targets that they make, and what is concluded of accelerators."""

import jsonschema
import pytest

from quantbench.errors import BadSpec
from quantbench.planning.dag import plan
from quantbench.schema.spec_reader import parse_spec, read_spec, spec_schema


def with_options(runtime, variants=("fp32",), **options):
    written = {"variants": variants, "runtimes": runtime, "sweep": {"options": {runtime: options}}}
    return parse_spec(written).with_implied_variants()


def names(spec):
    return [variant.name for variant in spec.variants]


def test_each_combination_of_options_is_a_target_with_a_job_of_its_own():
    spec = read_spec("""
        runtimes: torch-cuda, onnxruntime-cpu
        sweep:
          Options:
            Torch-CUDA: {mode: "eager, Compile", cuda_graph: [off, on], tf32: yes}
    """)
    jobs = [job for job in plan(spec) if job.kind == "measure"]

    assert [job.subject for job in jobs] == [
        *(
            f"torch-cuda (cuda_graph: {x}, mode: {y})"
            for x in ("off", "on")
            for y in ("eager", "compile")
        ),
        "onnxruntime-cpu",
    ]
    assert [job.need for job in jobs] == ["torch-cuda"] * 4 + ["onnxruntime-cpu"]
    assert spec.targets[0].options["tf32"] is True
    written = spec.model_dump(mode="json", exclude_none=True)
    jsonschema.validate(written, spec_schema())
    assert parse_spec(written) == spec


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"tensorrt": {"cuda_grahp": True}}, "Did you mean 'cuda_graph'"),
        ({"tensorrt": {"sparsity": "forse"}}, "Did you mean 'force'"),
        ({"tensorrrt": {}}, "Did you mean 'tensorrt'"),
        ({"torch-cuda": {"devices": list(range(1, 40))}}, "40 targets"),
    ],
)
def test_a_wrong_option_is_explained(options, words):
    with pytest.raises(BadSpec, match=words):
        parse_spec({"runtimes": ["tensorrt", "torch-cuda"], "sweep": {"options": options}})


def test_forced_sparsity_is_magnitude_pruning_of_each_dense_variant():
    spec = with_options("tensorrt", ["fp16"], sparsity=["disable", "enable", "force"])

    assert names(spec) == ["fp32", "fp16", "sparse-magnitude", "sparse-magnitude-fp16"]
    assert [each.options["sparsity"] for each in spec.targets] == ["disable", "enable"]
    assert spec.dense_twin(spec.variants[-1]).name == "fp16"
    assert parse_spec(spec.model_dump(mode="json")).with_implied_variants() == spec


def test_a_target_with_sparse_kernels_also_gets_each_sparse_variants_dense_twin():
    sparse = ["sparse", "sparse-fp16", "sparse-int8"]
    assert names(with_options("tensorrt", sparse)) == ["fp32", *sparse, "fp16", "int8"]
    assert names(with_options("onnxruntime-cpu", sparse)) == ["fp32", *sparse]


def test_a_build_asks_for_the_device_that_it_names_or_else_for_the_runs_own():
    steps = ["quantize", {"adaround": {"training_device": "cuda:1"}}]
    variants = [
        "int8",
        {"name": "a", "steps": steps},
        {"name": "b", "steps": [{"quantize": {"device": "migraphx"}}]},
    ]
    needs = [job.need for job in plan(with_options("torch-hpu", variants, devices=8))]
    assert needs == [
        "torch-hpu",
        "torch-cuda",
        "onnxruntime-migraphx",
        "torch-hpu on 8 devices",
        None,
    ]


def test_a_spec_by_itself_has_only_the_variants_that_it_lists():
    spec = parse_spec({"variants": ["sparse-int8"], "runtimes": ["tensorrt"]})
    assert names(spec) == ["fp32", "sparse-int8"]
