"""The reference as files: Markdown, and one picture."""

from __future__ import annotations

from cfgx.reference import places
from cfgx.reference.dialects import reference_of
from cfgx.reference.markdown import Page
from cfgx.reference.pages import codemods, concepts, editors, front_ends, keys, rules, schedulers
from cfgx.schemas.keys import schema
from cfgx.translator.dialects import DIALECTS


def reference_files() -> dict[str, str]:
    """Each file's text, by its path in the reference."""
    single = {table: build() for table in places.TABLES if (build := reference_of(table).single_page)}
    pages = [_index(), concepts.page(), *single.values(), keys.plan_page(), editors.page()]
    pages += [page for table in places.TABLES if table not in single for page in keys.table_pages(table)]
    pages += [front_ends.page(), *rules.pages(), *codemods.pages()]
    return {page.path: page.text for page in pages} | {schedulers.PICTURE: schedulers.picture()}


def _index() -> Page:
    page = Page("index.md", "Reference")
    page.add(
        "These pages are generated from the key tables, the rules and the translator that cfgx runs on. "
        "The descriptions are model-written, from the frameworks' source."
    )
    page.table(
        ["Keys of", "Dialect", "Keys"],
        (
            [
                page.link(places.title(table), places.table_page(table)),
                f"`{table}`" if table in DIALECTS else "",
                f"{len(schema(table)):,}",
            ]
            for table in places.TABLES
        ),
    )
    others = (
        (
            "Across frameworks",
            concepts.PATH,
            "each concept in every dialect, batch formulas, defaults, schedulers",
        ),
        ("Front ends", places.FRONT_ENDS_PAGE, "where LLaMA-Factory, ms-swift, axolotl and TRL differ"),
        ("The Plan", places.PLAN_PAGE, "the keys that `show` prints and `--set` takes"),
        ("Rules", places.RULES_PAGE, "every code that `check` reports"),
        ("Codemods", codemods.INDEX, "each migration, before and after"),
        ("JSON Schemas", editors.PATH, "completion and hover in an editor"),
    )
    page.add("\n".join(f"- {page.link(label, path)}: {text}." for label, path, text in others))
    page.add(
        "## In the terminal",
        "```sh\ncfgx explain --clip-grad\ncfgx explain NUM_MICRO_BATCHES\n"
        "cfgx explain gradient_clipping --from deepspeed@0.14.4\ncfgx explain batch-not-divisible\n```",
        "`explain` takes a key in any spelling, the last part of a path, a Plan key, a rule's or a notice's "
        "code, or a codemod's direction. For a misspelt name, it prints suggestions and exits with status "
        "2. For a flag that is also an option of cfgx, write `cfgx explain -- --debug`. In Python it is "
        "`cfgx.explain(name, dialect=None)`.",
        "`cfgx docs -o DIR` writes these pages from an installed copy.",
        "## Reading an entry",
    )
    page.table(
        ["Line", "Meaning"],
        [
            ["Value", "The type, unit, default and choices, in the newest release that has the key."],
            [
                "Releases, Changed",
                "cfgx knows a sample of the releases, so a change may have happened between two of them.",
            ],
            [
                "Affects",
                "Whether a different value changes the training, and the Plan key that it is read into.",
            ],
            [
                "Needs or excludes",
                "The rules that relate the key to other keys. Each rule's page gives the combinations.",
            ],
            [
                "Counterparts",
                "The settings that set the same Plan key in other frameworks. cfgx finds them by reading "
                "and converting small test jobs. Their values may use different units, which `convert` "
                "converts. If a key does not have this line, no test job carried it over. The ledger of "
                "`convert` shows what happens to it in your job.",
            ],
            ["Related", "The same, for a key that affects a Plan key but does not give its value."],
        ],
    )
    return page
