from cfgx.frameworks import megatron, megatron_refusals
from cfgx.frameworks.behaviour import Behaviour
from cfgx.frameworks.megatron import ForkBehaviour, releases_with


def test_the_fork_behaves_as_the_release_that_it_left_from():
    assert megatron.RAMPUP_GROWS_BATCH.holds_in("mds")
    assert not megatron.HAS_CORE_MODELS.holds_in("mds")


def test_a_fork_behaviour_adds_the_fork_and_no_other_release():
    assert releases_with(ForkBehaviour()) == {"mds"}
    assert releases_with(ForkBehaviour(Behaviour("megatron", until="1.1"))) == {"1.0", "1.1", "mds"}


def test_each_behaviour_is_a_difference_between_sampled_releases():
    every = releases_with(megatron.ALWAYS)
    for name, value in (vars(megatron) | vars(megatron_refusals)).items():
        if isinstance(value, Behaviour | ForkBehaviour) and name != "ALWAYS":
            assert frozenset() < releases_with(value) < every, name
