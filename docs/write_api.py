"""Write docs/api.md from the docstrings: python docs/write_api.py"""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tfadv
import tfadv.cli.quiet
from tfadv.evaluation.evaluate import Evaluation
from tfadv.evaluation.options import Options
from tfadv.result import Verdicts

PAGE = Path(__file__).with_name("api.md")

_METHODS = {
    "AdversarialTraining": ("fit",),
    "Classifier": ("predict", "logits", "grad_cam"),
    "Rules": ("load", "draft"),
    "TableEncoding": ("fit", "inputs"),
}
_INTRODUCTION = """# API reference

`python docs/write_api.py` writes this page from the docstrings. Bad input raises
`tfadv.InputError`, which is a `ValueError`."""


def text() -> str:
    public = {name: getattr(tfadv, name) for name in dir(tfadv)}
    classes = {name: each for name, each in public.items() if inspect.isclass(each)}
    attacks = {k: v for k, v in classes.items() if issubclass(v, tfadv.attacks.Method)}
    sections: dict[str, dict[str, Any]] = {
        "Functions": {name: each for name, each in public.items() if inspect.isfunction(each)},
        "The options of `evaluate`": {"evaluation.options.Options": Options},
        "Models, threats and results": {
            **{name: each for name, each in classes.items() if name not in attacks},
            "result.Verdicts": Verdicts,
            "evaluation.evaluate.Evaluation": Evaluation,
            "radio.Channel": tfadv.radio.Channel,
            "images.Channel": tfadv.images.Channel,
        },
        "Attacks": attacks,
        "Data": {
            **{f"data.{n}": getattr(tfadv.data, n) for n in ("load", "select", "Dataset")},
            **{f"data.{n}": getattr(tfadv.data, n) for n in ("generate_radio", "generate_flows")},
            "models.save": tfadv.models.save,
        },
    }
    blocks = [_INTRODUCTION]
    for heading, members in sections.items():
        blocks.append(f"## {heading}")
        for name, member in members.items():
            blocks += [f"### `tfadv.{name}`", *_described(name, member)]
    return "\n\n".join(blocks) + "\n"


def _described(name: str, member: Any) -> Iterator[str]:
    if not (
        inspect.isclass(member) and issubclass(member, Exception | Verdicts | Options | Evaluation)
    ):
        yield f"`{_signature(name.rpartition('.')[2], member)}`"
    yield from map(_as_markdown, inspect.cleandoc(member.__doc__ or "").split("\n\n"))
    if methods := _METHODS.get(name):
        yield "\n".join(f"- {_method(member, method)}" for method in methods)


def _method(owner: type, name: str) -> str:
    method = getattr(owner, name)
    summary = (inspect.getdoc(method) or "").split("\n\n")[0]
    return f"`.{_signature(name, method)}`: {_as_markdown(summary)}"


def _signature(name: str, member: Any) -> str:
    """With defaults and without types."""
    signature = inspect.signature(member.__init__ if inspect.isclass(member) else member)
    parameters = [
        each.replace(
            annotation=each.empty, default=... if inspect.isfunction(each.default) else each.default
        )
        for each in signature.parameters.values()
        if each.name != "self"
    ]
    return name + str(inspect.Signature(parameters)).replace("Ellipsis", "...")


def _as_markdown(paragraph: str) -> str:
    if paragraph.startswith(">>>"):
        return f"```pycon\n{paragraph}\n```"
    heading, _, body = paragraph.partition("\n")
    if heading in ("Args:", "Attributes:"):
        items = (item.split(":", 1) for item in re.split(r"\n {4}(?=\S)", body))
        return "\n".join(f"- `{name.strip()}`: {' '.join(said.split())}" for name, said in items)
    return " ".join(paragraph.split())


if __name__ == "__main__":
    PAGE.write_text(text(), encoding="utf-8")
