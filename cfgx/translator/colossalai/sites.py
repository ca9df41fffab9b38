"""Where a script hands its model and optimizer to ColossalAI."""

from typing import Any, NamedTuple

from cfgx.base.values import Table
from cfgx.syntax.python import PythonRun
from cfgx.syntax.python.tracing import exclude, leaves
from cfgx.syntax.python.values import MISSING, Call, Choice, Item, Symbol, same, walk
from cfgx.translator.colossalai.layout import DDP, FSDP, GEMINI, HYBRID, LOW_LEVEL, MOE

PLUGINS = (DDP, FSDP, LOW_LEVEL, GEMINI, HYBRID, MOE)
MODEL_WRAPPERS = ("zero_model_wrapper", "GeminiDDP", "ZeroDDP")
OPTIMIZER_WRAPPERS = (
    "zero_optim_wrapper", "ZeroOptimizer", "GeminiOptimizer", "GeminiAdamOptimizer", "LowLevelZeroOptimizer",
)  # fmt: skip
ELSEWHERE = Symbol("<built elsewhere>")
_ADAM_KEYWORDS = ("lr", "betas", "eps", "weight_decay", "adamw_mode", "bias_correction")


class Candidate(NamedTuple):
    """One way in which the job may be set up."""

    plugin: Any = None
    """A plugin's call; None for a Booster without one; anything else where it cannot be seen."""
    booster: Call | None = None
    model_wrapper: Call | None = None
    optimizer_wrapper: Call | None = None

    @property
    def is_wrapped(self) -> bool:
        return self.model_wrapper is not None or self.optimizer_wrapper is not None


class Site(NamedTuple):
    """What a script hands to ColossalAI, and the ways in which it may be set up."""

    call: Call | None
    """The call after which training can start."""
    candidates: list[Candidate]
    tests: list[Any]
    """What decides between the candidates."""
    model: Any = None
    optimizer: Any = ELSEWHERE
    scheduler: Any = None
    loader: Any = None
    boosts: tuple[Call, ...] = ()
    others: tuple[Call, ...] = ()
    """Further models that the script trains."""

    def is_optimizer(self, value: Any) -> bool:
        wrappers = [candidate.optimizer_wrapper for candidate in self.candidates]
        return self._is(value, 1, [*leaves(self.optimizer), *wrappers])

    def is_scheduler(self, value: Any) -> bool:
        return self._is(value, 4, leaves(self.scheduler))

    def _is(self, value: Any, index: int, originals: list[Any]) -> bool:
        wanted = [*(Item(boost, index) for boost in self.boosts), *filter(_exists, originals)]
        return any(same(leaf, one) for leaf in leaves(value) for one in wanted)


def _exists(value: Any) -> bool:
    return value is not None


def library_calls(run: PythonRun, *names: str) -> list[Call]:
    return [call for call in run.calls if call.method in names and call.name.startswith("colossalai.")]


def is_plugin(value: Any) -> bool:
    return isinstance(value, Call) and value.method in PLUGINS and value.name.startswith("colossalai.")


def find_site(run: PythonRun) -> Site | None:
    names = ("boost", "Booster", *MODEL_WRAPPERS, *OPTIMIZER_WRAPPERS)
    if not any(call.method in names for call in run.calls):
        run.reach(*names, *PLUGINS)
    boosts = [call for call in run.calls if call.method == "boost"]
    if boosts:
        return _boosted(run, boosts)
    if boosters := _rivals(library_calls(run, "Booster")):
        candidates = [candidate for booster in boosters for candidate in _candidates(booster)]
        return Site(boosters[0], candidates, _tests(boosters, [_plugin_of(call) for call in boosters]))
    if wrapped := _wrapped(run):
        return wrapped
    plugins = _rivals(library_calls(run, *PLUGINS))
    return (
        Site(plugins[0], [Candidate(plugin) for plugin in plugins], _tests(plugins, [])) if plugins else None
    )


def _rivals(calls: list[Call]) -> list[Call]:
    """The first call, and those that run in its place."""
    return [call for call in calls if call is calls[0] or exclude(calls[0], call)]


def _boosted(run: PythonRun, boosts: list[Call]) -> Site:
    training = [call for call in boosts if call.argument(1, "optimizer") is not None]
    rivals = _rivals(training or boosts)
    boosters = list({id(leaf): leaf for call in rivals for leaf in leaves(call.owner)}.values())
    candidates = [candidate for booster in boosters for candidate in _candidates(booster)]
    optimizer = _either(rivals, 1, "optimizer")
    return Site(
        rivals[0],
        candidates,
        _tests(rivals, [_plugin_of(booster) for booster in boosters]),
        rivals[0].argument(0, "model"),
        ELSEWHERE if optimizer is None else optimizer,
        _either(rivals, 4, "lr_scheduler"),
        _either(rivals, 3, "dataloader"),
        tuple(rivals),
        tuple(call for call in training if call not in rivals),
    )


def _either(calls: list[Call], index: int | None, keyword: str) -> Any:
    value = calls[-1].argument(index, keyword)
    for call in reversed(calls[:-1]):
        other = call.argument(index, keyword)
        if not same(other, value):
            value = Choice(call.guards[-1].test if call.guards else MISSING, (other, value), call.position)
    return value


def _plugin_of(booster: Any) -> Any:
    if not isinstance(booster, Call) or booster.method != "Booster":
        return booster
    return booster.argument(2, "plugin")


def _candidates(booster: Any) -> list[Candidate]:
    known = booster if isinstance(booster, Call) and booster.method == "Booster" else None
    return [Candidate(plugin, known) for plugin in leaves(_plugin_of(booster))] or [Candidate(ELSEWHERE)]


def _tests(rivals: list[Call], plugins: list[Any]) -> list[Any]:
    tests = [guard.test for call in rivals for guard in call.guards] if len(rivals) > 1 else []
    choices = [part for plugin in plugins if isinstance(plugin, Choice) for part in walk(plugin)]
    own = [leaf for plugin in plugins for leaf in leaves(plugin) if isinstance(leaf, Call)]
    inner = {id(part) for leaf in own for part in walk(leaf)}
    return tests + [part.condition for part in choices if isinstance(part, Choice) and id(part) not in inner]


def _wrapped(run: PythonRun) -> Site | None:
    models, optimizers = (
        _rivals(library_calls(run, *names)) for names in (MODEL_WRAPPERS, OPTIMIZER_WRAPPERS)
    )
    if not models and not optimizers:
        return None
    candidates = [
        Candidate(
            None, None, next((model for model in models if not exclude(model, optimizer)), None), optimizer
        )
        for optimizer in optimizers
    ] or [Candidate(None, None, model) for model in models]
    last = optimizers or models
    inner = [_inner_optimizer(call) for call in optimizers] or [ELSEWHERE]
    tests = _tests(last, [])
    if not all(same(inner[0], other) for other in inner):
        inner = [Choice(tests[0] if tests else MISSING, (inner[0], inner[1]), last[0].position)]
    model = models[0].args[0] if models and models[0].args else None
    return Site(last[0], candidates, tests, model, inner[0])


def _inner_optimizer(wrapper: Call) -> Any:
    if wrapper.method == "GeminiAdamOptimizer":
        keywords = Table(wrapper.position)
        for name in filter(wrapper.kwargs.__contains__, _ADAM_KEYWORDS):
            keywords.put(name, wrapper.kwargs[name], wrapper.kwargs.where(name))
        everything = Call(Symbol("model.parameters"), (), Table(), wrapper.position)
        adam = Call(Symbol("colossalai.nn.optimizer.HybridAdam"), (everything,), keywords, wrapper.position)
        adam.spread = wrapper.spread
        return adam
    keyword = "optim" if wrapper.method in ("ZeroOptimizer", "GeminiOptimizer") else "optimizer"
    return wrapper.argument(1 if wrapper.method == "zero_optim_wrapper" else 0, keyword, ELSEWHERE)


def arguments_of_wrapper(wrapper: Call) -> tuple[str, ...]:
    """The arguments that are no settings of the wrapper: what it wraps, and what it passes on."""
    adam = _ADAM_KEYWORDS if wrapper.method == "GeminiAdamOptimizer" else ()
    return ("model", "module", "optim", "optimizer", "gemini_config", "optim_config", "gemini_manager", *adam)
