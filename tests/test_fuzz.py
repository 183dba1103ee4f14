"""The short version of `python -m tests.fuzz`."""

from collections import Counter

import onnx

from tests import fuzz


def test_the_onnx_originals_run():
    assert {fuzz.attempt(data) for data in fuzz.originals()[0]} == {"result"}


def test_a_subgraph_on_an_op_that_takes_none_is_refused():
    for op in ("Neg", "Mystery"):
        model = onnx.ModelProto.FromString(fuzz.originals()[0][4])
        model.graph.node[0].op_type = op
        assert fuzz.attempt(model.SerializeToString()) == "refused"


def test_mutated_models_give_a_result_or_a_refusal():
    outcomes = dict(fuzz.outcomes(0, 400))
    assert {seed: outcome for seed, outcome in outcomes.items() if outcome not in fuzz.SOUND} == {}
    assert min(Counter(outcomes.values())[outcome] for outcome in fuzz.SOUND) > 40
