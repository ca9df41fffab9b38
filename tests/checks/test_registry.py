import subprocess
import sys

from cfgx.checks.registry import all_rules


def test_file_rules_are_found_without_importing_the_others():
    code = (
        "import sys; from cfgx.checks import registry;"
        "folders = set(registry.homes().values());"
        "print(*(rule.code for folder in folders for rule in registry.file_rules_in(folder)));"
        "assert 'cfgx.checks.rules.common.gpu_memory' not in sys.modules"
    )
    found = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert set(found.split()) == {rule.code for rule in all_rules() if rule.syntax}
