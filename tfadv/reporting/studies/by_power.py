"""The radio study's accuracy against PSR and SNR, without and with a channel."""

import itertools
from pathlib import Path

from tfadv.reporting.page import Block
from tfadv.reporting.style import COLOURS, drawn, percent
from tfadv.reporting.tables import Table, share
from tfadv.storage.schema import Scores

_NAMES = {"gcbim": "GC-BIM", "pgd": "PGD", "noise": "in-band noise"}


def blocks(by_channel: dict[str, list[Scores]], out: Path, name: str) -> list[Block]:
    curves = {
        (channel, _NAMES.get(attack, attack)): list(own)
        for channel, entries in by_channel.items()
        for attack, own in itertools.groupby(entries, lambda entry: entry["attack"])
    }
    levels = [f"{entry['eps']:g} dB" for entry in next(iter(curves.values()))]
    rows = [[*key, *(share(e["robust_accuracy"]) for e in own)] for key, own in curves.items()]
    caption = "Accuracy by PSR under L2, on frames of every SNR"
    _draw(curves, path := out / f"{name}-by-power.png")
    return [path, Table(f"{name}-by-power", caption, ["Channel", "Attack", *levels], rows)]


def _draw(curves: dict[tuple[str, str], list[Scores]], path: Path) -> None:
    channels = list(dict.fromkeys(channel for channel, _ in curves))
    attacks = list(dict.fromkeys(attack for _, attack in curves))
    with drawn(path, len(channels), 2, (9, 3 * len(channels)), sharey=True) as grid:
        for (channel, attack), entries in curves.items():
            by_psr, by_snr = grid[channels.index(channel)]
            style = {"marker": "o", "color": COLOURS[attacks.index(attack)], "label": attack}
            by_psr.plot(
                [e["eps"] for e in entries], [e["robust_accuracy"] for e in entries], **style
            )
            by_psr.set(xlabel="PSR (dB)", ylabel="accuracy", title=channel, ylim=(-0.02, 1.02))
            by_psr.set_xticks([entry["eps"] for entry in entries])
            percent(by_psr.yaxis)
            middle = entries[len(entries) // 2]
            groups = middle.get("by_snr", {})
            snr = list(map(float, groups))
            if attack == attacks[0]:
                clean = [group["clean_accuracy"] for group in groups.values()]
                by_snr.plot(snr, clean, "--", color="grey", label="no attack")
            by_snr.plot(snr, [group["robust_accuracy"] for group in groups.values()], **style)
            by_snr.set(xlabel="SNR (dB)", title=f"{channel}, at a PSR of {middle['eps']:g} dB")
        grid[0, 1].legend(loc="upper left", bbox_to_anchor=(1, 1))
