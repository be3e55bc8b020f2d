import pytest
import torch

from gbd_bench.core.errors import GbdError
from gbd_bench.core.task import Hierarchy
from gbd_bench.methods.base import Problem
from gbd_bench.methods.seal import SEAL, Neck
from tests.methods.golden import assert_close, assert_gradients, build_method, load_golden, make_batch


@pytest.mark.parametrize("case", ["three", "three_b", "two"])
def test_transitions_and_loss_match_the_authors(case):
    golden = load_golden("seal", case)
    levels = range(1, len(golden["eps"]) + 1)
    nodes = [(golden[f"parent{levels[-1]}"] >= 0).nonzero()[:, 0]]
    for v in reversed(levels[1:]):
        nodes.insert(0, golden[f"parent{v}"][nodes[0]])
    sizes = [golden[f"logits{v}"].shape[1] for v in levels]
    hierarchy = Hierarchy(tuple(tuple(level.tolist()) for level in nodes[:-1]), tuple(sizes[:-1]))
    method = build_method(
        SEAL,
        Problem(12, len(nodes[-1]), sizes[-1], hierarchy=hierarchy),
        smoothing=golden["alpha"].item(),
        level_weights=golden["sim_weight"].tolist(),
        kl_temperature=golden["kl_temp"].item(),
        entropy_weight=golden["eps"][-1].item(),
        coarse_entropy_weight=golden["eps"][:-1].tolist(),
        transition_momentum=0.0 if case == "two" else 0.9,  # With two levels the authors' code overwrites it.
    ).double()

    for stage, epoch in [("init", None), ("early", 5), ("late", 40)]:
        if epoch:
            method.update_transitions([golden[f"pool_logits{v}_{stage}"] for v in levels], epoch)
        assert_close([t.matrix for t in method.transitions], [golden[f"M{v}_{stage}"] for v in levels[1:]])

    z = {f"z{v}": golden[f"z{v}"].requires_grad_() for v in levels}
    logits = {f"logits{v}": golden[f"logits{v}"].requires_grad_() for v in levels}
    batch = make_batch(golden[f"y{levels[-1]}"], golden["epoch"])
    terms = method.compute_terms(list(z.values()), list(logits.values()), batch)
    for term, golden_key in {"ce": "ce", "nce": "soft_nce", "supcon": "supcon", "kl": "kl"}.items():
        assert_close(terms[term], sum(golden.get(f"{golden_key}{v}", 0) for v in levels))
    assert_close(terms["total"], golden["total"])
    assert_gradients(terms["total"], golden, **z, **logits)


def test_neck_matches_the_authors():
    golden = load_golden("seal", "neck")
    neck = Neck(12, 3).double()
    for name, layer in zip(["bn1", "linear", "bn2"], neck.layers, strict=False):
        layer.weight.data, layer.bias.data = golden[f"{name}.weight"], golden[f"{name}.bias"]
    inputs = neck(golden["h"].requires_grad_())
    assert_close(inputs, [golden[f"input{v}"] for v in (1, 2, 3)])
    total = sum((part * golden[f"cotangent{v}"]).sum() for v, part in enumerate(inputs, 1))
    assert_gradients(total, golden, h=golden["h"])


def test_deep_taxonomy_drops_levels_of_one_node():
    ancestors = ((0, 0, 0), (0, 0, 0), (0, 0, 1), (0, 1, 2), (0, 1, 2))
    method = build_method(SEAL, Problem(17, 3, 6, hierarchy=Hierarchy(ancestors, (1, 2, 3, 4, 5))))
    assert [tuple(head.prototypes.shape) for head in method.heads] == [(2, 17), (3, 14), (4, 11), (5, 8), (6, 5)]
    assert method.transitions[0].matrix.tolist() == [[1, 0], [1, 0], [0.5, 0.5]]
    assert method.loss(make_batch(torch.tensor([2, -1, 0]), features=torch.randn(6, 17)))["total"].isfinite()


def test_weights_for_another_number_of_levels_are_rejected():
    with pytest.raises(GbdError, match="a list of 2"):
        build_method(SEAL, Problem(8, 2, 4, hierarchy=Hierarchy(((0, 1),), (2,))), level_weights=[1, 1, 1])


def test_missing_taxonomy_error_names_the_option():
    with pytest.raises(GbdError, match="--classes"):
        build_method(SEAL)
