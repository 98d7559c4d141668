"""A schedule whose workers are played by the test, on a made-up machine."""

import hashlib

from quantbench.planning.dag import Concluded, Outcome
from quantbench.protocol.monitoring import ScheduleSettings
from quantbench.protocol.resources import RunQuery
from quantbench.schema.evidence import Measured, Observed
from quantbench.schema.result import Kernel, LayerTime, Profile
from quantbench.schema.spec_reader import parse_spec
from quantbench.server.monitoring.review import review, unreviewed
from tests.frontend.results import CPU, changed, result, variant, within


class Nights:
    """Set `host`, `runtime` and the like, and call `run`. The first version takes 10 ms.

    With `watching`, the schedule is made from a run that was started by hand.
    """

    def __init__(self, bench, name="net", *, watching=False, owner=None, **settings):
        self.bench, self.service, self.name = bench, bench.service, name
        self.host, self.runtime, self.device, self.failure = 1.0, "1.0", CPU.device, None
        self.reference = 1.0  # its time, beside what the host does to it
        self.is_disturbed = lambda: False  # throughout a run, by the system's counters
        self.scores = lambda drop: {}  # in place of top-1's
        self._versions = {}
        model = self.upload(10)
        usual = {
            "name": "nightly",
            "cron": "0 2 * * *",
            "model_name": name,
            "spec": {"variants": []},
        }
        self.watched = None
        if watching:
            self.watched = self.service.runs.start(parse_spec(usual["spec"]), model.id).id
            self.settle()
        made = self.service.schedules.add(ScheduleSettings(**usual | settings), owner, self.watched)
        self.id = made.id

    def upload(self, ms, drop=0.0, owner=None):
        model = self.bench.add_model(self.name, owner)
        digest = hashlib.sha256(self.bench.last_upload).hexdigest()
        self._versions[digest] = ms, drop
        return model

    def run(self, times=1):
        for _ in range(times):
            run_id = self.service.schedules.trigger(self.id)
            self.settle()
        return run_id

    def run_until_it_is_to_be_confirmed(self):
        """Give the confirming run, which is still queued."""
        run_id = self.service.schedules.trigger(self.id)
        self.work(), self.work(), self.review()
        return self.service.runs.get(run_id + 1).id

    def settle(self):
        while self.work() | self.review():
            pass

    def work(self):
        if lease := self.bench.leases.claim_next("a", ["onnxruntime-cpu"]):
            self.bench.leases.finish(lease, self._outcome(lease))
        return bool(lease)

    def review(self):
        for each in (schedules := unreviewed(self.bench.installation)):
            review(self.bench.installation, each)
        return bool(schedules)

    @property
    def alerts(self):
        return list(self.service.alerts.listed(None, 100).items[::-1])

    @property
    def run_count(self):
        return len(self.service.runs.listed(RunQuery(limit=1000, schedule_id=self.id)).items)

    def _outcome(self, lease):
        manifest = lease.request.model.manifest
        if self.failure:
            return Outcome(failure=self.failure)
        if lease.job.kind == "measure":
            return Outcome(output=Measured(variants={"fp32": Observed(file=manifest)}))
        ms, drop = self._versions[digest := manifest.files[manifest.entry]]
        fp32 = variant("fp32", ms * self.host, drop=drop, batch_sizes=(1, 8))
        fp32 = changed(fp32, quality=(changed(fp32.quality[0], **self.scores(drop)),))
        measurements, controls = fp32.measurements, lease.request.controls
        if controls:
            calm = {"calm_loads": 0} if self.is_disturbed() else {}
            measurements = tuple(
                changed(each, **self._beside(controls, each, ms), **calm) for each in measurements
            )
        layers = tuple(
            _layer(name, time * self.host) for name, time in (("stem", 8), ("head", ms - 8))
        )
        profiles = tuple(
            Profile(target=CPU.id, layers=layers, **dict(x.point)) for x in measurements
        )
        whole = result(
            changed(fp32, measurements=measurements, profiles=profiles, size_bytes=1000),
            files={"variants/fp32.onnx": digest},
            targets=(changed(CPU, device=self.device, environment={"onnxruntime": self.runtime}),),
        )
        return Outcome(output=Concluded(result=whole))

    def _beside(self, controls, measurement, ms):
        figures = {"over_reference": within(ms / self.reference, 0.1, 0.1)}
        for earlier in (each for each in controls.earlier if each.point == measurement.point):
            its_ms, _ = self._versions[earlier.manifest.files[earlier.manifest.entry]]
            figures["over_earlier"] = within(ms / its_ms, 0.01, 0.01)
            figures["earlier_ms"] = within(its_ms * self.host * measurement.batch_size, 0.5, 0.5)
        return figures


def _layer(name, ms):
    kernel = Kernel(
        operator="Conv", node=name, work="float", precision="float32", device="cpu", ms=ms
    )
    return LayerTime(layer=name, weights="float", kernels=(kernel,))
