"""Plain sentences on what moved most."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

import dyood.report.shift.measures as measures
from dyood.data.graph import NodeLabels
from dyood.report.shift.measures import Contrast, Measure, over_period
from dyood.report.shift.totals import Totals

_PHRASES = {
    measures.LINKS: "links per snapshot",
    measures.DEGREE: "the mean degree",
    measures.NEW_NODES: "the share of new nodes",
    measures.REPEATS: "the share of repeated links",
}
# An effect is the log of a ratio, or Cohen's h for shares. Both call 0.2 small.
_SMALL_EFFECT = 0.2
_SMALL_CORRELATION = 0.1


def what_moved(before: Totals, after: Totals, feature_names: Sequence[str]) -> list[str]:
    """Sentences on how ``after`` differs from ``before``, each being the totals of some snapshots."""
    if not (before.nodes.any() and after.nodes.any()):
        return ["One of the two is empty, so they cannot be compared."]
    return [*_structure(before, after), *_spectrum(before, after), *_features(before, after, feature_names)]


def _structure(before: Totals, after: Totals) -> list[str]:
    changes = []
    for measure, phrase in _PHRASES.items():
        old, new = (over_period(measure, totals, before) for totals in (before, after))
        if (effect := _effect(measure, old, new)) >= _SMALL_EFFECT:
            changes.append((effect, f"{phrase}, from {measure.text(old)} to {measure.text(new)}"))
    if not changes:
        return ["Links, degrees, new nodes and repeated links change little."]
    largest, *others = (text for _, text in sorted(changes, reverse=True))
    return [f"The largest change is in {largest}." + (f" Next: {'; '.join(others)}." if others else "")]


def _effect(measure: Measure, old: float, new: float) -> float:
    if measure in (measures.NEW_NODES, measures.REPEATS):
        return 2 * abs(math.asin(math.sqrt(new)) - math.asin(math.sqrt(old)))
    return abs(math.log((new + 1e-9) / (old + 1e-9)))


def _spectrum(before: Totals, after: Totals) -> list[str]:
    distance = over_period(measures.SPECTRAL, after, before)
    if math.isnan(distance):
        return []
    steps = measures.spectral_distance(before[range(1, len(before.ends))], before[range(len(before.ends) - 1)])
    usual = (
        f", against {np.nanmedian(steps):.3f} in a typical step between snapshots" if np.isfinite(steps).any() else ""
    )
    return [f"The spectrum moves by {distance:.3f}{usual}."]


def _features(before: Totals, after: Totals, names: Sequence[str]) -> list[str]:
    before, after, sentences = before.pooled(), after.pooled(), []
    drift = measures.drift_by_feature(after, before)[0]
    if np.isfinite(drift).any():
        most = int(np.nanargmax(drift))
        sentences.append(
            f"Features drift by {np.nanmean(drift):.2f} standard deviations on average; "
            f"“{names[most]}” drifts most, by {drift[most]:.2f}."
        )
    old, new = (measures.correlation_by_feature(totals)[0] for totals in (before, after))
    change = np.abs(new - old)
    # Three standard errors, so that a few links do not make a finding.
    chance = 3 * np.sqrt(sum(1 / np.maximum(1, totals.linked_features[0, 0]) for totals in (before, after)))
    clear = change >= np.maximum(_SMALL_CORRELATION, chance)
    if clear.any():
        most = int(np.where(clear, change, 0).argmax())
        sentences.append(
            f"The correlation between linked nodes clearly changes for {clear.sum()} of {len(names)} features, "
            f"most for “{names[most]}”: from {old[most]:.2f} to {new[most]:.2f}."
        )
    return sentences


def label_mix(labels: NodeLabels, *periods: range) -> list[str]:
    """Sentences on how the classes' shares differ between two periods."""
    time, target, classes = labels.time.numpy(), labels.target.numpy(), labels.classes
    before, after = (np.bincount(target[np.isin(time, period)], minlength=len(classes)) for period in periods)
    if not (before.any() and after.any()):
        return []
    old, new = before / before.sum(), after / after.sum()
    most = int(np.abs(new - old).argmax())
    sentences = [f"Among the classes, “{classes[most]}” moves most: from {old[most]:.0%} to {new[most]:.0%} of labels."]
    if (unseen := new[before == 0].sum()) > 0:
        sentences.append(f"{unseen:.1%} of the test labels are of a class that training never sees.")
    return sentences


def outliers(groups: Contrast) -> Iterator[str]:
    """Sentences that name the group furthest from the whole."""
    for measure, values in groups.measures.items():
        if measure in (measures.SPECTRAL, measures.DRIFT):
            name, value = groups.names[np.nanargmax(values)], measure.text(np.nanmax(values))
            yield f"“{name}” has the largest {measure.name.lower()} from the whole: {value}."
