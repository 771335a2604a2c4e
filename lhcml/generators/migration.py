"""Generators of the model formats 1 to 3, restated in the present one.

Those files left two things to the code: which context each step takes, and that each channel of
JetGPT has its own head and sees every earlier value directly. Here both become data.
"""

import itertools
import math
from operator import itemgetter
from typing import Any

import numpy as np

from lhcml.events.identity import digest
from lhcml.events.population import OLD_GENERATOR, Population
from lhcml.events.schema import KINEMATICS, species

Json = dict[str, Any]
Tensors = dict[str, np.ndarray]
MOST_OBJECTS, LEADING, FEATURES = 64, 4, 4
TAGS = ("btag", "charge")  # have the context of the mass

# Each step's context, and after "|" its anchors. Names in brackets come once for each leading
# object, counted by "#". Those with "+" need an earlier object. Those with "?" are there if the
# stored context is long enough, the last ones first.
_SCALES, _CONE = "+total_pt +ht +softest", "+plus +minus"
_PHI = "log_pt +total_pt [ratio#] [2:cos_phi#,sin_phi#] +cos_recoil +sin_recoil"
_ETA = f"log_pt cos_phi sin_phi {_CONE} [ratio#] %s [eta#,beside#,chord#,ring#]"
_NEAR = "log_pt abs_eta log_p [ratio#] [near#] +nearest ?tags"
_PARENT = "parent_y parent_mass opening cos_parent sin_parent"
_DECAY = "log_pt y abs_y log_mass speed cos_phi sin_phi ?room_back ?room_front"
_TURN = f"{_DECAY} cos_theta sin_theta ?arc_back ?arc_front"
_TOTAL = {
    "pt": f"{_SCALES} [pt#] {_CONE}",
    "phi": f"log_pt {_SCALES} [pt#] [cos_opposite#,sin_opposite#] ?arc | [opposite#]",
}
HINTS = {
    "free": {
        "pt": _SCALES,
        "phi": f"{_PHI} | [phi#] +recoil",
        "eta": _ETA % "" + " | [under#,over#]",
        "m": _NEAR,
    },
    "closing": {
        "phi": f"{_PHI} {_PARENT} | left right [phi#] recoil",
        "eta": _ETA % "reach1 reach2 reach3"
        + f" {_PARENT} left right | behind ahead parent [under#,over#]",
        "pt": f"{_SCALES} parent_pt parent_mass abs_eta peak_pt least_mass most_mass "
        "| peak below above",
        "m": f"{_NEAR} group_mass peak_pt",
    },
    "plain": {
        "pt": _SCALES,
        "phi": "log_pt +total_pt +ht",
        "eta": f"log_pt {_CONE}",
        "m": "log_pt abs_eta tags",
    },
    "pair": {
        **{f"{name}_all": x for name, x in _TOTAL.items()},
        "y": f"log_pt +ht {_CONE} [eta#] [facing#] | [eta#]",
        "m": "log_pt y abs_y [left#] | [photon#]",
        "costheta": f"{_DECAY} [radiated#] | [photon#]",
        "phistar": f"{_TURN} [aligned#] | [photon#]",
        "charges": f"{_TURN} forward",
    },
    "all": _TOTAL,
    "thesis": {},
    "met": {"pt": _SCALES, "phi": f"log_pt {_SCALES} cos_origin sin_origin | [phi#]"},
}


def upgraded(kind: str, old: Json, tensors: Tensors) -> tuple[str, Json, Tensors]:
    """The kind, description and tensors that `save` would write today."""
    preset, noise = old["preset"], {"BetaVAE": "beta", "AlphaVAE": "alpha"}.get(kind)
    coordinates, network = preset["coordinates"], preset["shape"] | {"ranks": MOST_OBJECTS}
    configuration = {"order": old.get("order"), "bayesian": old.get("bayesian", False)}
    configuration |= {noise: old["noise"]} if noise else {}
    configuration["preset"] = preset | {"coordinates": coordinates.replace("shared", "physical")}
    if coordinates == "slots":
        channels: Json = {"heads": [], "splines": [], "channels": []}
        space = {"layout": _layout(old["layout"]), "cuts": {}, "supports": {}, "channels": channels}
        kind, space = "PaperVAE", space | {"mean": old["mean"], "scale": old["scale"]}
    else:
        space = _space(old["space"], coordinates)
    if kind == "TwoFoldGPT":
        tensors = _two_fold(tensors)
    elif kind == "JetGPT" and configuration["order"] is None:
        network["direct"], tensors = len(old["space"]["channels"]), _particles(tensors, space)
    weights = old["contents"]["weights"]
    unrecorded = Population.unrecorded(digest(weights), math.fsum(weights), OLD_GENERATOR)
    description = {
        "configuration": configuration,
        "space": space,
        "network": network,
        "counts": _counts(old["contents"], space["layout"]["slots"]),
        "population": old.get("population", vars(unrecorded)),
        "left_out": [],
        "float32": [],
        "history": old["history"],
    }
    return kind, description, tensors


def _layout(old: Json) -> Json:
    if min(old["slots"].values()) < 0 or max(old["slots"].values()) > 10_000:
        raise RuntimeError(f"it declares {old['slots']} objects")
    roles, collections = old.get("roles", []), {}
    kinematics = {k: ["pt", "phi"] if k == "met" else list(KINEMATICS) for k in old["slots"]}
    for name, own in kinematics.items():
        fields = dict.fromkeys(own, "float64")
        if name in old["tagged"]:
            fields[str(species(name).tag)] = "bool" if name == "jets" else "int32"
        fields |= {"role": "int32"} if name == "jets" and roles else {}
        collections[name] = {"name": name, "fields": fields, "single": name == "met"}
    schema = {"collections": collections, "fields": {}}
    return old | {"schema": schema, "kinematics": kinematics, "roles": roles}


def _counts(old: Json, slots: dict[str, int]) -> Json:
    """Each content of the table becomes a class of its own."""
    counts = dict(zip(slots, np.array(old["counts"]).T, strict=True))
    shares = {name: 1.0 * (x[:, None] == np.arange(slots[name] + 1)) for name, x in counts.items()}
    weights = shares.pop("jets", 1.0) * np.array(old["weights"])[:, None]
    variances = weights**2 / np.clip(old["effective"], 1e-30, None)[:, None]
    return {"weights": weights, "variances": variances, "shares": shares}


def _space(old: Json, coordinates: str) -> Json:
    layout, settings, shared = _layout(old["layout"]), old["settings"], coordinates == "shared"
    if coordinates != "thesis":
        defaults = {"groups": [], "least_met": 0.0, "overlapping": {}, "ring": 1.4}
        settings = defaults | settings | {"least_leading": LEADING * shared}
        settings.pop("counts_tags", None)
    heads: dict[object, Json] = {}
    channels: list[Json] = []
    placed = 0
    for (row, rank), group in itertools.groupby(old["channels"], itemgetter("collection", "rank")):
        name = list(layout["slots"])[row]
        way = _way(name, rank, coordinates, settings)
        for channel in group:
            quantity, _, label = channel["name"].rpartition("_")
            key = (name, quantity, way) if shared else channel["name"]
            template = HINTS[way].get(quantity) or HINTS[way].get("m", "") * (quantity in TAGS)
            heads.setdefault(
                key, _head(channel, template, LEADING if shared else min(placed, LEADING))
            )
            own = {
                "name": channel["name"],
                "quantity": quantity,
                "label": label,
                "collection": name,
            }
            channels.append(
                own | {"rank": rank, "head": list(heads).index(key), "spline": len(channels)}
            )
        placed += 1 + (way == "pair")
    splines = [[x["knots"], x["reach"]] if x["knots"] else None for x in old["channels"]]
    return settings | {
        "layout": layout,
        "cuts": old["cuts"]["bounds"],
        "supports": {name: {} for name in layout["slots"]},
        "channels": {"heads": list(heads.values()), "splines": splines, "channels": channels},
    }


def _way(name: str, rank: int, coordinates: str, settings: Json) -> str:
    """How an object was placed: a key of HINTS."""
    if coordinates == "thesis":
        return "thesis"
    if name == "met":
        return "all" if settings["met_balances"] else "met"
    if name in settings["pairs"]:
        return "pair"
    if coordinates == "plain":
        return "plain"
    return (
        "closing" if name == "jets" and rank in [x[-1] for x, _ in settings["groups"]] else "free"
    )


def _head(channel: Json, template: str, leading: int) -> Json:
    context, _, anchors = (_expanded(part, leading) for part in template.partition("|"))
    optional = [name for name in context if name[0] == "?"]
    absent = optional[: len(context) - len(channel["context_mean"])]
    names = [name.lstrip("?") for name in context if name not in absent]
    if len(names) != len(channel["context_mean"]) or len(anchors) != channel["anchors"]:
        raise RuntimeError(f"the context of {channel['name']} has another size")
    scales = zip(names, channel["context_mean"], channel["context_scale"], strict=True)
    own = {name: channel[name] for name in ("kind", "atoms", "shares")}
    return own | {"context": {name: rest for name, *rest in scales}, "anchors": anchors}


def _expanded(template: str, leading: int) -> list[str]:
    names = []
    for word in template.split():
        if word[0] == "[":
            first, _, own = word[1:-1].rpartition(":")
            ranks = range(int(first or 1), leading + 1)
            names += [name.replace("#", str(k)) for k in ranks for name in own.split(",")]
        elif leading or word[0] != "+":
            names.append(word.lstrip("+"))
    return names


def _two_fold(old: Tensors) -> Tensors:
    turned = {
        k: x.swapaxes(1, 2) for k, x in old.items() if k.endswith(("output_weight", "output_bias"))
    }
    return {name.replace("outer.", "transformer."): x for name, x in (old | turned).items()}


def _particles(tensors: Tensors, space: Json) -> Tensors:
    """Each particle becomes a kind of its own, and the parts that it lacked are zeros."""
    prefix = "network." * ("scale" in tensors)
    old = {name.removeprefix(prefix): x for name, x in tensors.items()}
    heads, channels = space["channels"]["heads"], space["channels"]["channels"]
    slots = space["layout"]["slots"]
    tokens = [list(x) for _, x in itertools.groupby(channels, lambda x: x["label"])]
    starts = dict(zip(slots, itertools.accumulate(slots.values(), initial=0), strict=False))
    places = [starts[own[0]["collection"]] + own[0]["rank"] for own in tokens]
    width, spreads = old["output_weight"].shape[2], dict[str, np.ndarray]()
    new = {
        k: x for k, x in old.items() if k.startswith(("transformer.", "multiplicity_", "value_"))
    }
    new["following_embedding"] = np.zeros((4, width), np.float32)
    new["place_embedding"] = np.zeros((sum(slots.values()), width), np.float32)
    new["place_embedding"][places] = old["particle_embedding"][:, 0]
    for number, own in enumerate(tokens):
        rows, kind = [channel["head"] for channel in own], f"kinds.{number}."
        inputs = 1 + max(FEATURES * k + len(heads[i]["context"]) for k, i in enumerate(rows))
        new |= {kind + k: x[rows] for k, x in old.items() if k.startswith(("hidden_", "output_"))}
        new[kind + "local_weight"] = old["local_weight"][rows, :, :inputs]
        new[kind + "summary.weight"] = np.zeros((2 * width, FEATURES * len(own)), np.float32)
        if prefix:
            spreads |= {f"spreads.{2 * number + k}": old[f"spreads.{k}"][rows] for k in (0, 1)}
            spreads["scale"] = old["scale"]
    return {prefix + name: x for name, x in new.items()} | spreads
