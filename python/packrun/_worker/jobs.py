"""Makes the Python side of a job, with its model."""

import json
from typing import Any

from packrun._worker import building, loading
from packrun._worker.context import Context, seed_all, users_modules
from packrun._worker.datasets import Data
from packrun._worker.job import Job
from packrun._worker.lightning_job import LightningJob
from packrun._worker.network import Habits, Network, is_lazy
from packrun._worker.request import Request
from packrun._worker.watching import Watch

_habits: dict[str, Habits | None] = {}


def _study(request: Request, data: Data | None, defaults: dict[str, Any]) -> Habits | None:
    """On a model of its own, once for each kind. None for a LightningModule that needs none."""
    spec, settings = request.specs["model"], request.settings
    wants_outputs = settings["save.predictions"] or settings.get("metrics")
    key = json.dumps(
        [
            spec,
            defaults,
            request.fields,
            request.trains,
            "loss" in request.specs,
            settings.get("loss"),
            settings["fuse"],
            bool(wants_outputs),
            request.batch_size,
            data and data.spec,
        ],
        default=repr,
    )
    if key not in _habits:
        context = Context(request.specs, data.context if data else None)
        # Its constructor may import a library.
        with loading.collecting_seldom(), context.entered():
            model = building.build_model(spec, settings["seed"], defaults)
            if building.is_lightning(model) and not wants_outputs and not is_lazy(model):
                _habits[key] = None
            else:
                watch = Watch(lambda: {"self": model} | users_modules())
                _habits[key] = Network(model, data, request).study(watch.is_changed_by)
    return _habits[key]


def make_job(data: Data | None, **arguments: Any) -> Job:
    request = Request(**arguments)
    spec, settings = request.specs.get("model"), request.settings
    context = Context(request.specs, data.context if data else None)
    if spec is None:
        with context.entered():
            seed_all(settings["seed"])
            return Job(request, context, data, None)
    weights = settings.get("weights")
    defaults = building.hyper_parameters_in(weights, spec) if weights else {}
    habits = _study(request, data, defaults)
    with context.entered():
        network = Network(building.build_model(spec, settings["seed"], defaults), data, request)
        if building.is_lightning(network.module):
            job: Job = LightningJob(request, context, data, network)
        else:
            job = Job(request, context, data, network)
        if habits is not None:
            network.adopt(habits)
        network.tensors.refuse_what_would_be_lost(settings)
        job.hyper_parameters = defaults
    return job
