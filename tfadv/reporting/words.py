"""A run in sentences, which the terminal, the page and a notebook all show."""

from tfadv.data.labels import distinct
from tfadv.reporting.differences import LARGEST_FALL, attack_names, has_fallen, may_hide_a_fall
from tfadv.reporting.tables import share
from tfadv.result import UNITS
from tfadv.storage.schema import Difference, Entry, Json, Run, Scores

NORMS = {"linf": "L∞", "l2": "L2", "l1": "L1", "l0": "L0"}
STATUSES = {
    "broken": "The model gives a wrong answer, with or without an attack.",
    "proved": "No allowed change can fool the model on these.",
    "survived": "The attacks that ran did not fool it. That is evidence, not proof.",
    "untested": "The attacks could not be trusted here, so nothing is known.",
}
_REACH = {
    "linf": "change each value by up to {}",
    "l2": "make a change of Euclidean length up to {}",
    "l1": "make changes that add up to at most {}",
}
_CHANNEL = {
    "delay": "a delay of up to {:g} samples",
    "phase": "a phase of up to {:g} radians",
    "frequency": "an offset of up to {:g} cycles a sample",
    "fading": "Rayleigh fading on {:d} paths",
    "noise": "noise at an SNR of {:g} dB",
    "band": "a band from {0[0]:.3g} to {0[1]:.3g} cycles a sample",
    "rotation": "a rotation of up to {:g}°",
    "shift": "a shift of up to {:g} pixels",
}
_NAMES_SHOWN = 8


def evades(run: Run) -> bool:
    return run["settings"].get("goal") == "evade"


def measure(run: Run) -> str:
    """What the run's rates are."""
    if evades(run):
        return "detection rate"
    return "accuracy" if run["labelled"] else "agreement with the clean prediction"


def class_name(run: Run, number: int | list[int]) -> str:
    if isinstance(number, list):
        return "{" + ", ".join(class_name(run, k) for k, has in enumerate(number) if has) + "}"
    return distinct(run["classes"])[number] if run["classes"] else f"class {number}"


def level(run: Run, eps: float) -> str:
    """A budget as it was typed, and as a number where that reads otherwise."""
    typed = next((e.get("typed") for e in run["attacks"] if e["eps"] == eps), None)
    return f"{typed} = {eps:.4g}" if typed and "/" in typed else typed or f"{eps:.4g}"


def budget(run: Run, eps: float) -> str:
    norm = run["attacks"][0]["norm"]
    unit = run["unit"]
    if unit in ("psr", "pnr"):
        return f"a {unit.upper()} of {eps:.4g} dB"
    if unit == "amount":
        return "the allowed amounts" if eps == 1 else f"{level(run, eps)} times the allowed amounts"
    if norm == "l0":
        return f"{eps:g} changed value" + "s" * (eps != 1)
    return f"an {NORMS[norm]} budget of {level(run, eps)} in {UNITS[unit]}"


def headline(run: Run) -> Scores:
    """The worst case at the smallest budget that halves the accuracy, or else at the largest."""
    entries = run["worst_case"]
    half = run["clean_accuracy"] / 2
    return next((entry for entry in entries if entry["robust_accuracy"] <= half), entries[-1])


def verdict(run: Run, scores: Scores | None = None) -> str:
    """One sentence, by default about the `headline` budget."""
    scores = scores or headline(run)
    clean = share(run["clean_accuracy"])
    left = share(scores["robust_accuracy"])
    count = f"{run['rows']:,}"
    if evades(run):
        text = f"The model detects {clean} of {count} malicious samples, and {left}"
    elif run["labelled"]:
        text = f"The model is right on {clean} of {count} samples, and on {left}"
    else:
        text = f"The model keeps its prediction on {left} of {count} samples"
    text += f" under {scores['attack']} at {budget(run, scores['eps'])}"
    if run["settings"]["target"] is not None:
        text += f", aimed at {class_name(run, run['settings']['target'])}"
    text += ", through a channel" * bool(run.get("channel"))
    if fixed := run.get("fixed_columns"):
        text += f", with {_few(fixed, 3)} held fixed"
    return text + ("; this may mislead, so read the warnings." if run["warnings"] else ".")


def certainty(run: Run) -> list[str]:
    """How far the verdict can be trusted."""
    scores = headline(run)
    low, high = (f"{100 * end:.1f}" for end in scores["robust_accuracy_interval"])
    certified = scores.get("certified_accuracy")
    is_exact = certified == scores["robust_accuracy"]
    kind = "exact" if is_exact else "an upper bound, since a stronger attack may find more"
    said = [
        f"On these samples, the {measure(run)} under attack is {kind}. Its 95% interval is "
        f"{low}% to {high}%."
    ]
    if not (is_exact or "auto" in attack_names(run)):
        said.append("Auto, which is the strongest attack, was not run.")
    if " + " in scores["attack"]:
        said.append("A sample must withstand every attack, so this is below each one's own figure.")
    if wrong := scores.get("wrong_when_clean"):
        said.append(f"Of the broken samples, {wrong:,} needed no attack.")
    if certified is not None:
        said.append(f"{share(certified)} are proved to withstand any attack within the threat.")
    said += about_samples(run)
    if not ("gate" in run and run["gate"]["passed"]):  # A pass is stated with them.
        said += false_alarms(run)
    if impossible := max(e.get("impossible") or 0 for e in _entries_at(run, scores["eps"])):
        said.append(
            f"{share(impossible)} of the examples may be impossible: they make a column negative "
            "or fractional that never is in the data. To rule that out, give --rules or --integer."
        )
    return said


def about_samples(run: Run) -> list[str]:
    return [text] if (text := run.get("about_samples")) else []


def false_alarms(run: Run) -> list[str]:
    if not (alarms := run.get("false_positives")):
        return []
    rate = share(alarms["rate"], alarms["interval"])
    return [f"The model raises a false alarm on {rate} of {alarms['rows']:,} benign samples."]


def counts(run: Run) -> dict[str, int] | None:
    """The samples of each status at the `headline` budget. Earlier releases did not record it."""
    return headline(run).get("status")


def threat(run: Run) -> list[str]:
    """The attacker at the `headline` budget, and the model's threshold."""
    said = attacker(run, headline(run)["eps"])
    if (threshold := run["settings"].get("threshold")) is not None:
        rate = run["settings"].get("false_positive_rate")
        why = f", set for a false-positive rate of {100 * rate:g}%" if rate else ""
        said.append(f"The model's threshold is {threshold:.6g}{why}.")
    return said


def attacker(run: Run, eps: float) -> list[str]:
    """What the attacker may do, and is after."""
    settings = run["settings"]
    said = [f"The attacker may {_reach(run, eps)}."] * (run["unit"] != "amount" or eps != 1)
    if allowed := settings.get("allow"):
        said.append(
            f"The attacker controls only {_few([f'{k} ({v})' for k, v in allowed.items()])}."
        )
    elif examples := _in_own_units(run, eps):
        said.append(f"From a column's median, that is {examples}.")
    if mask := settings.get("mask"):
        said.append(f"A mask lets only {share(mask['mean'])} of the values change.")
    if frozen := settings.get("freeze"):
        said.append(f"These columns stay as they are: {_few(frozen)}.")
    if fixed := run.get("fixed_columns"):
        said.append(
            "These columns have a spread of 0, so they are held fixed, and no attack or proof "
            f"covers a change in them (see --scale): {', '.join(fixed)}."
        )
    if (bounds := settings.get("bounds")) and all(isinstance(end, int | float) for end in bounds):
        said.append(f"Values stay from {bounds[0]:g} to {bounds[1]:g}.")
    if rules := settings.get("rules"):
        said += [f"Each row keeps to the rules of {rules}."] * (
            rules not in ("the options", "the rules")
        )
    elif run.get("kind") == "table":
        said.append("No rules tie the columns to one another.")
    if through := channel(run):
        said.append(f"The channel has {through}.")
    return [*said, _goal(run)]


def tried(run: Run) -> str:
    names = list(dict.fromkeys(entry["attack"] for entry in run["attacks"]))
    text = f"The attacks were {', '.join(names)}." if names[1:] else f"The attack was {names[0]}."
    if "auto" in names:
        text += (
            " Auto keeps each sample's worst case under several searches with and without "
            "gradients, and tests that the gradients can be trusted."
        )
    return text


def found_by(run: Run) -> str | None:
    """Which of Auto's searches broke the samples at the `headline` budget."""
    entries = _entries_at(run, headline(run)["eps"])
    counted = next(filter(None, (entry.get("found_by") for entry in entries)), {})
    parts = [f"{name} {count:,}" for name, count in sorted(counted.items(), key=lambda p: -p[1])]
    return f"Examples by the search that found them: {', '.join(parts)}." if parts else None


def channel(run: Run) -> str | None:
    settings: Json = run["settings"].get("channel") or {}
    said = [
        "any phase" if name == "phase" and value is True else text.format(value)
        for name, text in _CHANNEL.items()
        if (value := settings.get(name)) or (name == "noise" and value is not None)
    ]
    return ", ".join(said) or None


def gate(run: Run) -> str:
    outcome = run["gate"]
    both = (
        ("robust", outcome["robust_accuracy"], outcome["min_robust_accuracy"]),
        (
            "certified",
            outcome.get("certified_accuracy") or 0,
            outcome.get("min_certified_accuracy"),
        ),
    )
    levels = [(kind, found, least) for kind, found, least in both if least is not None]

    def said(verb: str, which: list[tuple[str, float, float]]) -> list[str]:
        return [
            f"{kind} {measure(run)} {_percent(found)} {verb} the required {_percent(least)}"
            for kind, found, least in which
        ]

    missed = said("is below", [each for each in levels if each[1] < each[2]])
    met = said("meets", levels)
    if against := outcome.get("baseline"):
        fell = has_fallen(against)
        how = "fell from" if fell else "is not significantly below"
        (missed if fell else met).append(
            f"robust {measure(run)} {how} the baseline's {_percent(against['before'])} "
            f"({points(against)})"
        )
    unproven = {"untested": outcome.get("untested"), "dropped": outcome.get("dropped")}
    counted = " and ".join(f"{count:,} {name}" for name, count in unproven.items() if count)
    end = f" It counts {counted} samples as broken." if counted else ""
    if missed:
        return f"FAILED: {' and '.join(missed)}.{end}"
    if needed := outcome.get("samples_needed"):
        highest = _percent(max(least for *_, least in levels))
        return f"FAILED: too few samples to tell; showing {highest} takes at least {needed:,}."
    if against and may_hide_a_fall(against):
        return (
            f"FAILED: too few samples to tell; robust {measure(run)} may be more than "
            f"{100 * LARGEST_FALL:g} points below the baseline's {_percent(against['before'])} "
            f"({points(against)}).{end}"
        )
    if run["warnings"]:
        return f"FAILED: {' and '.join(met)}, but the warnings show that it may mislead."
    return " ".join([f"PASSED: {' and '.join(met)}.{end}", *false_alarms(run)])


def points(difference: Difference) -> str:
    """A difference of two rates, with its interval."""
    low, high = (f"{100 * end:+.1f}" for end in difference["interval"])
    change = 100 * (difference["after"] - difference["before"])
    return f"{change:+.1f} points; 95% interval {low} to {high}"


def significance(difference: Difference) -> str:
    if has_fallen(difference):
        return "significantly worse"
    return "significantly better" if difference["interval"][0] > 0 else "no clear change"


def _reach(run: Run, eps: float) -> str:
    norm = run["attacks"][0]["norm"]
    unit = run["unit"]
    if unit in ("psr", "pnr"):
        way = "below" if eps < 0 else "above"
        reference = "own power" if unit == "psr" else "noise"
        return f"add a signal {abs(eps):.4g} dB {way} each frame's {reference}"
    if unit == "amount":
        return f"change a row by {budget(run, eps)}"
    if side := run["attacks"][0]["settings"].get("patch"):
        return f"cover a random {side} × {side} square of each image"
    if norm == "l0":
        return f"change any {eps:g} of a sample's values"
    return _REACH[norm].format(f"{level(run, eps)}, in {UNITS[unit]}")


def _in_own_units(run: Run, eps: float) -> str | None:
    place = [scores["eps"] for scores in run["worst_case"]].index(eps)
    columns = run["columns"] or []
    changes = [f"{column['change'][place] or 0:.3g} in {column['name']}" for column in columns]
    return _few(changes, 3) or None


def _goal(run: Run) -> str:
    settings = run["settings"]
    outcome = f"the model gives any {'wrong' if run['labelled'] else 'other'} answer"
    if evades(run):
        outcome = f"a malicious sample passes as {class_name(run, settings['benign'])}"
    elif settings["target"] is not None:
        outcome = f"the model gives {class_name(run, settings['target'])}"
    return f"An attack succeeds if {outcome}."


def _entries_at(run: Run, eps: float) -> list[Entry]:
    return [entry for entry in run["attacks"] if entry["eps"] == eps]


def _few(names: list[str], most: int = _NAMES_SHOWN) -> str:
    return ", ".join(names[:most]) + f" and {len(names) - most} more" * (len(names) > most)


def _percent(rate: float) -> str:
    """With two decimals where one would round."""
    return f"{rate:.2%}".replace("0%", "%")
