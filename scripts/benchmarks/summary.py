"""Turns the contestants' raw timings into rates, ratios and checks."""

import itertools
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from workload import forward_flops

from d3st_jax.families.t5.config import T5Config

Raw = Mapping[str, Mapping[str, Any]]
STEPS_PER_ROUND = 4


def _spread(values: Sequence[float]) -> dict[str, float]:
    return {"median": statistics.median(values), "least": min(values), "most": max(values)}


def _in_rounds(values: Sequence[float]) -> list[float]:
    return [sum(values[i : i + STEPS_PER_ROUND]) for i in range(0, len(values), STEPS_PER_ROUND)]


def _rates(name: str, seconds: Sequence[float], job: Mapping[str, Any]) -> list[float]:
    kind = name.partition("/")[0]
    counts = [
        len(work)
        for work in job[{"train": "batches", "decode": "rounds", "turn": "dialogues"}[kind]]
    ]
    if kind == "train":
        return [n / s for n, s in zip(_in_rounds(counts), _in_rounds(seconds), strict=True)]
    return [n / s for n, s in zip(counts, seconds, strict=True)]


def _flops(name: str, raw: Raw, job: Mapping[str, Any], config: T5Config) -> list[float]:
    """Counts each training step's, round's or dialogue's arithmetic."""
    if name.startswith("train"):
        return [3 * sum(forward_flops(config, *e) for e in batch) for batch in job["batches"]]
    rounds = job["rounds" if name.startswith("decode") else "dialogues"]
    return [
        sum(forward_flops(config, f["inputs"], out) for f, out in zip(frames, outputs, strict=True))
        for frames, outputs in zip(rounds, raw[name]["results"], strict=True)
    ]


def _same_outputs(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> str:
    outputs = (itertools.chain(*side["results"]) for side in (ours, theirs))
    same = [a == b for a, b in zip(*outputs, strict=True)]
    return f"{sum(same)} of {len(same)}"


def _pointer_ratios(kind: str, ours: Mapping[str, Any], peer: Mapping[str, Any]) -> dict[str, Any]:
    """Both sides of a ratio did the same dialogues, so their times' ratio is their rates'."""
    pairs = {f"pointer_{kind}_vs_ctranslate2": (peer["seconds"], ours["seconds"])}
    if kind == "turn":
        times = (ours["one_service_seconds"], ours["five_services_seconds"])
        pairs["pointer_five_services_vs_one"] = times
    return {n: _spread([a / b for a, b in zip(*pair, strict=True)]) for n, pair in pairs.items()}


def summarise(raw: Raw, job: Mapping[str, Any], config: T5Config, limit: float) -> dict[str, Any]:
    """A ratio is the median over rounds of our rate over the peer's, on the same examples."""
    rates = {n: _rates(n, r["seconds"], job) for n, r in raw.items() if "/" in n}
    measures, spreads = {}, {}
    for name, rate in rates.items():
        result, (kind, who) = raw[name], name.split("/")
        measures[name] = {
            "per_second": _spread(rate),
            **{key: value for key, value in result.items() if key not in ("seconds", "results")},
        }
        if who == "pointer":
            if peer := raw.get(f"{kind}/ctranslate2_gold"):
                spreads |= _pointer_ratios(kind, result, peer)
            continue
        flops = _flops(name, raw, job, config)
        measures[name]["share_of_limit"] = sum(flops) / sum(result["seconds"]) / limit
        if kind == "train":
            tenth = max(len(flops) // 10, 1)
            measures[name]["scaling"] = [
                {
                    "steps": n,
                    "seconds": sum(result["seconds"][:n]),
                    "teraflops": sum(flops[:n]) / 1e12,
                }
                for n in (tenth, len(flops))
            ]
        if who not in ("ours", "ctranslate2_gold") and f"{kind}/ours" in raw:
            each = [a / b for a, b in zip(rates[f"{kind}/ours"], rate, strict=True)]
            spreads[f"{kind}_vs_{who}"] = _spread(each)
            if kind != "train":
                measures[name]["same_as_ours"] = _same_outputs(raw[f"{kind}/ours"], result)
    ratios = {name: spread["median"] for name, spread in spreads.items()}
    if prepared := raw.get("prepare"):
        measures["prepare"] = dict(prepared)
        ratios["prepare_vs_floor"] = prepared["floor_seconds"] / prepared["seconds"]
    return {"ratios": ratios, "ratio_spreads": spreads, "measures": measures}


def as_text(summary: Mapping[str, Any]) -> str:
    """Lays the main figures out for a terminal."""
    lines = [f"{'':26}{'a second':>9}{'range':>14}{'of limit':>10}{'peak MB':>9}{'warm-up s':>11}"]
    for name, measure in summary["measures"].items():
        if rate := measure.get("per_second"):
            warm_up = f"{measure['warm_up_seconds']:.0f}" if "warm_up_seconds" in measure else ""
            spread = f"{rate['least']:.2f}-{rate['most']:.2f}"
            share = f"{measure['share_of_limit']:.0%}" if "share_of_limit" in measure else ""
            notes = [measure["same_as_ours"]] if "same_as_ours" in measure else []
            if on_device := measure["device_megabytes"]:
                notes.append(f"{on_device:.0f} MB on the GPU")
            if "joint_goal_accuracy" in measure:
                notes.append(f"JGA {100 * measure['joint_goal_accuracy']:.1f}")
            notes += [f"{key}={value}" for key, value in measure.get("settings", {}).items()]
            lines.append(
                f"{name:26}{rate['median']:9.2f}{spread:>14}{share:>10}"
                f"{measure['peak_megabytes']:9.0f}{warm_up:>11}  {', '.join(notes)}"
            )
    lines += ["", *(f"{name:32}{ratio:5.2f}" for name, ratio in summary["ratios"].items())]
    return "\n".join(lines)
