import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

from tenon.distributions.basic import Categorical, Gaussian, Product, Squashed
from tenon.distributions.beta import Beta


def column(*values):
    return jnp.array(values, jnp.float32)[:, None]


def gaussian(mean, std):
    return Gaussian(column(mean), jnp.log(column(std)))


def draws(distribution, count=40_000):
    noise = np.random.default_rng(0).random((count, 1, distribution.noise_size), np.float32)
    return np.asarray(jax.jit(jax.vmap(distribution.sample))(noise))[:, 0]


def beta_kl(a, b, c, d):
    return (
        special.betaln(c, d)
        - special.betaln(a, b)
        + (a - c) * special.digamma(a)
        + (b - d) * special.digamma(b)
        + (c - a + d - b) * special.digamma(a + b)
    )


def test_categorical_matches_scipy():
    logits, others = np.array([0.5, -1, 2, 0]), np.array([1.0, 0, 0, -2])
    p, q = (Categorical.from_logits(jnp.array(x)[None, None]) for x in (logits, others))
    probabilities = special.softmax(logits)
    assert_allclose(p.log_prob(column(2)), np.log(probabilities[2]), rtol=1e-5)
    assert_allclose(p.entropy(), stats.entropy(probabilities), rtol=1e-5)
    assert_allclose(p.kl(q), stats.entropy(probabilities, special.softmax(others)), rtol=1e-5)
    assert p.mode().item() == 2
    counts = np.bincount(draws(p)[:, 0].astype(int))
    assert stats.chisquare(counts, probabilities * counts.sum()).pvalue > 1e-3


def test_bernoulli_matches_scipy():
    logits = np.array([-1.5, 0.3])
    p, reference = (
        Categorical.bernoulli(jnp.array(logits)[None]),
        stats.bernoulli(special.expit(logits)),
    )
    assert_allclose(p.log_prob(jnp.array([[1.0, 0]])), reference.logpmf([1, 0]).sum(), rtol=1e-5)
    assert_allclose(p.entropy(), reference.entropy().sum(), rtol=1e-5)
    assert_allclose(draws(p).mean(0), reference.mean(), atol=0.01)
    assert p.mode().tolist() == [[0, 1]]


def test_an_action_on_a_bound_has_the_probability_of_the_tail_beyond_it():
    normal, actions = stats.norm(0.7, 0.4), column(-1, 0.2, 1)
    base = Gaussian(column(0.7, 0.7, 0.7), jnp.log(column(0.4, 0.4, 0.4)), limit=1.0)
    expected = [normal.logcdf(-1), normal.logpdf(0.2), normal.logsf(1)]
    assert_allclose(base.log_likelihood(actions), expected, rtol=1e-4)
    edge, inside = np.arctanh(0.99), normal.logpdf(np.arctanh(0.2)) - np.log(1 - 0.2**2)
    expected = [normal.logcdf(-edge), inside, normal.logsf(edge)]
    assert_allclose(Squashed(base).log_likelihood(actions), expected, rtol=1e-4)
    beta = Beta(column(2, 2, 2), column(3, 3, 3)).log_likelihood(actions)
    assert_allclose(beta, stats.beta(2, 3, -1, 2).logpdf([-0.99, 0.2, 0.99]), rtol=1e-4)


@pytest.mark.parametrize("mean", [-20.0, 0.0, 20.0])
def test_a_bounds_likelihood_has_a_finite_gradient(mean):
    def likelihood(mean):
        return Squashed(Gaussian(mean, column(-5, -5))).log_likelihood(column(-1, 1)).sum()

    assert np.isfinite(jax.tree.leaves(jax.value_and_grad(likelihood)(column(mean, mean)))[1]).all()


def test_gaussian_matches_scipy():
    p, q = gaussian(0.7, 0.4), gaussian(-0.2, 1.3)
    ours, theirs = stats.norm(0.7, 0.4), stats.norm(-0.2, 1.3)
    assert_allclose(p.log_prob(column(1.5)), ours.logpdf(1.5), rtol=1e-5)
    assert_allclose(p.entropy(), ours.entropy(), rtol=1e-5)
    assert_allclose(p.kl(q), ours.expect(lambda x: ours.logpdf(x) - theirs.logpdf(x)), rtol=1e-5)
    assert stats.kstest(draws(p)[:, 0], ours.cdf).pvalue > 1e-3


def test_squashed_density_and_kl_match_integration_over_actions():
    p, q = Squashed(gaussian(0.5, 0.6)), Squashed(gaussian(-0.1, 0.8))
    actions = np.linspace(-1, 1, 200_001)[1:-1]
    log_p, log_q = (np.asarray(d.log_prob(np.arctanh(actions)[:, None])) for d in (p, q))
    assert_allclose(np.trapezoid(np.exp(log_p), actions), 1, atol=1e-4)
    assert_allclose(p.kl(q), np.trapezoid(np.exp(log_p) * (log_p - log_q), actions), atol=1e-4)
    assert_allclose(p.entropy(), -np.trapezoid(np.exp(log_p) * log_p, actions), atol=1e-4)
    assert_allclose(p.action(p.mode()), np.tanh(0.5), rtol=1e-6)


@pytest.mark.parametrize("mean", [0, 0.8, -3, 20])
@pytest.mark.parametrize("std", [0.007, 0.5, 0.999, 1.001, 3, 7.4])
def test_squashed_entropy_matches_integration(mean, std):
    def integrand(z):
        x = abs(mean + std * z)
        return stats.norm.pdf(z) * 2 * (np.log(2) - x - np.log1p(np.exp(-2 * x)))

    correction = integrate.quad(integrand, -9, 9, points=[np.clip(-mean / std, -8, 8)])[0]
    expected = stats.norm(mean, std).entropy() + correction
    assert_allclose(Squashed(gaussian(mean, std)).entropy(), expected, atol=1e-4)


def test_squashed_log_prob_is_right_where_tanh_rounds_to_one():
    expected = stats.norm(20, 1).logpdf(20.5) - np.log(4) + 2 * 20.5
    assert_allclose(Squashed(gaussian(20, 1)).log_prob(column(20.5)), expected, rtol=1e-6)


@pytest.mark.parametrize(("a", "b"), [(1, 1), (2.5, 1.2), (4.9, 5.1), (1, 22_000), (9000, 13_000)])
def test_beta_matches_scipy(a, b):
    p, reference = Beta(column(a), column(b)), stats.beta(a, b, loc=-1, scale=2)
    draw = np.float32(np.arctanh(reference.ppf(0.3)))
    assert_allclose(p.log_prob(column(draw)), reference.logpdf(np.tanh(float(draw))), atol=5e-3)
    assert_allclose(p.entropy(), reference.entropy(), atol=1e-4)
    c, d = float(np.float32(a * 1.02)), float(np.float32(b * 1.01))
    assert_allclose(p.kl(Beta(column(c), column(d))), beta_kl(a, b, c, d), atol=1e-3)
    assert stats.kstest(np.tanh(draws(p)[:, 0].astype(float)), reference.cdf).pvalue > 1e-3
    mode = 2 * (a - 1) / (a + b - 2) - 1 if a + b > 2 else 0
    assert_allclose(p.action(p.mode()), mode, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(("a", "b"), [(1.5, 3.0), (200.0, 50.0)])
def test_beta_samples_carry_the_gradient_of_their_mean(a, b):
    noise = np.random.default_rng(0).random((50_000, 24), np.float32)

    def mean_action(alpha):
        p = Beta(jnp.full((len(noise), 1), alpha), jnp.full((len(noise), 1), b))
        return p.action(p.sample(noise)).mean()

    assert_allclose(jax.jit(jax.grad(mean_action))(a), 2 * b / (a + b) ** 2, rtol=0.01)


def test_a_product_adds_its_factors_up():
    choice, normal = Categorical.from_logits(jnp.array([[[0.0, 1, 2]]])), gaussian(1, 2)
    p = Product((choice, Squashed(normal)))
    q = Product((Categorical.from_logits(jnp.zeros((1, 1, 3))), Squashed(gaussian(0, 1))))
    draw = jnp.array([[1, 0.5]])
    assert_allclose(p.action(draw), [[1, np.tanh(0.5)]], rtol=1e-6)
    sampled = draws(p)
    log_p, log_q = (jax.vmap(d.log_prob)(sampled[:, None]) for d in (p, q))
    assert_allclose(p.entropy(), -log_p.mean(), atol=0.03)
    assert_allclose(p.kl(q), (log_p - log_q).mean(), atol=0.05)
    assert abs(np.corrcoef(sampled.T)[0, 1]) < 0.02


def test_one_legal_choice_among_many():
    legal = jnp.arange(1500)[None, None] == 77
    logits = 1e4 * jax.random.normal(jax.random.key(0), (1, 1, 1500))
    p = Categorical.from_logits(logits, legal)
    assert jnp.exp(p.log_probs).sum() == 1
    assert set(draws(p, 200)[:, 0]) == {77}
    assert (
        p.entropy() == p.log_prob(column(77)) == p.kl(Categorical.from_logits(-logits, legal)) == 0
    )


def masked_categorical(parameters):
    legal = (jnp.arange(3) != 1)[None, None]
    return Categorical.from_logits(1e4 * parameters[:, None, :3], legal)


def wide_gaussian(parameters):
    return Gaussian(50 * parameters[:, :2], 3.5 * parameters[:, 2:] - 1.5)


EXTREMES = {
    "categorical": lambda x: Categorical.from_logits(1e4 * x.reshape(-1, 2, 2)),
    "masked": masked_categorical,
    "bernoulli": lambda x: Categorical.bernoulli(1e4 * x),
    "gaussian": wide_gaussian,
    "squashed": lambda x: Squashed(wide_gaussian(x)),
    "beta": lambda x: Beta(1 + jnp.exp(15 * x[:, :2] - 5), 1 + jnp.exp(15 * x[:, 2:] - 5)),
    "product": lambda x: Product((masked_categorical(x), Squashed(wide_gaussian(x)))),
}


@pytest.mark.parametrize("make", EXTREMES.values(), ids=EXTREMES)
def test_all_is_finite_at_extreme_parameters(make):
    rng = np.random.default_rng(0)
    # A third of the parameters, and some of the noise, lie exactly on a limit.
    ours, theirs = np.clip(rng.uniform(-1.5, 1.5, (2, 2000, 4)), -1, 1).astype(np.float32)
    size = make(jnp.array(ours)).noise_size
    noise = np.clip(rng.uniform(-0.05, 1.05, (2000, size)), 0, 1 - 2**-24).astype(np.float32)

    def measures(ours, theirs):
        p, q = make(ours), make(theirs)
        draw = p.sample(noise)
        values = p.kl(q), p.kl(p), p.entropy(), p.log_prob(draw), q.log_prob(draw), p.action(draw)
        return sum(value.sum() for value in values), (*values, p.action(p.mode()))

    gradients, values = jax.jit(jax.grad(measures, (0, 1), has_aux=True))(ours, theirs)
    assert all(np.isfinite(array).all() for array in (*gradients, *values))
    assert values[0].min() > -1e-3
    assert_allclose(values[1], 0, atol=1e-5)
