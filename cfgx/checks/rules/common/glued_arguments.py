r"""A backslash with no space before it joins two arguments into one.

The shell removes a backslash and its line break, and puts nothing in their place. If the next line is not
indented either, `--steps 1\` and `--lr 0.1` become `--steps 1--lr 0.1`: one value is wrong, and one flag is
lost. This often happens when a script loses its indentation while it is copied. Put a space before the
backslash. A path, a list or a quoted text that is split on purpose is not reported.
"""

import re
from collections.abc import Iterator

from cfgx.checks.rule import Example, Problem, file_rule
from cfgx.checks.subjects import Text
from cfgx.editing.changes import Replace

_LAUNCH = (
    "torchrun --nproc_per_node 8 pretrain_gpt.py --train-iters 1000 --micro-batch-size 2{}\\\n--lr 1e-4\n"
)
EXAMPLE = Example("run.sh", _LAUNCH.format(""), _LAUNCH.format(" "))
# A line's last word, and the start of a flag or of a variable that holds flags on the next line.
_JOINT = r"(?<!\S)(\S*[^\s\\])\\\n(?=(--[A-Za-z][\w.-]*|\$\{?\w*(?i:args|options|opts|flags)\b\}?))"
_TOKEN = r"""(?s)\\.|'[^']*'|"(?:\\.|[^"\\])*"|(?<!\S)#[^\n]*"""
_DOCUMENT = r"""(?ms)<<-?\s*(['"]?)([A-Za-z_]\w*)\1[^\n]*\n.*?^\s*\2$"""


@file_rule("error", EXAMPLE, syntax="shell", words=("\\\n-", "\\\n$"), fixable=True)
def check(text: Text) -> Iterator[Problem]:
    code = text.source.text
    joints = list(re.finditer(_JOINT, code))
    if not joints:
        return
    # Blanked, since a stray quote in one would upset the reading of all that follows.
    plain = re.sub(_DOCUMENT, lambda found: re.sub(r".", " ", found[0]), code)
    tokens = [(*token.span(), token[0]) for token in re.finditer(_TOKEN, plain)]
    for joint in joints:
        last, following, at = joint[1], joint[2], joint.end(1)
        around = next((token for start, end, token in tokens if start <= at < end), "")
        is_flag, holds_flags = following.startswith("-"), re.match(r'"[\s\\]*(?:--|\$\{?\w+\}?\s+--)', around)
        on_purpose = last[-1] in "=\"'(|&;" and not (last[-1] in "\"'" and last[1:] and around[:1] == "\\")
        if on_purpose or not (around[:1] == "\\" or holds_flags) or (not is_flag and last[-1] in "/:,._-"):
            continue
        if re.search(r"/[^/]*\w--\w[^/]*$", last) or _is_spaced(last, following, plain):
            continue  # a name with double hyphens of its own, or a variable that brings the space
        line = code.count("\n", 0, at) + 1
        # A variable may begin or end with a space of its own.
        sure = is_flag and not re.search(r"\$[\w@*]+\"?$|[})]\"?$", last)
        message = (
            f"the backslash {'joins' if sure else 'may join'} {last} and the next line into {last}{following}"
        )
        fix = Replace(text.at(line), f"{last}\\", f"{last} \\")
        yield Problem(
            message,
            text.at(line),
            "Put a space before the backslash.",
            (fix,),
            None if sure else "warning",
            about=tuple(re.findall(r"--[\w-]+", f"{last} {last}{following}")),
        )


def _is_spaced(last: str, following: str, code: str) -> bool:
    before, after = re.search(r"\$\{?(\w+)\}?$", last), re.match(r"\$\{?(\w+)", following)
    ends = before and re.search(rf"""\b{before[1]}\+?=(?:"[^"]*\s"|'[^']*\s')""", code)
    return bool(ends or (after and re.search(rf"""\b{after[1]}\+?=["'](?:\\\n)?\s""", code)))
