"""Brace expansion: `a{b,c}` and `{1..8}`."""

from __future__ import annotations

import re

from cfgx.syntax.shell.limits import ShellBudget
from cfgx.syntax.shell.nodes import Literal, Part, Parts, bare
from cfgx.syntax.shell.text import flat

_RANGE = r"(?:(-?\d{1,18})\.\.(-?\d{1,18})|([a-zA-Z])\.\.([a-zA-Z]))(?:\.\.-?(\d{1,18}))?"


def expand_braces(word: Parts, budget: ShellBudget) -> list[Parts]:
    if not any(isinstance(part, Literal) and not part.quoted and "{" in flat(part.text) for part in word):
        return [word]
    parts: list[Part] = []
    for part in word:
        if isinstance(part, Literal) and not part.quoted:
            for piece in part.text:
                chunks = filter(None, re.split("([{,}])", piece.text))
                budget.spend(len(piece.text) // 4)
                parts.extend(Literal((piece._replace(text=chunk),), False) for chunk in chunks)
        else:
            parts.append(part)
    done: list[Parts] = []
    pending = [tuple(parts)]
    while pending:
        word = pending.pop()
        budget.spend(1 + len(word) // 8)
        alternatives = _expand_first(word, budget)
        if alternatives is None:
            done.append(word)
        else:
            pending.extend(reversed(alternatives))
        budget.check_count(len(done) + len(pending))
    return done


def _expand_first(word: Parts, budget: ShellBudget) -> list[Parts] | None:
    marks = [bare((part,)) for part in word]
    for start in (index for index, mark in enumerate(marks) if mark == "{"):
        budget.spend(len(word) // 50)
        depth, cuts = 0, [start]
        for end in range(start, len(word)):
            depth += (marks[end] == "{") - (marks[end] == "}")
            if depth == 1 and marks[end] == ",":
                cuts.append(end)
            if not depth:
                break
        first = word[min(start + 1, end)]
        if depth:
            continue
        if len(cuts) > 1:
            middles = [word[a + 1 : b] for a, b in zip(cuts, [*cuts[1:], end], strict=True)]
        elif (
            end == start + 2
            and isinstance(first, Literal)
            and (match := re.fullmatch(_RANGE, marks[end - 1] or ""))
        ):
            middles = [(Literal((first.text[0].saying(item),), False),) for item in _range(match, budget)]
        else:
            continue
        budget.spend(len(middles) * len(word) // 200)
        return [word[:start] + middle + word[end + 1 :] for middle in middles]
    return None


def _range(match: re.Match[str], budget: ShellBudget) -> list[str]:
    first, last = (int(match[1]), int(match[2])) if match[1] else (ord(match[3]), ord(match[4]))
    step = int(match[5] or 1) or 1
    numbers = range(first, last + 1, step) if first <= last else range(first, last - 1, -step)
    budget.check_count(len(numbers))
    if not match[1]:
        return list(map(chr, numbers))
    padded = any(re.match(r"-?0\d", end) for end in match.group(1, 2))
    return [f"{number:0{max(map(len, match.group(1, 2))) if padded else 1}d}" for number in numbers]
