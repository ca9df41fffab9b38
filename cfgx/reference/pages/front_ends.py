"""The page of the front ends' other names, defaults and presets."""

from cfgx.job.launch.front_ends import FRONT_ENDS
from cfgx.reference import places
from cfgx.reference.front_ends import class_of, front_end_keys
from cfgx.reference.history import shown
from cfgx.reference.markdown import Page
from cfgx.schemas.front_ends import front_end_table


def page() -> Page:
    page = Page(places.FRONT_ENDS_PAGE, "Front ends")
    page.add(
        "These tables show where a front end has a different name, default or preset for an argument of the "
        "Trainer or of Megatron. `cfgx explain` also knows the arguments that only the front end has. A "
        "default that depends on other arguments is not listed. `cfgx show` gives it for your job."
    )
    keys = list(front_end_keys())
    for signs in FRONT_ENDS:
        release = front_end_table(signs.name).release
        page.add(f"## {class_of(signs).title} {release}: `{signs.programs[0]}`")
        rows = (
            [
                f"`{key.name}`",
                page.link(f"`{key.under.name}`", places.key_place(key.under)),
                key.shown_defaults,
                ", ".join(map(shown, key.presets)),
            ]
            for key in keys
            if key.signs is signs and key.under is not None
        )
        page.table(["Argument", "Stands for", "Other default", "Presets"], rows)
    return page
