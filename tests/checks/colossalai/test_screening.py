"""The rules skip the parts of a file that cannot matter. These are the parts that do."""

import pytest

import cfgx

PLUGIN = "from colossalai.booster.plugin import GeminiPlugin\n"
WRONG = "(search_range_mb=1)"


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("from colossalai.amp import AMP_TYPE\ndef f(): pass\n", ("missing-import", "error")),
        ("import os\ndef main():\n    from colossalai.amp import AMP_TYPE\n", ("missing-import", "error")),
        (
            "from colossalai import utils\ndef main():\n    utils.get_dataloader\n",
            ("missing-import", "error"),
        ),
        (f"{PLUGIN}def f():\n    x = 1\n    GeminiPlugin{WRONG}\n", ("unknown-argument", "warning")),
        (
            f"{PLUGIN}def f():\n    @g(GeminiPlugin{WRONG})\n    class A: pass\n",
            ("unknown-argument", "warning"),
        ),
        (f"{PLUGIN}def f(): GeminiPlugin{WRONG}\ndef g(): f()\ng()\n", ("unknown-argument", "error")),
        (f"{PLUGIN}def f(GeminiPlugin):\n    GeminiPlugin{WRONG}\n", None),
    ],
)
def test_a_use_is_found_wherever_it_stands(code, expected, tmp_path):
    (tmp_path / "requirements.txt").write_text("colossalai==0.5.0\n")
    (tmp_path / "code.py").write_text(code)
    findings = cfgx.check(tmp_path, select=["missing-import", "unknown-argument"]).findings
    assert [(each.code, each.severity) for each in findings] == ([expected] if expected else [])
