"""Glob patterns and POSIX regular expressions, matched in bounded time."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Callable

from cfgx.base.patterns import lazy_pattern
from cfgx.syntax.shell.limits import ShellBudget

MAX_PATTERN = 1_000
_MAX_BACKTRACKING = 20_000_000
_CLASSES = {
    "alpha": "a-zA-Z",
    "digit": "0-9",
    "alnum": "a-zA-Z0-9",
    "upper": "A-Z",
    "lower": "a-z",
    "xdigit": "0-9a-fA-F",
    "space": " \t\n\r\f\v",
    "blank": " \t",
}
_REGEX_TOKEN = lazy_pattern(r"\\.|\[\^?\]?[^\]]*\]|.", re.S)


def spell_out_classes(pattern: str) -> str:
    return re.sub(r"\[:([a-z]+):\]", lambda match: _CLASSES.get(match[1], match[0]), pattern)


def escape_glob(string: str) -> str:
    return re.sub(r"[*?\[]", r"[\g<0>]", string)


def is_glob(string: str) -> bool:
    return "*" in string or "?" in string or "[" in string


def matcher(pattern: str, budget: ShellBudget) -> Callable[[str], bool]:
    if not is_glob(pattern):
        return pattern.__eq__
    if len(pattern) > MAX_PATTERN:
        raise budget.exceeded("this pattern has", MAX_PATTERN, "characters")
    budget.spend(len(pattern))
    compiled = re.compile(fnmatch.translate(spell_out_classes(pattern).replace("[^", "[!")))

    def matches(string: str) -> bool:
        budget.spend(len(string) * len(pattern) // 2_000)
        return compiled.match(string) is not None

    return matches


def trim(string: str, pattern: str, operator: str, budget: ShellBudget) -> str:
    """`${x#p}`, `${x##p}`, `${x%p}` and `${x%%p}`."""
    matches = matcher(pattern, budget)
    budget.spend(len(string) // 10 + len(string) ** 2 // 200_000)
    cuts = range(len(string) + 1)
    for cut in cuts if operator in ("#", "%%") else reversed(cuts):
        if matches(string[:cut] if operator[0] == "#" else string[cut:]):
            return string[cut:] if operator[0] == "#" else string[:cut]
    return string


def replace(string: str, pattern: str, replacement: str, operator: str, budget: ShellBudget) -> str:
    """`${x/p/r}`, `${x//p/r}`, `${x/#p/r}` and `${x/%p/r}`."""
    if operator in ("/#", "/%"):
        rest = trim(string, pattern, operator[1] * 2, budget)
        if rest == string and not matcher(pattern, budget)(""):
            return string
        return replacement + rest if operator == "/#" else rest + replacement
    if not pattern:
        return string
    if not is_glob(pattern):
        budget.check_size(string.count(pattern) * len(replacement))
        return string.replace(pattern, replacement, -1 if operator == "//" else 1)
    matches = matcher(pattern, budget)
    longest = len(string) if "*" in pattern else len(pattern)
    budget.check_size(len(string) * len(replacement))
    done, start = "", 0
    while start < len(string):
        ends = range(min(len(string), start + longest), start, -1)
        budget.spend(1 + len(ends) // 10)
        end = next((end for end in ends if matches(string[start:end])), None)
        done, start = (done + string[start], start + 1) if end is None else (done + replacement, end)
        if end is not None and operator == "/":
            break
    return done + string[start:]


def regex(
    pattern: str, extended: bool, longest: int, budget: ShellBudget, flags: int = 0
) -> re.Pattern[str] | None:
    """None for a pattern that is malformed, or could backtrack for long on `longest` characters."""
    if len(pattern) > MAX_PATTERN or pattern.count("(") > 20:
        return None
    tokens: list[str] = []
    cost = max(longest, 1)
    for token in _REGEX_TOKEN.findall(spell_out_classes(pattern)):
        if not extended and token[-1] in "(){}+?|" and token[0] != "[":
            token = token[1] if len(token) == 2 else "\\" + token
        if token in ("\\<", "\\>"):
            token = "\\b"
        elif token[0] == "[" and len(token) > 1:
            token = "[" + re.sub(r"[\[&~|]|\\(?![nt])|(?<=-)-", r"\\\g<0>", token[1:])
        elif token in ("*", "+", "{"):
            cost *= max(longest // 3, 2)
        elif token in ("?", "|"):
            cost *= 2
        if (tokens[-1:] == [")"] and token in ("*", "+", "{")) or (tokens[-1:] == ["("] and token == "?"):
            return None
        tokens.append(token)
    if cost > _MAX_BACKTRACKING:
        return None
    budget.spend(len(tokens) + cost // 20_000)
    try:
        return re.compile("".join(tokens), flags)
    except (re.error, OverflowError):
        return None
