"""Each workload, who contends on it, and which of them are compared."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from browsing import report
from command_jobs import empty_commands, large_scripts, small_scripts, small_scripts_mps
from contenders import SOURCE_DIR, Timing
from everyday_contenders import EverydayPeer
from overhead import overhead
from packrun_contenders import Packrun, Plan
from peer_contenders import LightningPeer, Peer
from reading import results, status
from recipe import recipe, recipe_keys
from restarting import inputs
from searching import search
from studies import studies
from tables import tables

Contender = Packrun | Plan | Peer | EverydayPeer

LOOP = Peer("Python loop")
PEERS = {
    "loop": LOOP,
    "pool": Peer("pool of {}"),
    "mps": Peer("pool of {} under MPS", mps=True),
    "mps-graphs": Peer("pool of {} under MPS, CUDA graphs", graphs=True, mps=True),
    "vmap": Peer("`vmap`, CUDA graph", graphs=True, vmap=True),
}
POOLS = ("pool", "mps", "mps-graphs")
EVERYDAY_PEERS = {
    "eager": EverydayPeer("eager loop", "eager", compiled=False),
    "streams": EverydayPeer("graphs on streams", "streams", compiled=False),
    "compiled": EverydayPeer("graphs on streams, compiled", "streams"),
    "compiled-alone": EverydayPeer("one compiled job at a time", "in-turn"),
    "compiled-vmap": EverydayPeer("`vmap`, compiled", "stack"),
    "trunk": EverydayPeer("one trunk pass", "shared-trunk", compiled=False),
    "compiled-trunk": EverydayPeer("one trunk pass, compiled", "shared-trunk"),
}
ON_STREAMS = ("streams", "compiled", "compiled-alone")
GROUPS = {"peers": (*PEERS, *EVERYDAY_PEERS), "policies": ("exclusive", "fixed", "plan")}

EXPORT = "export"
ALWAYS, NEVER = "always", "never"
TOKENIZED = (
    'dataset={train: {python: "everyday_data:tokenized",'
    ' x: "${BENCH_DATA}/x.npy", y: "${BENCH_DATA}/y.npy"}}'
)
UNFUSED = Packrun("packrun, `fuse: never`", ("fuse=never",))
UNSTACKED = replace(
    UNFUSED, overrides=('model={python: "everyday_models:ResidualMlp"}', *UNFUSED.overrides)
)
CROPS = ("augment.crop_padding=8",)
VALIDATION = ("dataset.val=4298", "validate_every=10 steps")


@dataclass
class Workload:
    """A contender's key is its family, and after a colon its size: `loop`, `pool:16`."""

    name: str
    device: str = "cuda"
    cores: int = 0
    least_accuracy: float = 0.9
    # Kernels that round differently may flip some of 10,000 close predictions.
    tolerance: float = 0.005
    inputs: str = ""  # what inputs.py must make first
    packages: tuple[str, ...] = ()  # that it needs beyond those of the tests
    own: Mapping[str, Contender] = field(default_factory=dict)
    peers: tuple[str, ...] = ()
    peer_type: type[Peer] = Peer
    everyday_peers: tuple[str, ...] = ()
    slow: tuple[str, ...] = ()  # families that a quick run leaves out
    pool_sizes: tuple[int, ...] = ()  # the likeliest to be best comes first
    pool_shares: Mapping[str, float] = field(default_factory=dict)
    fixed_counts: tuple[int, ...] = ()
    part_in_turn: tuple[str, ...] = ()  # overrides that leave as much as `exclusive` is timed on
    ratios: tuple[tuple[str, str], ...] = ()  # families whose steady rates are compared
    # The keys of runs with no validation, with validation in turn, and with it overlapped.
    overlaps: tuple[tuple[str, str, str], ...] = ()

    @property
    def manifest(self) -> Path:
        return SOURCE_DIR / "jobs" / "bench" / f"{self.name}.yaml"

    def families(self) -> list[str]:
        policies = GROUPS["policies"] if self.fixed_counts else ()
        return list(
            dict.fromkeys(["pack", *self.own, *self.peers, *self.everyday_peers, *policies])
        )

    def sizes(self, family: str) -> tuple[int, ...]:
        return self.pool_sizes if family in POOLS else self.fixed_counts * (family == "fixed")

    def contender(self, key: str) -> Contender:
        family, _, size = key.partition(":")
        if family in self.own:
            return self.own[family]
        if family in PEERS:
            peer, share = self.peer_type(**asdict(PEERS[family])), self.pool_shares.get(family)
            return replace(peer, label=peer.label.format(size), pool=int(size or 0), share=share)
        if family in ("exclusive", "fixed"):
            part = self.part_in_turn if family == "exclusive" else ()
            return Packrun(f"packrun, `{key}`", policy=key, part=part)
        others: dict[str, Contender] = {"pack": Packrun(), "plan": Plan(), **EVERYDAY_PEERS}
        return others[family]


def overlap_runs(prefix: str, base: Packrun) -> dict[str, Packrun]:
    validating = replace(base, overrides=base.overrides + VALIDATION)
    return {
        f"{prefix}in-turn": replace(
            validating,
            label=f"{base.label}, validation in turn",
            environment={"PACKRUN_OVERLAP": "0"},
        ),
        f"{prefix}overlapped": replace(validating, label=f"{base.label}, validation overlapped"),
    }


def everyday(name: str, *peers: str) -> Workload:
    # A fifth of `gpt`'s tokens cannot be foretold. Chance is 0.1 at most.
    return Workload(name, least_accuracy=0.5, inputs=name, everyday_peers=peers)


def in_python(workload: Workload, model: str, *overrides: str, part: str = "") -> Workload:
    """Runs the model of everyday_models.py itself, and beside it the manifest's export of that.

    A model that can be compiled also runs both ways, for the `part` of its steps.
    """
    python = Packrun(overrides=(f'model={{python: "everyday_models:{model}"}}', *overrides))
    shorter = (part,) if part else ()
    ways = {
        way: Packrun(
            f"packrun, `compile: {way}`", (*python.overrides, f"compile={way}"), part=shorter
        )
        for way in (ALWAYS, NEVER)
        if part
    }
    # As where there is no Python.
    export = Packrun("packrun, the export", ("compile=never",), part=shorter)
    return replace(
        workload,
        own={"pack": python, **ways, EXPORT: export, **workload.own},
        ratios=((NEVER if part else "pack", EXPORT), *workload.ratios),
    )


WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload(
            "tiny",
            own={"unfused": UNFUSED},
            peers=tuple(PEERS),
            pool_sizes=(16, 8, 32),
            fixed_counts=(16, 32, 64),
            part_in_turn=("seed=0",),
            ratios=(("pack", "vmap"), ("unfused", "mps-graphs")),
        ),
        Workload(
            "lenet",
            peers=tuple(PEERS),
            pool_sizes=(16, 8, 32),
            fixed_counts=(8, 16, 32, 64),
            part_in_turn=("seed=0",),
            ratios=(("pack", "mps-graphs"), ("pack", "vmap")),
        ),
        Workload(
            "saturated",
            peers=tuple(PEERS),
            pool_sizes=(2, 4),
            fixed_counts=(2, 4),
            ratios=(("pack", "loop"),),
        ),
        Workload(
            "mixed",
            least_accuracy=0.5,  # its shortest jobs end half trained; chance is 0.1
            peers=tuple(PEERS),
            pool_sizes=(8, 16, 4),
            pool_shares={"pool": 0.1, "mps": 0.2, "mps-graphs": 1},
            fixed_counts=(8, 16, 32, 64),
        ),
        Workload(
            "matrix",
            least_accuracy=0,  # its first checkpoints score at chance, so contenders must agree
            inputs="matrix",
            peers=tuple(PEERS),
            pool_sizes=(2, 4),
            pool_shares=dict.fromkeys(POOLS, 0.2),
            fixed_counts=(2, 4, 16),
        ),
        in_python(everyday("tabular", *ON_STREAMS, "compiled-vmap"), "tabular"),
        in_python(
            replace(
                everyday("residual-mlp", *ON_STREAMS, "compiled-vmap"), own={"unstacked": UNSTACKED}
            ),
            "ResidualMlp",
            part="steps=20000",
        ),
        in_python(everyday("gpt", *ON_STREAMS, "compiled-vmap"), "Gpt", part="steps=800"),
        in_python(everyday("vit", *ON_STREAMS, "compiled-vmap"), "Vit", part="steps=600"),
        # vmap fails on channels-last batch norm.
        in_python(everyday("resnet", *ON_STREAMS), "resnet", part="steps=600"),
        in_python(everyday("mobilenet", *ON_STREAMS), "mobilenet", part="steps=800"),
        in_python(everyday("convnext", *ON_STREAMS), "convnext", part="steps=800"),
        # torch.compile and vmap do not take cuDNN's recurrent layers.
        in_python(everyday("lstm", "streams"), "Lstm"),
        in_python(everyday("gru", "streams"), "Gru"),
        in_python(everyday("tcn", *ON_STREAMS, "compiled-vmap"), "Tcn", part="steps=800"),
        in_python(everyday("mixer", *ON_STREAMS, "compiled-vmap"), "Mixer", part="steps=800"),
        in_python(
            Workload(
                "own-lenet",
                inputs="own-lenet",
                own={"built-in": Packrun("packrun, the built-in `convnet`", ("model=convnet",))},
                ratios=(("pack", "built-in"),),
            ),
            "lenet",
        ),
        Workload(
            "tiny-dropout",
            own={"no-dropout": Packrun("packrun, without dropout", ("model.dropout=0",))},
            ratios=(("pack", "no-dropout"),),
        ),
        replace(
            everyday("probe", "trunk", "compiled-trunk"),
            own={
                # With these, features cannot be computed once and kept.
                "crops": Packrun("packrun, random crops", CROPS),
            },
        ),
        replace(
            in_python(
                everyday("lora", *ON_STREAMS, "compiled-vmap"), "lora", TOKENIZED, part="steps=1000"
            ),
            packages=("transformers", "peft"),
        ),
        Workload(
            "bert",
            least_accuracy=0.5,
            packages=("transformers",),
            everyday_peers=("eager", *ON_STREAMS),
            slow=ON_STREAMS,
            ratios=(("pack", "eager"),),
        ),
        Workload(
            "lightning",
            packages=("lightning",),
            peers=("pool", "mps"),
            peer_type=LightningPeer,
            pool_sizes=(16, 8, 32),
        ),
        Workload(
            "checkpoints",
            least_accuracy=0,
            tolerance=0.001,
            inputs="checkpoints",
            packages=("lightning",),
            peers=("loop", "pool", "mps"),
            peer_type=LightningPeer,
            slow=("mps",),
            pool_sizes=(16, 8),
            pool_shares=dict.fromkeys(POOLS, 1),  # so that every number is compared
        ),
        Workload(
            "exported",
            inputs="export",
            own={
                "mlp": Packrun(
                    "packrun, the built-in `mlp`, `fuse: never`",
                    ("model={plugin: mlp, hidden: [512], activation: tanh}", "fuse=never"),
                )
            },
        ),
        Workload(
            "lone",
            own={
                "unfused": UNFUSED,
                "core": Packrun("packrun on one core", part=("steps=6000",), on_one_core=True),
                "core-loop": replace(LOOP, label="Python loop on one core", on_one_core=True),
                **overlap_runs("", Packrun()),
                **overlap_runs("unfused-", UNFUSED),
            },
            ratios=(("pack", "core"), ("unfused", "core"), ("pack", "core-loop")),
            overlaps=(
                ("pack", "in-turn", "overlapped"),
                ("unfused", "unfused-in-turn", "unfused-overlapped"),
            ),
        ),
        Workload(
            "towers",
            own={"unforked": Packrun("packrun, `fork: false`", ("model.fork=false",))},
            ratios=(("pack", "unforked"),),
        ),
        Workload(
            "cpu",
            device="cpu",
            cores=2,
            peers=("loop", "pool"),
            pool_sizes=(2,),
            ratios=(("pack", "pool"),),
        ),
    )
}

# Measurements that bring their own contenders. Each is given an empty folder.
CHORES: dict[str, Callable[[Path], Iterable[Timing]]] = {
    "studies": studies,
    "recipe": recipe,
    "recipe-keys": recipe_keys,
    "overhead": overhead,
    "empty-commands": empty_commands,
    "small-scripts": small_scripts,
    "small-scripts-mps": small_scripts_mps,
    "large-scripts": large_scripts,
    "search": search,
    "inputs": inputs,
    "tables": tables,
    "status": status,
    "results": results,
    "report": report,
}
