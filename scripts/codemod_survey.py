"""Measure the codemods on other people's code. Nothing is written to it, and none of it is run.

    python scripts/codemod_survey.py ROOT [--index FILES.tsv] [--list] [--only SOURCE->TARGET] [--verbose]
    python scripts/codemod_survey.py ROOT --repositories REPOS.tsv [--only SOURCE->TARGET] [--keep FOLDER]

ROOT is a checkout. With an index (columns repo, path, kind) it holds a checkout for each repo, and only the
indexed files are counted. What needs a rewrite is decided here, from imports alone, with no code of cfgx's.

With a list of repositories (columns repo, source), the command migrates a copy of each whole checkout.
"""

import argparse
import ast
import collections
import csv
import difflib
import json
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import traceback
import warnings
from pathlib import Path

KINDS = {"deepspeed-py": "deepspeed", "colossalai-booster-py": "colossalai", "megatron-py": "megatron"}
MARKS = {
    "deepspeed": r"deepspeed\.initialize\(",
    "colossalai": r"\.boost\(",
    "megatron": r"(?m)^\s*from megatron",
}
MIGRATIONS = {
    "deepspeed": ["deepspeed->colossalai"],
    "colossalai": ["colossalai->deepspeed"],
    "megatron": ["megatron->colossalai", "megatron->deepspeed"],
}
# A construction needs a rewrite if its class comes from the framework that is being left.
LEFT_BEHIND = {"deepspeed": ("deepspeed",), "colossalai": ("colossalai",), "megatron": ("megatron", "apex")}
CONSTRUCTOR = re.compile(
    r"\w*(Adam|AdamW|Adagrad|SGD|Lamb|LAMB|Lion|Lars|LR)|OneCycle|LRRangeTest|OptimizerParamScheduler"
)
LOOP = re.compile(r"\.(backward|execute_pipeline|train_batch)\(")


def constructions(text, packages):
    """The line and class of each optimizer or scheduler that `text` builds from one of `packages`."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        nodes = list(ast.walk(ast.parse(text)))
    names = {}
    for node in nodes:
        if isinstance(node, ast.Import):
            names |= {alias.asname or alias.name: alias.name for alias in node.names}
            names |= {alias.name.split(".")[0]: alias.name.split(".")[0] for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            names |= {alias.asname or alias.name: f"{node.module}.{alias.name}" for alias in node.names}

    def classes(expression):
        if isinstance(expression, ast.IfExp):
            return classes(expression.body) + classes(expression.orelse)
        head, dot, rest = ast.unparse(expression).partition(".")
        full = names.get(head, "") + dot + rest
        return [full] * bool(full.startswith(packages) and CONSTRUCTOR.fullmatch(full.rpartition(".")[2]))

    variables = collections.defaultdict(list)
    for node in nodes:
        if isinstance(node, ast.Assign) and isinstance(node.value, ast.Name | ast.Attribute | ast.IfExp):
            variables[ast.unparse(node.targets[0])] += classes(node.value)
    calls = (node for node in nodes if isinstance(node, ast.Call))
    found = ((call.lineno, classes(call.func) or variables[ast.unparse(call.func)]) for call in calls)
    return sorted((line, built[0]) for line, built in found if built)


def read(path):
    return path.read_text(encoding="utf-8-sig", errors="replace")


def counted_files(root, index):
    """For each checkout and framework, the files to count."""
    files = collections.defaultdict(list)
    if index:
        with open(index, newline="") as stream:
            for row in csv.DictReader(stream, delimiter="\t"):
                if row["kind"] in KINDS:
                    files[root / row["repo"], KINDS[row["kind"]]].append(Path(row["path"]))
        return files
    for path in sorted(root.rglob("*.py")):
        for framework, mark in MARKS.items():
            if path.is_file() and re.search(mark, read(path)) and parses(path):
                files[root, framework].append(path.relative_to(root))
    return files


def parses(path):
    try:
        constructions(read(path), ())
    except (SyntaxError, ValueError):
        return False
    return True


def measure(checkout, framework, migration, paths, counts, verbose):
    from cfgx import codemod

    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "copy")
        shutil.copytree(checkout, copy, symlinks=True, ignore=shutil.ignore_patterns(".git"))
        result = codemod(copy, *migration.split("->"), write=True)
        changed = {Path(path) for path in result.files}
        counts["unparsed"] += sum(not parses(path) for path in changed if path.suffix == ".py")
        again = codemod(copy, *migration.split("->")).files
        counts["unstable"] += len(again)
        if verbose and again:
            print("  unstable:", *again)
        manual = collections.defaultdict(set)
        for finding in result.findings:
            if finding.severity == "error" and finding.position:
                manual[Path(finding.position.path)].add(finding.code)
        for path in paths:
            before, after = read(checkout / path), read(copy / path)
            needed, remaining = (len(constructions(text, LEFT_BEHIND[framework])) for text in (before, after))
            counts["constructions"] += needed
            counts["rewritten"] += needed - remaining
            if LOOP.search(before):
                counts["loops"] += 1
                counts["automatic"] += copy / path in changed and copy / path not in manual
            if verbose:
                print(
                    f"  {needed - remaining}/{needed} {path}: {' '.join(sorted(manual.get(copy / path, ())))}"
                )


def run_codemod(migration, folder):
    """The command's exit status and report. A crash has no report."""
    command = [sys.executable, "-m", "cfgx", "codemod", migration, folder, "--write", "--format", "json"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    sys.stderr.write(done.stderr)
    return done.returncode, json.loads(done.stdout) if done.returncode in (0, 1) and done.stdout else None


def ruff_findings(folder, paths):
    """How often each of ruff's default rules fires in each file."""
    paths = [path for path in paths if path.suffix == ".py" and (folder / path).exists()]
    if not paths:
        return collections.Counter()
    command = [sys.executable, "-m", "ruff", "check", "--isolated", "--no-cache", "--exit-zero"]
    output = subprocess.check_output([*command, "--output-format", "json", *paths], cwd=folder)
    return collections.Counter(
        (str(Path(row["filename"]).relative_to(folder)), row["code"]) for row in json.loads(output)
    )


def changed_lines(before, after):
    """Lines added plus lines removed."""
    matcher = difflib.SequenceMatcher(None, before.splitlines(), after.splitlines(), autojunk=False)
    return sum(j - i + n - m for tag, i, j, m, n in matcher.get_opcodes() if tag != "equal")


def measure_whole(checkout, framework, copy):
    """Counts, causes of TODOs and the changed lines of each migrated script, for one repository."""
    [migration] = MIGRATIONS[framework]
    shutil.copytree(checkout, copy, symlinks=True, ignore=shutil.ignore_patterns(".git"))
    status, report = run_codemod(migration, copy)
    if report is None:
        return collections.Counter(crashes=1), set(), []
    changed = [Path(path).relative_to(copy) for path in report["files"]]
    scripts = counted_files(checkout, None)[checkout, framework]
    sizes = [
        changed_lines(read(checkout / path), read(copy / path))
        for path in scripts
        # A TODO alone is no migration.
        if path in changed and code_of(checkout / path) != code_of(copy / path)
    ]
    todos = sum(read(copy / path).count("TODO(cfgx)") for path in changed)
    lint = ruff_findings(copy, changed) - ruff_findings(checkout, changed)
    for path, rule in lint:
        print(f"  new ruff finding: {path} {rule}")
    _, again = run_codemod(migration, copy)
    counts = collections.Counter(
        automatic=int(status == 0 and bool(sizes) and not todos),
        lint=lint.total(),
        crashes=int(again is None),
        unstable=int(bool(again and again["files"])),
    )
    return counts, {row["code"] for row in report["findings"] if row["severity"] == "error"}, sizes


def code_of(path):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ast.dump(ast.parse(read(path)))


def survey_repositories(root, listing, only, copies):
    with open(listing, newline="") as stream:
        rows = list(csv.DictReader(stream, delimiter="\t"))
    failures = 0
    for framework in dict.fromkeys(row["source"] for row in rows):
        [migration] = MIGRATIONS[framework]
        if only not in (None, migration):
            continue
        repositories = [row["repo"] for row in rows if row["source"] == framework]
        totals, causes, sizes = collections.Counter(), collections.Counter(), []
        for repository in repositories:
            counts, codes, lines = measure_whole(
                (root / repository).resolve(), framework, copies / repository
            )
            print(f"{repository}: {' '.join([*+counts, *sorted(codes)])}; changed lines {lines}", flush=True)
            totals += counts
            causes.update(codes)
            sizes += lines
        print(
            f"{migration}: no manual step {share(totals['automatic'], len(repositories))}; "
            f"{totals['crashes']} crashes, {totals['unstable']} that change again, "
            f"{totals['lint']} new ruff findings; median of {statistics.median(sizes or [0]):g} "
            f"changed lines in {len(sizes)} scripts; repositories by cause {dict(causes.most_common())}"
        )
        failures += totals["crashes"] + totals["unstable"]
    return int(failures > 0)


def share(part, whole):
    return f"{part}/{whole} ({part / whole:.0%})" if whole else "0/0"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("root", type=Path)
    parser.add_argument("--index")
    parser.add_argument("--list", action="store_true", help="only list the constructions that need a rewrite")
    parser.add_argument("--only", metavar="SOURCE->TARGET")
    parser.add_argument("--verbose", action="store_true")
    parser.add_argument("--repositories", metavar="REPOS.tsv")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="leave the migrated repositories here")
    options = parser.parse_args()
    if options.repositories:
        with tempfile.TemporaryDirectory() as folder:
            copies = Path(options.keep or folder).resolve()
            return survey_repositories(options.root, options.repositories, options.only, copies)
    totals = collections.defaultdict(collections.Counter)
    for (checkout, framework), paths in counted_files(options.root, options.index).items():
        if options.list:
            for path in paths:
                for line, name in constructions(read(checkout / path), LEFT_BEHIND[framework]):
                    print(f"{framework}\t{(checkout / path).relative_to(options.root)}:{line}\t{name}")
            continue
        for migration in MIGRATIONS[framework]:
            if options.only in (None, migration):
                try:
                    measure(checkout, framework, migration, paths, totals[migration], options.verbose)
                except Exception:
                    traceback.print_exc()
                    totals[migration]["crashes"] += 1
    for migration, counts in totals.items():
        print(
            f"{migration}: {counts['crashes']} crashes, {counts['unparsed']} files that do not parse, "
            f"{counts['unstable']} that change again; constructions rewritten "
            f"{share(counts['rewritten'], counts['constructions'])}; loops with no manual step "
            f"{share(counts['automatic'], counts['loops'])}"
        )
    return int(any(counts["crashes"] + counts["unparsed"] + counts["unstable"] for counts in totals.values()))


if __name__ == "__main__":
    raise SystemExit(main())
