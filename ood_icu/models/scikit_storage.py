"""Storing a fitted scikit-learn estimator with skops, and checking one from elsewhere."""

import re
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from pydoc import locate
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import BSpline
from sklearn.compose import ColumnTransformer
from sklearn.ensemble._gb import BaseGradientBoosting
from sklearn.ensemble._hist_gradient_boosting.gradient_boosting import BaseHistGradientBoosting
from sklearn.ensemble._hist_gradient_boosting.predictor import TreePredictor
from sklearn.neighbors import BallTree, KDTree
from sklearn.pipeline import Pipeline
from sklearn.tree import BaseDecisionTree
from sklearn.tree._tree import Tree

from ood_icu.models.scikit_frame import FormerLayout, Layout, parts

#: Classes that a model from elsewhere may hold, beyond scikit-learn's and those that skops trusts.
TRUSTED = re.compile(
    r"numpy\.(dtype|number|integer|floating|mean)|builtins\.object"
    r"|collections\.OrderedDict|functools\.partial"
    r"|scipy\.(interpolate\._bsplines\._?BSpline|_\w+\.array_api_compat\.numpy\._aliases\.asarray)"
    r"|scipy\.stats\._\w+\.(\w+_gen|rv_\w+_frozen)|ood_icu\.models\.scikit\.ByPatient"
    r"|xgboost\.(core\.Booster|sklearn\.XGB\w+)|lightgbm\.(basic\.Booster|sklearn\.LGBM\w+)"
)
#: The functions of scikit-learn that stock estimators hold. They only read arrays.
FUNCTIONS = re.compile(
    r"sklearn\.(feature_selection\._(univariate_selection|mutual_info)"
    r"|metrics\._(classification|ranking))\.[a-z]\w*|sklearn\.utils\.validation\.check_array"
)


class Fitted(Mapping[str, NDArray]):
    """A fitted estimator as a model's weights. It is serialised only if it is to be stored."""

    def __init__(self, estimator: Any, layout: Layout) -> None:
        self.parts = estimator, layout

    @cached_property
    def _arrays(self) -> dict[str, NDArray]:
        from skops.io import dumps  # it takes a second to import

        estimator, layout = self.parts
        # Three parts, so that a release that knows no layout refuses them.
        return {"skops": np.frombuffer(dumps((estimator, None, layout._asdict())), np.uint8)}

    def __getitem__(self, name: str) -> NDArray:
        return self._arrays[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return 1


def load(weights: Mapping[str, NDArray]) -> tuple[Any, Layout | FormerLayout]:
    """A stored estimator and its layout. Check weights from elsewhere with `untrusted_types` first.

    This function trusts every type that the weights name.
    """
    from skops.io import get_untrusted_types, loads

    content = weights["skops"].tobytes()
    estimator, means, *layout = loads(content, trusted=get_untrusted_types(data=content))
    if not all(map(_is_within_bounds, parts(estimator))):
        raise ValueError("a tree or spline in it points outside its own arrays")
    if layout:
        return estimator, Layout(**layout[0])
    by_column = isinstance(estimator, Pipeline) and isinstance(estimator[0], ColumnTransformer)
    return estimator, FormerLayout(one_hot=not by_column, means=means)


def untrusted_types(weights: Mapping[str, NDArray], modules: Collection[str]) -> list[str]:
    """What a stored estimator holds that is neither known to be safe nor from one of `modules`."""
    from skops.io import get_untrusted_types

    prefixes = tuple(f"{module}." for module in modules)
    names = get_untrusted_types(data=weights["skops"].tobytes())
    return [name for name in names if not (name.startswith(prefixes) or _is_safe(name))]


def _is_safe(name: str) -> bool:
    """Whether a stored model may name this class or function.

    Few functions are safe, since a pipeline would call one. Nor is what scikit-learn only imports.
    """
    if not re.match(r"sklearn\.(?!datasets|.*test)", name):
        return bool(TRUSTED.fullmatch(name))
    target = locate(name)
    is_defined_there = getattr(target, "__module__", None) == name.rpartition(".")[0]
    return is_defined_there and (isinstance(target, type) or bool(FUNCTIONS.fullmatch(name)))


def _is_within_bounds(part: Any) -> bool:
    """Whether the part's indices are valid. Neither skops nor the compiled code checks them."""
    if isinstance(part, Tree):
        return _is_sound_tree(part, part.n_features)
    if isinstance(part, BaseDecisionTree) and hasattr(part, "tree_"):
        return _is_sound_tree(part.tree_, part.n_features_in_)
    if isinstance(part, BaseGradientBoosting) and hasattr(part, "estimators_"):
        return all(tree.n_features_in_ == part.n_features_in_ for tree in part.estimators_.flat)
    if isinstance(part, BaseHistGradientBoosting) and hasattr(part, "_predictors"):
        return all(_is_sound_predictor(tree, part) for tree in parts(part, TreePredictor))
    if isinstance(part, KDTree | BallTree):
        data, order, nodes, _ = part.get_arrays()
        ends = np.append(nodes["idx_start"], nodes["idx_end"])
        inner = np.flatnonzero(nodes["is_leaf"] == 0)
        are_rows = _are_below(order, len(data)) and _are_below(ends, len(order) + 1)
        return are_rows and _are_below(2 * inner + 2, len(nodes))
    if type(part).__name__ in ("BSpline", "_BSpline"):  # from SciPy 1.18, one holds the other
        BSpline(part.t, part.c, part.k)  # it raises if they do not fit each other
    return True


def _is_sound_tree(tree: Tree, features: int) -> bool:
    if not 0 < tree.node_count <= tree.capacity:
        return False
    left, right = tree.children_left, tree.children_right
    return _are_sound_splits(left != -1, left, right, tree.feature, features)


def _is_sound_predictor(tree: TreePredictor, owner: Any) -> bool:
    nodes = tree.nodes
    splits = nodes["is_leaf"] == 0
    by_level = nodes[splits & (nodes["is_categorical"] != 0)]
    links = nodes["left"], nodes["right"], nodes["feature_idx"]
    return (
        _are_sound_splits(splits, *links, features=owner.n_features_in_)
        and _are_below(by_level["bitset_idx"], len(tree.raw_left_cat_bitsets))
        and bool(np.all(owner._bin_mapper.is_categorical_[by_level["feature_idx"]]))
    )


def _are_sound_splits(
    splits: NDArray, left: NDArray, right: NDArray, feature: NDArray, features: int
) -> bool:
    """Whether all indices are in range, and children follow their parent so that walks end."""
    children = np.stack([left, right])[:, splits]
    return (
        len(splits) > 0
        and bool((children > np.flatnonzero(splits)).all())
        and _are_below(children, len(splits))
        and _are_below(feature[splits], features)
    )


def _are_below(indices: NDArray, size: int) -> bool:
    return bool(((indices >= 0) & (indices < size)).all())
