"""What starts a migrated job, or reads its checkpoints, still works or gets a TODO."""

import pytest

from cfgx import codemod
from tests.codemods.helpers import lay_out, migrated
from tests.codemods.test_deepspeed_to_colossalai import LOOP, WAY, script

JOB = script()
FIELD = "class Own:\n    local_rank: int = -1\n"


@pytest.mark.parametrize(
    ("code", "is_passed"),
    [
        ("def go(local_rank): ...\nargs = argparse.ArgumentParser().parse_args()", False),
        ("args = argparse.ArgumentParser().parse_args()\nrow = {'local_rank': 0}", False),
        (f"{FIELD}args = argparse.ArgumentParser().parse_args()", False),
        ("def go(local_rank): ...\ndef main(lr): ...\nfire.Fire(main)", False),
        ("def go(local_rank): ...\ntyper.run(go)", False),
        (f"{FIELD}class TrainingArguments: ...\nHfArgumentParser(TrainingArguments)", False),
        ("def go(local_rank): ...\nfire.Fire(go)", True),
        (f"{FIELD}class More(Own): ...\nHfArgumentParser((Data, More))", True),
        ("class TrainingArguments(hf.TrainingArguments): ...\nHfArgumentParser(TrainingArguments)", True),
        ("@click.option('--local_rank')\ndef main(local_rank): ...", True),
    ],
)
def test_local_rank_goes_only_to_a_parser_that_takes_it(code, is_passed):
    text = script(before=f"{code}\nif __name__ == '__main__':\n    main(args.local_rank)")
    assert ("pass_local_rank()" in migrated(WAY, text)["train.py"]) == is_passed


@pytest.mark.parametrize(
    "text",
    [
        "deepspeed /workspace/train.py --data /workspace/data.json",
        "if ! command -v deepspeed >/dev/null; then exit 1; fi\ndeepspeed train.py",
        "which deepspeed || exit\ndeepspeed train.py\ndeepspeed second.py",
    ],
)
def test_a_shell_script_no_longer_needs_the_command(text):
    files = {"train.py": JOB, "second.py": JOB, "data.json": "", "run.sh": text}
    after = migrated(WAY, files)["run.sh"]
    assert "deepspeed" not in after and after.count("torchrun") == text.count("deepspeed")


def test_a_guard_in_a_sourced_file_follows_the_launch():
    files = {"train.py": JOB, "env.sh": "hash deepspeed || exit", "run.sh": ". env.sh\ndeepspeed train.py"}
    assert migrated(WAY, files)["env.sh"] == "hash torchrun || exit"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("run.sh", "deepspeed /opt/other/train.py"),
        ("run.sh", 'deepspeed --num_gpus 2 "$@"'),
        ("run.sh", 'deepspeed ${ROOT}"train.py"'),
        ("run.sh", "deepspeed train.py\n/opt/bin/deepspeed train.py"),
        ("run.sh", "deepspeed train.py\nL=deepspeed\n$L train.py"),
        ("run.sh", "deepspeed train.py\npython -m deepspeed.launcher.runner train.py"),
        ("go.py", "import subprocess\nc = ['deepspeed', f'--num_gpus={n}', 'train.py']\nsubprocess.run(c)"),
        ("run.sh", "deepspeed train.py\n$(which deepspeed) --num_gpus 2 train.py"),
        ("go.py", "import subprocess\nc = ['deepspeed']\nc += [script]\nsubprocess.run(c)"),
        ("go.py", "import subprocess\ntool = 'deepspeed'\nsubprocess.run([tool, 'train.py'])"),
        ("go.py", "import os\nos.system(f'A=1 deepspeed --num_gpus {n} train.py')"),
        ("go.py", "import os\nos.system('deepspeed ' + rest)"),
    ],
)
def test_a_launch_that_stays_is_a_manual_step(name, text):
    after = migrated(
        WAY, {"train.py": JOB, name: f"{text}\n", "requirements.txt": "deepspeed\n"}, ["launcher"]
    )
    assert after[name].count("TODO(cfgx) launcher") == 1 and "deepspeed" in after["requirements.txt"]
    assert "booster_setup" in after["train.py"]


def test_a_check_for_the_package_is_a_manual_step():
    text = 'python -c "import deepspeed" || exit 1\ndeepspeed train.py\n'
    migrated(WAY, {"train.py": JOB, "run.sh": text}, ["still-deepspeed"])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("run.sh", "command -v deepspeed || exit\ndeepspeed serve.py"),
        ("run.sh", 'echo "run: deepspeed train.py"\nMODE=deepspeed\nbash go.sh --backend deepspeed $MODE'),
        ("go.py", "import subprocess\nsubprocess.run(['deepspeed', 'serve.py'])"),
        ("go.py", "import subprocess\nprint('deepspeed train.py')\nf(choices=['deepspeed'])"),
        ("go.py", "import subprocess\nsubprocess.run(['pip', 'install', 'deepspeed'])"),
    ],
)
def test_other_uses_of_the_word_stay(name, text):
    assert migrated(WAY, {"train.py": JOB, "serve.py": "", name: text})[name] == text


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("Dockerfile", 'CMD ["deepspeed", "train.py"]'),
        ("job.yaml", "command: deepspeed train.py"),
        ("bin/start", "#!/bin/sh\ndeepspeed train.py"),
    ],
)
def test_a_launch_in_another_kind_of_file_is_listed(tmp_path, name, text):
    lay_out(tmp_path, {"train.py": JOB, name: text})
    assert "stale-command" in {each.code for each in codemod(tmp_path, "deepspeed", "colossalai").findings}


@pytest.mark.parametrize(
    ("text", "todos"),
    [
        ("path = join(saved, 'zero_to_fp32.py')\nspec_from_file_location('tool', path)", ["checkpoint"]),
        ("sys.path.append(saved)\nfrom zero_to_fp32 import convert", ["checkpoint"]),
        ("subprocess.run(['python', 'zero_to_fp32.py', saved, out])", []),
    ],
)
def test_the_export_script_can_be_run_but_not_imported(text, todos):
    migrated(
        WAY, {"train.py": script(f"{LOOP}\n    engine.save_checkpoint(a)"), "tools/export.py": text}, todos
    )


@pytest.mark.parametrize("end", ["", "\n", "\n\n"])
def test_indented_comments_at_the_end_of_a_file_stay(end):
    last = f"print(1)\n    # one\n    # two\n    # three{end}"
    after = migrated(WAY, JOB + last)["train.py"]
    assert after.endswith(last) and "booster_setup" in after
