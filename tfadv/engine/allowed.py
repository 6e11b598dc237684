"""Settle what the rules allow against a table and a model: its categories and its amounts."""

import dataclasses

import numpy as np

from tfadv.classifier.classifier import Classifier
from tfadv.data.dataset import Column, Dataset
from tfadv.data.labels import find, folded
from tfadv.encoding import Encoding
from tfadv.encoding.table import as_number
from tfadv.errors import InputError, listed
from tfadv.result import UNITS, Unit
from tfadv.rules import Rulebook, Rules
from tfadv.threat.choices import MOST_COMBINATIONS, Choice, combination_count
from tfadv.threat.threat import Threat


def with_the_models_values(data: Dataset, rules: Rules | None, classifier: Classifier) -> Dataset:
    """An attacker may choose a category that the model knows and that this table lacks."""
    if rules is None or not rules.allowed or data.columns is None:
        return data
    known = _known_values(classifier, data, classifier.encoding_for(data))
    allowed = [name for name, _ in rules.allowed]

    def completed(column: Column) -> Column:
        if column.values is None or find([column.name], allowed)[0] < 0:
            return column
        own = (value for name, value in known if folded(name) == folded(column.name))
        new = [value for value in dict.fromkeys(own) if find([value], column.values)[0] < 0]
        return dataclasses.replace(column, values=(*column.values, *new))

    return dataclasses.replace(data, columns=tuple(map(completed, data.columns)))


def settled(
    threat: Threat, classifier: Classifier, data: Dataset, encoding: Encoding
) -> tuple[Threat, tuple[Choice, ...]]:
    """The choices of category, and the threat with their columns closed to any other change."""
    rules = threat.rules
    if rules is None or not rules.allowed:
        return threat, ()
    rules, groups = _with_groups(rules, data)
    book = rules.book
    assert book.allowance is not None
    amounts = book.allowance.amounts
    if book.allowance.has_amount.any() and threat.norm != "linf":
        raise InputError(f"An amount limits each column, so it needs linf and not {threat.norm}.")
    choices = [
        _of_group(book, members, data)
        for members in (
            *book.groups,
            *(g for g in groups if not any(g[0] in own for own in book.groups)),
        )
        if amounts.keys() & set(members)
    ]
    known = _known_values(classifier, data, encoding)
    for i in amounts if data.columns else ():
        codes = _codes((data.columns or ())[i], known)
        if codes and not any(i in choice.columns for choice in choices):
            inside = [(code,) for code in codes if book.low[i] <= code <= book.high[i]]
            choices.append(Choice(book.names[i], (i,), tuple(inside)))

    chosen = np.isin(np.arange(len(book.names)), [i for each in choices for i in each.columns])
    mask = np.not_equal(True if threat.mask is None else threat.mask, 0)
    for i, amount in amounts.items():
        if chosen[i] and amount is not None:
            raise InputError(f"{book.names[i]!r} holds categories, so it takes no amount.")
        if mask.shape[-1:] == chosen.shape and not mask[..., i].any():
            raise InputError(f"{book.names[i]!r} is allowed, but it is also frozen.")
    mask = mask & ~chosen if choices else threat.mask
    return dataclasses.replace(threat, rules=rules, mask=mask), tuple(choices)


def unit_of(threat: Threat, choices: tuple[Choice, ...], usual: Unit) -> tuple[Unit, list[str]]:
    """The budget's unit, and notes on it. It is the amounts unless all numbers go without one."""
    book = threat.book
    if book is None or book.allowance is None:
        return usual, []
    chosen = {i for choice in choices for i in choice.columns}
    amounts = {i: amount for i, amount in book.allowance.amounts.items() if i not in chosen}
    bare = [book.names[i] for i, amount in amounts.items() if amount is None]
    notes = []
    if combination_count(choices) > MOST_COMBINATIONS:
        notes.append(
            "The categories have too many combinations to try all, so the search is greedy."
        )
    if bare and len(bare) == len(amounts):
        return usual, notes
    if bare:
        notes.append(f"With no amount, the budget is in {UNITS[usual]} for {listed(bare)}.")
    return "amount", notes


def in_words(threat: Threat, choices: tuple[Choice, ...]) -> dict[str, str] | None:
    """Each allowed column, and how it may change."""
    book = threat.book
    if book is None or book.allowance is None:
        return None
    owners = {i: choice for choice in choices for i in choice.columns}
    said = {}
    for i, amount in book.allowance.amounts.items():
        if choice := owners.get(i):
            said[choice.name] = f"any of {len(choice.options)} categories"
        else:
            said[book.names[i]] = str(amount or "the budget")
    return said


def _known_values(
    classifier: Classifier, data: Dataset, encoding: Encoding
) -> list[tuple[str, str]]:
    """Each category that the model knows, after its column's name."""
    known = [(name, value) for name, value in encoding.cells if value is not None]
    for column in classifier.encoding.columns if classifier.encoding else ():
        known += [(column.name, value) for value in column.values or ()]
    if scaling := classifier.scaling:
        names = scaling.names or data.column_names or ()
        known += [(names[i], value) for i, value in scaling.values if i < len(names)]
    return known


def _with_groups(rules: Rules, data: Dataset) -> tuple[Rules, list[list[int]]]:
    """The one-hot groups that allowed names stand for, and the rules with a member for each."""
    names = list(map(str, rules.columns or ()))
    table = data.table_sample()
    is_binary = np.all((table == 0) | (table == 1), axis=0)

    def group(stem: str, least: int) -> list[int]:
        """The columns stem_…, if each row has at least so many ones in them, and at most one."""
        members = [i for i, own in enumerate(names) if folded(own).startswith(f"{folded(stem)}_")]
        members = [i for i in members if is_binary[i]]
        ones = table[:, members].sum(axis=1)
        return members if ones.min() >= least and ones.max() == 1 else []

    groups = []
    allow = {}
    for name, amount in rules.allowed:
        if find([name], names)[0] < 0:
            members = group(name, 0)
            name = names[members[0]] if members else name
        else:
            stems = (name[:end] for end, sign in enumerate(name) if sign == "_")
            members = next(filter(None, (group(stem, 1) for stem in stems)), [])
        groups += [members] * bool(members and members not in groups)
        allow[name] = amount
    return dataclasses.replace(rules, allow=allow), groups


def _of_group(book: Rulebook, members: list[int], data: Dataset) -> Choice:
    """Where a first category was dropped, its rows have no 1."""
    names = [book.names[i] for i in members]
    options = [
        row for row, i in zip(np.eye(len(members)), members, strict=True) if book.high[i] >= 1
    ]
    if members not in book.groups and not data.table_sample()[:, members].any(axis=1).all():
        options.append(np.zeros(len(members)))
    stem = min((name.rpartition("_")[0] for name in names), key=len)
    name = stem if stem and all(name.startswith(stem) for name in names) else "/".join(names)
    return Choice(name, tuple(members), tuple(tuple(option.tolist()) for option in options))


def _codes(column: Column, known: list[tuple[str, str]]) -> list[float]:
    """The numbers that stand for a column's categories; none for a column of quantities."""
    if column.values is not None:
        return list(map(float, range(len(column.values))))
    values = {as_number(value) for name, value in known if folded(name) == folded(column.name)}
    codes = sorted(value for value in values if not np.isnan(value))
    return [0.0, 1.0] if codes == [1.0] else codes
