"""scikit-learn and SciPy, which compute with tensors through the array API standard.

Both read `SCIPY_ARRAY_API` as they are imported, so each runs in a process of its own.
"""

from importlib.util import find_spec

import pytest

from support.processes import run


def use_scikit_learn():
    import numpy as np
    import sklearn
    from sklearn.decomposition import PCA
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
    from sklearn.linear_model import Ridge
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import MinMaxScaler, StandardScaler

    import stridewise as sw

    rng = np.random.default_rng(0)
    labels = np.arange(60) % 3
    data = rng.normal(size=(60, 5)) * [1, 2, 3, 4, 5] + labels[:, None] * rng.normal(size=5)
    target = data @ rng.normal(size=5) + rng.normal(size=60)
    uses = [
        (StandardScaler(), None, ["transform", "mean_", "scale_"]),
        (MinMaxScaler(), None, ["transform", "data_min_"]),
        (PCA(3, svd_solver="full"), None, ["transform", "components_", "explained_variance_"]),
        (PCA(3, svd_solver="covariance_eigh"), None, ["transform", "components_"]),
        (LinearDiscriminantAnalysis(), labels, ["predict", "predict_proba", "coef_"]),
        (Ridge(solver="svd"), target, ["predict", "coef_"]),
        (
            make_pipeline(StandardScaler(), PCA(4, svd_solver="full"), Ridge(solver="svd")),
            target,
            ["predict"],
        ),
    ]
    for model, y, names in uses:
        plain = sklearn.clone(model).fit(data, y)
        expected = [getattr(plain, name) for name in names]
        expected = [item(data) if callable(item) else item for item in expected]
        with sklearn.config_context(array_api_dispatch=True):
            model.fit(x := sw.asarray(data), None if y is None else sw.asarray(y))
            for name, theirs in zip(names, expected, strict=True):
                ours = getattr(model, name)
                ours = ours(x) if callable(ours) else ours
                assert type(ours) is sw.Tensor, (model, name)
                np.testing.assert_allclose(ours.numpy(), theirs, 1e-9, 1e-11, err_msg=name, strict=True)

    # Without the setting it converts tensors, as it does any other array.
    scaled = StandardScaler().fit_transform(sw.asarray(data))
    assert type(scaled) is np.ndarray and np.array_equal(scaled, StandardScaler().fit_transform(data))


def use_scipy(is_dispatching):
    import numpy as np
    from scipy import cluster, fft, integrate, ndimage, signal, special, stats

    import stridewise as sw

    data = np.random.default_rng(0).normal(size=(6, 8))
    uses = [
        fft.rfft,
        fft.dct,
        special.erf,
        cluster.vq.whiten,
        integrate.trapezoid,
        stats.skew,
        stats.zscore,
        lambda x: special.logsumexp(x, axis=1),
        lambda x: special.softmax(x, axis=0),
        lambda x: stats.ttest_ind(x[:3], x[3:]).pvalue,
        lambda x: signal.fftconvolve(x, x[:2, :2]),
        lambda x: ndimage.gaussian_filter(x, 1.0),
    ]
    for i, use in enumerate(uses):
        ours = use(sw.asarray(data))
        # Otherwise SciPy converts tensors, but for its ufuncs, which go through `__array_ufunc__`.
        assert type(ours) is (sw.Tensor if is_dispatching or use is special.erf else np.ndarray), i
        np.testing.assert_allclose(np.asarray(ours), use(data), 1e-11, 1e-13, err_msg=str(i), strict=True)


@pytest.mark.skipif(not find_spec("sklearn"), reason="needs scikit-learn")
def test_scikit_learn_fits_and_predicts_in_tensors():
    run(use_scikit_learn, SCIPY_ARRAY_API=1)


@pytest.mark.parametrize("setting", [1, None])
def test_scipy_gives_the_same_values_and_tensors_when_asked(setting):
    run(use_scipy, bool(setting), SCIPY_ARRAY_API=setting)
