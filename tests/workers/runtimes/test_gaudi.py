"""Gaudi's configurations, and the order of its calls, against doubles of Intel's modules."""

import importlib
import json
import os
import re
import sys
from contextlib import ExitStack
from itertools import groupby
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import yaml

from quantbench.errors import BadSpec, Unsupported
from quantbench.importers.gaudi import import_gaudi
from quantbench.planning.request import RunRequest
from quantbench.planning.validation import check_request
from quantbench.schema.options.preprocessing import Generation
from quantbench.schema.spec_reader import parse_spec
from quantbench.schema.workloads import ImageGeneration
from quantbench_workers.devices.discovery import cards_of, pins
from quantbench_workers.devices.monitor import CardMonitor
from quantbench_workers.runtimes.registry import RUNTIMES
from quantbench_workers.runtimes.torch.devices import Hpu, open_device
from quantbench_workers.runtimes.torch.generation import GenerationEngine
from tests.backend.analysis.runs import MODEL
from tests.e2e.commands.manual import ROOT
from tests.e2e.commands.running import run
from tests.support import quantbench
from tests.workers.conftest import GAUDI
from tests.workers.runtimes.doubles.gaudi.autocast_lists import format_of
from tests.workers.runtimes.loading import setup_for

BROUGHT = Path(__file__).parents[4] / "shared" / "configs" / "gaudi_config.old.json"
LISTS = {"bf16": ["mm", "add", "gelu"], "fp32": ["log_softmax", "embedding"]}
FUSED = {"use_fused_adam": True, "use_fused_clip_norm": True}
OLD = {
    "use_habana_mixed_precision": True,
    "hmp_opt_level": "O1",
    "hmp_is_verbose": False,
    **{f"hmp_{name}_ops": operators for name, operators in LISTS.items()},
    **FUSED,
}
PRESENT = {
    "use_torch_autocast": True,
    **{f"autocast_{x}_ops": y for x, y in LISTS.items()},
    **FUSED,
}


def imported(config):
    return import_gaudi(json.dumps(config))


def test_the_old_and_the_present_keys_give_one_spec():
    old, present = imported(OLD), imported(PRESENT | {"transformers_version": "4.55.0"})
    spec = parse_spec(old.spec)

    assert old.spec == present.spec
    assert [each.name for each in spec.variants] == ["fp32", "bf16"]
    assert spec.targets[0].options["operators"] == LISTS
    assert (list(old.not_honoured), present.not_honoured) == (
        ["hmp_opt_level", "hmp_is_verbose"],
        {},
    )


def test_what_is_off_stays_off_and_a_present_key_wins():
    both = imported(OLD | {"use_torch_autocast": False, "use_fused_adam": False, "typo": 1})
    options = parse_spec(both.spec).targets[0].options
    assert (both.spec["variants"], options["fused_adam"]) == (["fp32"], False)
    assert {"use_habana_mixed_precision", "typo"} < both.not_honoured.keys()


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"model_type": "bert"}, "none of the keys"),
        ({"hmp_bf16_ops": "add"}, "a list of operators"),
        ({"use_fused_adam": "no"}, "true or false"),
        ({"hmp_bf16_ops": ["add\nmm"]}, "operators"),
    ],
)
def test_a_wrong_configuration_is_refused(config, words):
    with pytest.raises(BadSpec, match=words):
        imported(config)


@pytest.mark.skipif(not BROUGHT.exists(), reason="the users' configurations are not here")
def test_a_configuration_as_users_bring_it():
    done, original = quantbench("import", "gaudi", BROUGHT), json.loads(BROUGHT.read_text())
    lists = parse_spec(yaml.safe_load(done.stdout)).targets[0].options["operators"]

    assert lists == {"bf16": original["hmp_bf16_ops"], "fp32": original["hmp_fp32_ops"]}
    assert done.stderr.count("it has no successor") == 2


@pytest.mark.parametrize(
    ("bf16", "fp32", "kept", "not_honoured"),
    [
        (None, ["softmax"], None, ["autocast_fp32_ops"]),
        (["mm"], None, None, ["autocast_bf16_ops"]),
        ([], ["softmax"], None, ["autocast_bf16_ops", "autocast_fp32_ops"]),
        (["mm"], [], {"bf16": ["mm"]}, ["autocast_fp32_ops"]),
        (
            ["mm", "div"],
            ["div", "exp"],
            {"bf16": ["mm", "div"], "fp32": ["exp"]},
            ["autocast_fp32_ops: div"],
        ),
    ],
)
def test_lists_that_would_not_act_on_a_gaudi_are_named(bf16, fp32, kept, not_honoured):
    made = imported(PRESENT | {"autocast_bf16_ops": bf16, "autocast_fp32_ops": fp32})

    assert made.spec["sweep"]["options"]["torch-hpu"].get("operators") == kept
    assert list(made.not_honoured) == not_honoured


def with_options(**options):
    return parse_spec({"runtimes": ["torch-hpu"], "sweep": {"options": {"torch-hpu": options}}})


@pytest.mark.parametrize(
    ("operators", "words"),
    [
        ({"fp32": ["softmax"]}, "needs a bf16 list"),
        ({"bf16": ["mm", "softmax"], "fp32": ["softmax"]}, "Both lists of operators have softmax"),
    ],
)
def test_an_fp32_list_that_gaudi_would_overrule_opens_but_does_not_run(operators, words, tmp_path):
    spec = with_options(operators=operators)
    environment = RUNTIMES["torch-hpu"].environment(spec.targets[0].options, tmp_path)

    assert format_of("softmax", environment) == "bf16"
    with pytest.raises(BadSpec, match=words):
        check_request(RunRequest(spec=spec, model=MODEL))


def test_the_guides_example_compares_softmax_in_both_formats(tmp_path):
    guide = (ROOT / "docs/guides/gaudi.md").read_text()
    spec = parse_spec(yaml.safe_load(re.search(r"spec.yaml <<'END'\n(.*?)END", guide, re.S)[1]))

    formats = set()
    for target in (each for each in spec.targets if not each.contradiction):
        environment = RUNTIMES["torch-hpu"].environment(target.options, tmp_path)
        formats.add(tuple(format_of(x, environment) for x in ("softmax", "exp", "linear")))

    assert formats == {("bf16", "fp32", "bf16"), ("fp32", "fp32", "bf16")}


@pytest.fixture
def habana(gaudi, own_environment, monkeypatch):
    """The double, in this process."""
    monkeypatch.syspath_prepend(GAUDI)
    monkeypatch.setattr(Hpu, "type", Hpu.type)  # to undo what the import does
    yield importlib.import_module("habana_frameworks")
    for name in [name for name in sys.modules if name.startswith("habana_frameworks")]:
        del sys.modules[name]


def test_each_rank_takes_its_own_card_and_leaves_memory_for_the_collectives(
    habana, gaudi, tmp_path
):
    options = with_options(devices=2).targets[0].options
    os.environ.update(pins(cards_of("hpu")) | RUNTIMES["torch-hpu"].environment(options, tmp_path))

    for rank in range(2):
        habana.acquire.cache_clear()  # a new process, in the environment that the last one left
        open_device(f"hpu:{rank}", options).synchronize()

    taken = [(x["module"], x["spares_memory"]) for x in gaudi() if x["what"] == "acquire"]
    assert taken == [("6", True), ("2", True)]


def test_the_whole_card_is_not_given_as_a_variants_memory(habana):
    card, _ = cards_of("hpu")
    os.environ.update(pins([card]))
    monitor = CardMonitor(card)

    monitor.before_loading()
    open_device("hpu", {"mode": "eager"}).synchronize()
    monitor.after_warming_up()

    assert monitor.state(None).memory_bytes is None


def by_process(log):
    return [list(lines) for _, lines in groupby(log, key=lambda line: line["pid"])]


def test_training_steps_hold_the_card_one_process_at_a_time(gaudi, workload, tmp_path):
    spec = imported(OLD).spec
    spec["sweep"]["options"]["torch-hpu"] |= {"mode": ["lazy", "eager"], "graphs": True}
    flags = "--batch-sizes", "1", "--device", "hpu:1"

    done, result, variants = run(workload, tmp_path / "out", *flags, **spec, workload="training")

    lazy, eager = variants["bf16"]["measurements"]
    assert (done.returncode, lazy["status"], result["targets"][0]["device"]) == (0, "ok", "HL-225")
    assert (eager["status"], eager["reason"]) == ("skipped", "HPU graphs need lazy mode.")
    assert 30 < variants["bf16"]["quality"][0]["sqnr_db"] < 70
    assert variants["bf16"]["file"] is None
    processes = by_process(gaudi())
    assert len(processes) == 5  # the probe; then each variant scored, and timed
    for first, *_ in processes:
        at_import = first["what"], first["lazy"], first["modules"], first["lists"]
        assert at_import == ("import", "1", "2", list(LISTS.values()))
    calls = [line["what"] for line in processes[-1]]
    assert (calls[1], calls.count("training graph")) == ("set_device", 1)
    waiting = ["mark_step", "synchronize"]
    assert calls[-9:] == [*waiting, "mark_step", "fused clip", "fused adam", *waiting, *waiting]


def test_fine_tuning_on_a_gaudi_worker_uses_the_fused_steps_when_asked(gaudi, workload, tmp_path):
    steps = [{"prune": {"method": "magnitude"}}, {"distill": {"iterations": 4}}]
    spec = imported(PRESENT).spec | {"variants": [{"name": "tuned", "steps": steps}]}
    (tmp_path / "spec.json").write_text(json.dumps(spec))
    files = "--calibration", workload / "calibration.npz", "--config", tmp_path / "spec.json"

    done = quantbench(
        *("compress", workload / "model.onnx", "--variant", "tuned", *files),
        *("--device", "hpu:0", "-o", tmp_path / "tuned.onnx"),
    )

    assert "It was trained on hpu." in done.stderr
    first, *calls = gaudi()
    assert (first["lazy"], first["modules"]) == ("1", "6")
    step = ["mark_step", "fused clip", "fused adam", "mark_step"]
    assert [each["what"] for each in calls] == ["is_available", "set_device", "acquire", *step * 4]


def test_a_pipeline_on_a_gaudi_is_one_of_optimum_habanas(tmp_path, monkeypatch):
    index = tmp_path / "model_index.json"
    index.write_text(json.dumps({"_class_name": "StableDiffusionPipeline"}))
    seen = {}

    class Scheduler:
        config = {}
        from_config = classmethod(lambda cls, _: cls())

    class Pipeline:
        scheduler = Scheduler()
        set_progress_bar_config = to = lambda *_, **__: None

        @classmethod
        def from_pretrained(cls, folder, **settings):
            seen.update(settings)
            return cls()

        def __call__(self, **settings):
            seen.update(settings)
            return SimpleNamespace(images=[np.zeros((8, 8, 3))] * settings["batch_size"])

    classes = SimpleNamespace(
        __name__="optimum", GaudiStableDiffusionPipeline=Pipeline, GaudiDDIMScheduler=Scheduler
    )
    habana = SimpleNamespace(GaudiConfig=dict, diffusers=classes)
    modules = {"optimum": SimpleNamespace(habana=habana), "optimum.habana": habana}
    for name, module in (modules | {"optimum.habana.diffusers": classes}).items():
        monkeypatch.setitem(sys.modules, name, module)
    device = SimpleNamespace(type="hpu", wants_graphs=True)

    def opened(scheduler):
        asked = {"workload": ImageGeneration(Generation(scheduler=scheduler)), "precision": "bf16"}
        setup = setup_for("torch-hpu", options={"autocast": True}, **asked)
        return GenerationEngine(index, device, setup, ExitStack())

    made = opened("ddim").run({"prompt": np.array(["a", "b"]), "seed": np.array([1, 2])})

    assert made["images"].shape == (2, 8, 8, 3)
    assert (seen["use_habana"], seen["use_hpu_graphs"]) == (True, True)
    assert seen["gaudi_config"] == {"use_torch_autocast": True}
    with pytest.raises(Unsupported, match="no GaudiPNDMScheduler"):
        opened("pndm")
