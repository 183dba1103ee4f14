"""The short version of `python -m tests.fuzz`."""

from collections import Counter

from tests import fuzz


def test_the_onnx_originals_run():
    assert {fuzz.attempt(data) for data in fuzz.originals()[0]} == {"result"}


def test_mutated_models_give_a_result_or_a_refusal():
    outcomes = dict(fuzz.outcomes(0, 400))
    assert {seed: outcome for seed, outcome in outcomes.items() if outcome not in fuzz.SOUND} == {}
    assert min(Counter(outcomes.values())[outcome] for outcome in fuzz.SOUND) > 40
