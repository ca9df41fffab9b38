"""What bash cannot be asked about: unknowns, positions, `--set`, pasted text and limits."""

import pytest

from cfgx.base.files import Files
from cfgx.base.findings import CfgxError
from cfgx.base.values import Position, Unknown
from cfgx.syntax.shell import bare_words, evaluate, find_written


def read(script, given=None, others=None):
    files = Files({"repo/jobs/job.sh": script, **(others or {})}, disk=False)
    return evaluate(files.read("repo/jobs/job.sh"), files, given or {})


def arguments(run):
    return next(command for command in run.commands if command.words[0].value == "run").words[1:]


def spelt(words):
    """`<A,B>` is an unknown that A and B settle; `?` marks a word that may be absent."""
    return " ".join(
        (f"<{','.join(word.value.inputs)}>" if isinstance(word.value, Unknown) else word.value)
        + "?" * (word.condition is not None)
        for word in words
    )


@pytest.mark.parametrize(
    ("script", "expected", "given", "settled"),
    [
        ("run $X $((X * Y)) 1", "<X> <X,Y> 1", {"X": "2", "Y": "3"}, "2 6 1"),
        ("n=$(nvidia-smi -L | wc -l); run $((64 / n))", "<n>", {"n": "8"}, "8"),
        ("n=$(($(ds_ssh x) - 2)); run $n", "<n>", {"n": "8"}, "8"),
        ("run $(nproc)", "<nproc@1>", {"nproc@1": "4"}, "4"),
        ("G=8; N=$((G * 2)); run $N", "16", {"G": "16"}, "32"),
        ("G=1; G=$((G * 2)); run $G", "2", {"G": "4"}, "8"),
        ('L=${12}; run $L "$@"', "<12>", {"1": "a"}, "<12> a"),
        ("shift 2; run $1", "<3>", {"3": "c"}, "c"),
        ('main() { run $1; }; main "$@"', "<1>", {"1": "a"}, "a"),
        ("run ${X:-4} ${X:+--x}; A=$1", "4", {"X": "2"}, "2 --x"),
        ('A=$1; if [ -z "$A" ]; then A=7; fi; run $A', "7", {"1": "3"}, "3"),
        ('if [ "x$A" = x ]; then A=7; fi; run $A', "7", {"A": "3"}, "3"),
        ('if [ -z "$A" ]; then echo usage; exit 1; fi; run $A', "<A>", {"A": "3"}, "3"),
        ('[ -n "$A" ] || { echo usage; exit; }; run $A', "<A>", {"A": "3"}, "3"),
        ('if [ -n "$A" ]; then B=1; else exit 1; fi; run $B', "1", {"A": "3"}, "1"),
        ("u() { exit 1; }; [[ $# -ne 1 ]] && u; run $1", "<1>", {"1": "3"}, "3"),
        (
            'A=""; while [ $# -gt 0 ]; do A=$1; shift; done; [ -z "$A" ] && exit 1; run $A',
            "<A>",
            {"A": "3"},
            "3",
        ),
        ("if [ $S = a ]; then H=1 K=5; else H=2 K=5; fi; run $H $K", "<S> 5", {"S": "b"}, "2 5"),
        ("case $1 in a) H=1 ;; *) exit 1 ;; esac; run $H", "1", {"1": "a"}, "1"),
        ('O="--a 1"; [ $P = y ] && O="$O --b 2"; run $O --c', "--a 1 --b? 2? --c", {"P": "n"}, "--a 1 --c"),
        ('O="--a 1"; [ $P = y ] && O="--b $O"; eval "run $O"', "--b? --a 1", {"P": "y"}, "--b --a 1"),
        (
            'if [ $P ] || [ $Q = 1 ]; then O="--a 1 --b 2"; else O="--a 1 --b 3"; fi; run $O',
            "--a 1 --b? 2? --b? 3?",
            {"Q": "0"},
            "--a 1 --b 3",
        ),
        ('O=(--a 1); [ $P = y ] && O+=(--b); run "${O[@]}"', "--a 1 --b?", {"P": "y"}, "--a 1 --b"),
        ('O="$O --a"; run $O', "--a", {"O": "--b"}, "--b --a"),
        ("O=; [ -d /ckpt ] && O=--load; run $O", "--load?", {"test@1": "false"}, ""),
        ("H=1; [ -d /ckpt ] && H=2; run $H", "<H>", {"H": "2"}, "2"),
        ("s=0; for i in $(seq $N); do s=$((s + 1)); done; run $s", "<N>", {"N": "3"}, "3"),
        ("s=0; while ((s < N)); do ((s++)); done; run $s", "<N>", {"N": "3"}, "3"),
        ("s=0; for i in 1 2; do [ $i = $N ] && break; s=$i; done; run $s", "<N>", {"N": "2"}, "1"),
        ("f() { [ $A = 1 ] && return; H=2; }; H=1; f; run $H", "<A>", {"A": "1"}, "1"),
        ("h=($(hosts)); run ${#h[@]}", "<h>", {"h": "a b"}, "2"),
        ("for lr in 1 2; do run $lr; done", "1", {"lr": "2"}, "2"),
        ("D=<Specify path>_text\nE=<path> (e.g. /a)\nB=4\nrun $D $B", "<D> 4", {"D": "d"}, "d 4"),
        ("#SBATCH -N 4\nrun $SLURM_NNODES", "4", {"SLURM_NNODES": "2"}, "2"),
        ("set -e\n#SBATCH -N 4\nrun $SLURM_NNODES", "<SLURM_NNODES>", {"SLURM_NNODES": "2"}, "2"),
    ],
)
def test_each_unknown_names_what_settles_it(script, expected, given, settled):
    assert spelt(arguments(read(script))) == expected
    run = read(script, given)
    assert spelt(arguments(run)) == settled
    assert run.used == set(given)


def test_a_given_name_that_nothing_consults_is_not_used():
    assert read("run $A", {"A": "1", "B": "2"}).used == {"A"}


def test_a_word_knows_the_line_that_wrote_it():
    script = """LR=3
A="--a 1 \\
   --lr $LR
   --save=$X/ckpt"
source env.sh
export CMD="run $A $B"
srun bash -c 'eval $CMD --z'
"""
    words = arguments(read(script, others={"repo/env.sh": "\nB=--b"}))
    assert [(word.shown, word.position.line) for word in words] == [
        *[("--a", 2), ("1", 2), ("--lr", 3), ("3", 1), ("--save=${X}/ckpt", 4), ("--b", 2), ("--z", 7)]
    ]
    assert words[5].position.path == "repo/env.sh"
    assert words[4].after(len("--save=")).shown == "${X}/ckpt"


def test_conditions_and_environment():
    first, second = read("export A=1; B=2; cd sub; [ $X = 1 ] && C=3 run; mkdir x && run").commands[::2]
    assert first.condition.inputs == ("X",)
    assert second.condition is None
    assert {name: word.value for name, word in first.environment.items()} == {"A": "1", "C": "3"}
    assert first.folder == "sub"


def test_a_file_with_unknown_parts_in_name_and_content():
    run = read('F=ds.$JOB.json; B=$((N * 2))\ncat <<EOF > $F\n{\n "b": $B\n}\nEOF\nrun ./$F')
    written = find_written(run.commands[0].written, arguments(run)[0])
    assert written.source.text == '\n\n{\n "b": ${B}\n}\n'
    assert written.holes["B"].inputs == ("N",)


def test_a_template_is_found_in_an_ancestor_and_keeps_its_lines():
    run = read(
        'sed "s/BS/$1/" cfg/t.json | sed s/LOG/5/ > o.json; run o.json',
        others={"repo/cfg/t.json": "LOG\nBS\n"},
    )
    written = find_written(run.commands[0].written, arguments(run)[0])
    assert written.text == "5\n${1}\n"
    assert written.lines == (Position("repo/cfg/t.json", 1), Position("repo/cfg/t.json", 2))


def test_each_command_sees_the_files_of_its_own_time():
    run = read("for b in 1 2; do echo $b > c.json; run; done")
    assert [command.written["c.json"].text for command in run.commands] == ["1\n", "2\n"]


def test_a_line_that_sed_edits_keeps_the_line_of_its_template():
    run = read("sed s/A/$X/ t.json | sed s/B/2/ > o.json", others={"repo/t.json": "A B\nA C\n"})
    assert run.written["o.json"].text == "${X} 2\n${X} C\n"
    assert [position.line for position in run.written["o.json"].lines] == [1, 2]


def test_envsubst():
    run = read("export A=1; envsubst < t.json > o.json", others={"repo/t.json": "$A ${B}"})
    assert run.written["o.json"].text == "1 ${B}"


@pytest.mark.parametrize(
    ("command", "printed"),  # As GNU bc 1.07 and Python 3.11 print them.
    [
        ('echo "7 / 2" | bc', "3"),
        ('echo "scale=3; 1 / 3 * 2" | bc', ".666"),
        ('bc <<< "1000 * 0.01"', "10.00"),
        ('echo "2^10 - 1.5" | bc -l', "1022.5"),
        ('python3 -c "print(int(300e9 / 2048))"', "146484375"),
    ],
)
def test_calculators(command, printed):
    assert spelt(arguments(read(f"run $({command})"))) == printed


def test_a_restart_loop_is_read_once():
    assert len(read("while true; do run; sleep 5; done").commands) == 2


@pytest.mark.parametrize(
    ("script", "code"),
    [
        ("$ run --a 'b c' \\\n> --d\nTraceback (most recent call last):\n", None),
        ("(env) me@gpu-1:~/x$ run --a 'b c' --d", None),
        ("[me@gpu1 x]# run --a 'b c' --d", None),
        ("```bash\nrun --a 'b c' --d\n```", None),
        ("\ufeff# 中文“注释”\r\nrun\t--a 'b c' \\\r\n --d\r\n", None),
        ("run\u00a0--a 'b c' --d", "pasted-text"),
        ("run --a \u201cb c\u201d --d", "pasted-text"),
        ("run \u2013a 'b c' \u2014d", "pasted-text"),
        ("run --a 'b c' \\ \n  --d", "pasted-text"),
        ("source site.sh; run --a 'b c' --d", "source-missing"),
        ("run --a 'b c' --d\n  --e", "flags-cut-off"),
        ("x=$((1.5 * 2)); run --a 'b c' --d", "shell-arithmetic"),
        ("run --a 'b c' --d; python a.py\nfi", "shell-syntax"),
    ],
)
def test_untidy_text(script, code):
    run = read(script)
    assert [word.value for word in arguments(run)] == ["--a", "b c", "--d"]
    assert [finding.code for finding in run.findings] == [code] * bool(code)


@pytest.mark.parametrize("text", ["--a 1\n# no\n--b\n", "  --a 1 \\\n  --b \\", "N=1\n--a $N --b"])
def test_bare_flags(text):
    files = Files({"flags": text}, disk=False)
    assert spelt(bare_words(files.read("flags"), files, {})) == "--a 1 --b"


@pytest.mark.parametrize(
    ("script", "line"),
    [
        ('a\nb "c\nd', 2),
        ("a\nif b; then\nc", 2),
        ("a\n\ndone", 3),
        ("a ${b", 1),
        ("a\nb $(c", 2),
        ("if a; b; fi", 1),
        ("a\nb (c)", 2),
        ("a &&", 1),
        ("a\neval 'b \"'", 2),
    ],
)
def test_syntax_errors(script, line):
    with pytest.raises(CfgxError) as caught:
        read(script)
    assert (caught.value.finding.code, caught.value.finding.position.line) == ("shell-syntax", line)


TOO_MUCH = {
    "loop": "while :; do :; done",
    "nested loops": "for a in {1..999}; do for b in {1..999}; do :; done; done",
    "recursion": "f() { f; }; f",
    "recursion in branches": "f() { if [ $X = 1 ]; then for a in 1; do x=$(a && f | b); done; fi; }; f",
    "eval": "x='eval $x'; eval $x",
    "nested shell": "export x='bash -c \"$x\"'; eval $x",
    "source": "source job.sh",
    "doubling": "a=x; while :; do a=$a$a; done",
    "appending": "a=x; while :; do a+=$a; done",
    "array": 'a=(x); while :; do a+=("${a[@]}"); done',
    "file": "echo x > f; while :; do cat f f > g; cat g > f; done",
    "replacing": "a=xx; while :; do a=${a//x/$a}; done",
    "braces": "run " + "{a,b}" * 40,
    "range": "run {1..999999999}",
    "self-reference": "a=a+1; run $((a))",
    "parentheses": "run $((" + "(" * 900 + "1" + ")" * 900 + "))",
    "long sum": "run $((" + "1+" * 9000 + "1))",
    "substitutions": "$(" * 5000,
    "defaults": "${a:-" * 5000,
    "groups": "{ " * 5000,
    "negations": "[ " + "! " * 5000 + "a ]",
    "commands": "a\n" * 400_000,
    "pattern": "a=" + "x" * 200_000 + "; run ${a//*y/}",
}


@pytest.mark.parametrize("name", TOO_MUCH)
def test_limits(name):
    with pytest.raises(CfgxError) as caught:
        read(TOO_MUCH[name])
    assert caught.value.finding.code == "shell-limit"


def test_a_regular_expression_that_could_backtrack_is_unknown():
    assert read(f"[[ {'a' * 60}b =~ ^(a+)+$ ]] && run").commands[0].condition is not None
