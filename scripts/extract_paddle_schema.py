"""Regenerate cfgx/schemas/data/paddle.tsv from source, which is read and never run.

WHEELS holds the wheel of each release of PaddleNLP in paddle.releases.txt, and one of PaddleFormers.
The pretraining programs are in no wheel: each PROGRAM is `ernie=FILE`, `gpt=FILE` (an args.py) or
`trainer=FILE` (dataclasses of arguments), from PaddleNLP's repository.
"""

from __future__ import annotations

import argparse
import ast
import re
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from cfgx.schemas import keys, releases
from scripts.schema_extraction.tables import Entry, fold

_TRAINER = r"trainer/train\w+_args\.py"
# The first to define a name wins, so the Trainer's own class leads.
_NLP = (
    (_TRAINER, "TrainingArguments"),
    (r"trl/sft_config\.py", "SFTConfig"),
    (r"trl/model_config\.py", "ModelConfig"),
    (r"trl/sftdata_config\.py", "DataConfig"),
)
_FORMERS = (
    (_TRAINER, "TrainingArguments"),
    (r"hparams/finetuning_args\.py", "FinetuningArguments"),
    (r"hparams/data_args\.py", "DataArguments"),
)
# Of the options that PaddleFormers hands to one model or another, those that most jobs state.
_FORMERS_MODEL = {
    "model_name_or_path", "tokenizer_name_or_path", "continue_training", "stage", "fine_tuning", "lora",
    "lora_rank", "lora_alpha", "_attn_implementation", "download_hub", "pp_seg_method", "eval_iters",
    "global_batch_size", "virtual_pipeline_model_parallel_size", "apply_rope_fusion", "fuse_swiglu",
}  # fmt: skip
# The GPT programs also generate text and fine-tune; those flags are no part of pretraining.
_NOT_PRETRAINING = {
    "max_dec_len", "decoding_strategy", "temperature", "topk", "topp", "beam_size", "fuse_mt", "task_name",
    "save_inference_model_then_exist", "max_seq_length", "max_source_length", "min_target_length",
    "max_target_length", "ignore_pad_token_for_loss", "dataset_name",
}  # fmt: skip


def _literal(node: ast.expr | None) -> Any:
    match node:
        case ast.BinOp(ast.Constant(int(base)), ast.Pow(), ast.Constant(int(power))):
            return base**power
        case ast.Call(ast.Name("pow"), [ast.Constant(int(base)), ast.Constant(int(power))]):
            return base**power
        case ast.Attribute(ast.Name("IntervalStrategy"), name):
            return name.lower()
    return None if node is None else ast.literal_eval(node)


def _field(name: str, annotation: ast.expr, default: Any, marks: tuple[str, ...] = ()) -> Entry:
    named = re.findall(r"\w+", ast.unparse(annotation).lower())
    kinds = ("list", "dict", "bool", "int", "float", "any")
    kind = next((kind for kind in kinds if kind in named), "str")
    nargs = {"bool": "?", "list": "+"}.get(kind)
    return Entry((f"--{name}",), kind, default, (), marks, None, "", "store", nargs, kind == "bool" or None)


def _fields(text: str, class_name: str | None, marks: tuple[str, ...] = ()) -> Iterator[Entry]:
    for holder in ast.parse(text).body:
        if isinstance(holder, ast.ClassDef) and class_name in (None, holder.name):
            for line in holder.body:
                if isinstance(line, ast.AnnAssign) and isinstance(line.target, ast.Name):
                    value = line.value
                    if isinstance(value, ast.Call):
                        value = next((k.value for k in value.keywords if k.arg == "default"), None)
                    yield _field(line.target.id, line.annotation, _literal(value), marks)


def _model_options(text: str) -> Iterator[Entry]:
    for holder in ast.parse(text).body:
        if isinstance(holder, ast.ClassDef) and holder.name == "LlmMetaConfig":
            for line in holder.body:
                match line:
                    case ast.Assign(value=ast.List(rows)):
                        for name, annotation, default, _ in (row.elts for row in rows):
                            yield _field(name.value, annotation, _literal(default), ("entry-point",))


def _flags(text: str) -> Iterator[Entry]:
    for call in ast.walk(ast.parse(text)):
        if not (isinstance(call, ast.Call) and getattr(call.func, "attr", "") == "add_argument"):
            continue
        name, given = _literal(call.args[-1]), {keyword.arg: keyword.value for keyword in call.keywords}
        kind = ast.unparse(given["type"]) if "type" in given else "bool"
        default, choices, nargs, const, action = (
            _literal(given.get(part)) for part in ("default", "choices", "nargs", "const", "action")
        )
        marks = ("required",) if _literal(given.get("required")) else ()
        kind, nargs = "bool" if "bool" in kind else kind, 0 if action else nargs
        if name[2:] not in _NOT_PRETRAINING:
            yield Entry(
                (name,), kind, default, choices or (), marks, None, "", action or "store", nargs, const
            )


def _member(wheel: Path, pattern: str) -> str:
    with zipfile.ZipFile(wheel) as archive:
        names = [name for name in archive.namelist() if re.fullmatch(rf"\w+/(?:cli/)?{pattern}", name)]
        return archive.read(names[0]).decode() if names else ""


def _of_wheel(wheel: Path, classes: tuple[tuple[str, str], ...]) -> Iterator[Entry]:
    for pattern, name in classes:
        yield from _fields(_member(wheel, pattern), name, () if pattern == _TRAINER else ("entry-point",))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheels", metavar="WHEELS", type=Path)
    parser.add_argument("programs", metavar="PROGRAM", nargs="+")
    options = parser.parse_args()
    by_release: dict[str, list[Entry]] = {}
    in_programs: list[Entry] = []
    for kind, _, path in (program.partition("=") for program in options.programs):
        if kind == "trainer":
            in_programs += _fields(Path(path).read_text(), None, ("entry-point",))
        else:
            by_release.setdefault(kind, []).extend(_flags(Path(path).read_text()))
    meta = r"transformers/configuration_utils\.py"
    for release in releases.known("paddle"):
        wheel = next(options.wheels.glob(f"paddlenlp-{release}-*.whl"))
        own, *others = ([*_of_wheel(wheel, (each,))] for each in _NLP)
        tuning = [entry for entries in others for entry in entries]
        by_release[release] = [*own, *in_programs, *tuning, *_model_options(_member(wheel, meta))]
    wheel = next(options.wheels.glob("paddleformers-*.whl"))
    more = [_member(wheel, rf"hparams/{name}_args\.py") for name in ("model", "finetuning")]
    of_models = [entry for text in more for entry in _fields(text, None, ("entry-point",))]
    of_models += _model_options(_member(wheel, meta))
    by_release["formers"] = [
        *_of_wheel(wheel, _FORMERS),
        *(entry for entry in of_models if entry.spellings[0][2:] in _FORMERS_MODEL),
    ]
    Path(keys.DATA, "paddle.tsv").write_text(fold("paddle", by_release), "utf-8")


if __name__ == "__main__":
    main()
