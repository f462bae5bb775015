"""Optuna's samplers, for `sweep.search`.

With a sampler's name as its argument, it prints the packages that are missing for it. Otherwise it
reads a line of JSON from descriptor 3 for each sample, in their order within a search:

    search      the number of the search
    definition  with its first sample: `sampler`, `seed`, `maximize`, and `space`, which is a list
                of [KEY, DISTRIBUTION, LOW, HIGH]
    score       if present, the result of the oldest open sample; null if that has none
    values      if the sample has been drawn before

It answers a line that has no `values` with `search` and `values`.
"""

import collections
import importlib.metadata
import importlib.util
import json
import math
import socket
import sys
from typing import Any

PACKAGES = {"tpe": ["optuna"], "gp": ["optuna", "scipy", "torch"], "cmaes": ["optuna", "cmaes"]}


class Search:
    def __init__(self, definition: dict[str, Any]) -> None:
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        kinds = {
            "tpe": optuna.samplers.TPESampler,
            "gp": optuna.samplers.GPSampler,
            "cmaes": optuna.samplers.CmaEsSampler,
        }
        self.sampler: Any = kinds[definition["sampler"]](seed=definition["seed"])
        self.study = optuna.create_study(
            sampler=self.sampler, direction="maximize" if definition["maximize"] else "minimize"
        )
        self.space = {key: distribution(*rest) for key, *rest in definition["space"]}
        # Optuna's samplers learn nothing from a trial that is told to have failed.
        self.worst = -math.inf if definition["maximize"] else math.inf
        self.open: collections.deque[Any] = collections.deque()
        self.known: dict[str, float] = {}
        self.keep_known_values()

    def keep_known_values(self) -> None:
        """The sampler still draws them, so that its generator moves on as it did the first time.

        It comes to other values if an earlier sample has since been tried again, or under another
        version of Optuna. The study must hold those that the jobs had.
        """
        relative, independent = self.sampler.sample_relative, self.sampler.sample_independent

        def sample_relative(study: Any, trial: Any, space: Any) -> dict[str, float]:
            drawn = relative(study, trial, space)
            return {key: self.known.get(key, value) for key, value in drawn.items()}

        def sample_independent(study: Any, trial: Any, key: str, param_distribution: Any) -> Any:
            return self.known.get(key, independent(study, trial, key, param_distribution))

        self.sampler.sample_relative = sample_relative
        self.sampler.sample_independent = sample_independent

    def tell(self, score: float | None) -> None:
        self.study.tell(self.open.popleft(), self.worst if score is None else score)

    def ask(self, known: list[float]) -> list[float]:
        self.known = dict(zip(self.space, known, strict=False))
        trial = self.study.ask(self.space)
        self.open.append(trial)
        return [
            (float if isinstance(getattr(kind, "low", 0), float) else int)(trial.params[key])
            for key, kind in self.space.items()
        ]


def distribution(name: str, low: Any, high: Any) -> Any:
    from optuna import distributions

    if name == "choice":
        return distributions.CategoricalDistribution(list(range(high + 1)))
    if name.endswith("integer"):
        return distributions.IntDistribution(low, high, log=name.startswith("log_"))
    return distributions.FloatDistribution(low, high, log=name.startswith("log_"))


def missing_packages(sampler: str) -> list[str]:
    """As words for pip."""
    missing = [each for each in PACKAGES[sampler] if not importlib.util.find_spec(each)]
    if sampler == "cmaes" and not missing:
        from packaging.version import Version  # which comes with Optuna

        # conda-forge's is older, and Optuna would fail on it at the second sample.
        if Version(importlib.metadata.version("cmaes")) < Version("0.10"):
            missing.append("'cmaes>=0.10'")
    return missing


def serve(channel: socket.socket) -> None:
    searches: dict[int, Search] = {}
    for line in channel.makefile("rb"):
        request = json.loads(line)
        number = request["search"]
        if "definition" in request:
            searches[number] = Search(request["definition"])
        if "score" in request:
            searches[number].tell(request["score"])
        values = searches[number].ask(request.get("values", []))
        if "values" not in request:
            answer = json.dumps({"search": number, "values": values}, allow_nan=False)
            channel.sendall(f"{answer}\n".encode())


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(*missing_packages(sys.argv[1]), end="")
    else:
        # A copy, so that the socket closes only as the process ends, with its last words printed.
        serve(socket.fromfd(3, socket.AF_UNIX, socket.SOCK_STREAM))
