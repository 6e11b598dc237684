"""What each column of a run's tables means, by its heading. The page shows it under the table."""

from collections.abc import Sequence

_BUDGET = "The most that the attacker may change, "
_INTERVAL = " The 95% interval is in brackets."

_MEANINGS = {
    "norm": "How a change is measured: by its largest value (linf), its Euclidean length (l2), its "
    "sum (l1) or its number of values (l0).",
    "eps": _BUDGET + "in the data's units.",
    "eps (pixels)": _BUDGET + "in the pixels' units before normalising.",
    "eps (sd)": _BUDGET + "in standard deviations of each column.",
    "eps (scaled)": _BUDGET + "in the model's scaled units.",
    "eps (scales)": _BUDGET + "in multiples of each feature's given scale.",
    "× amounts": _BUDGET + "in multiples of each column's allowed amount.",
    "values": "How many values of a sample the attacker may change.",
    "PSR dB": "The most power that the perturbation may have, over the frame's own.",
    "PNR dB": "The most power that the perturbation may have, over the frame's noise.",
    "robust accuracy": "The share of samples that are right both before and after the attack."
    + _INTERVAL,
    "detection rate": "The share of malicious samples that still raise an alarm." + _INTERVAL,
    "prediction unchanged": "The share of samples that keep their clean prediction." + _INTERVAL,
    "accuracy": "The share of samples that the model gets right." + _INTERVAL,
    "proved": "The share for which no example exists.",
    "success": "Of the samples that were right before the attack, the share that it broke.",
    "seconds": "The search's time. It is blank where an earlier line's search served this one too.",
    "seen as benign": "The share of malicious samples that pass as benign, before and after.",
    "samples": "How many were scored.",
    "clean": "The rate with no attack.",
    "source": "The model that the examples were made for. Each later column is a model that was "
    "shown them.",
    "frames": "How many perturbed frames were measured.",
    "median PSR": "The power that the perturbations used, in dB over each frame's own.",
    "changed": "The share of a frame's values that changed.",
    "SSIM": "The structural similarity of an example to its frame; 1 is identical.",
    "out of band": "The share of the perturbation's power outside the band.",
    "EVM": "The error vector magnitude at the intended receiver, without and with the attack.",
    "SER": "Its symbol error rate, without and with the attack.",
    "median": "The column's middle value. Each later column is a budget.",
    "change": "How the column may change.",
    "difference": "This run's rate less the first run's. An interval that holds 0 shows no change.",
    "paired": "Whether both runs scored the same samples, which narrows the interval.",
}


def meanings(headings: Sequence[object]) -> dict[str, str]:
    return {str(name): _MEANINGS[str(name)] for name in headings if str(name) in _MEANINGS}
