from gbd_bench.methods.gcd import GCD
from gbd_bench.methods.losses import compute_cosine_similarities
from tests.methods.golden import assert_close, assert_gradients, build_method, load_golden, make_batch


def test_loss_matches_the_authors():
    golden = load_golden("gcd_loss")
    z = golden["z"].requires_grad_()
    terms = build_method(GCD).compute_terms(compute_cosine_similarities(z), make_batch(golden["y"]))
    assert_close(terms, {name: golden[name] for name in ("nce", "supcon", "total")})
    assert_gradients(terms["total"], golden, z=z)
