"""Sentences that qualify the scores, shared by the report and the command line."""

from collections.abc import Mapping
from typing import Any

from dsm_platform.validation.headline import Headline

ESTIMATE_NAMES = {"test": "the test set", "cv": "cross-validation"}


def describe_distance_match(headline: Headline) -> str:
    """Return a caveat if the preferred estimate does not match the map's distances.

    Otherwise, return an empty string.
    """
    medians_m = headline["median_distance_m"]
    estimate = headline["estimate"]
    is_test_replaced = estimate == "cv" and "test" in medians_m
    if headline["matches_map"] is None or (headline["matches_map"] and not is_test_replaced):
        return ""
    medians = ", ".join(
        f"{medians_m[name]:,.0f} m in {label}"
        for name, label in {"map": "the map", **ESTIMATE_NAMES}.items()
        if name in medians_m
    )
    evidence = f"The median distance to the nearest training sample is {medians}."
    if headline["matches_map"]:
        return (
            "The test set does not match the distances at which the map predicts, so the headline "
            f"is from cross-validation, which does. {evidence}"
        )
    direction = "larger" if headline["is_nearer_than_map"] else "smaller"
    return (
        "No estimate matches the distances at which the map predicts, so the map's error is "
        f"unknown, and probably {direction} than in {ESTIMATE_NAMES[estimate]}. {evidence}"
    )


def describe_test_reuse(seal: Mapping[str, Any]) -> str:
    """Return a caveat if the test set of `seal` is not independent, or else an empty string."""
    causes = []
    if reasons := "; ".join(seal["reopened_because"]):
        causes.append(f"it was reopened for a new search ({reasons})")
    if openings := seal.get("earlier_openings"):
        names = dict.fromkeys(f"{entry['partition']} on {entry['time'][:10]}" for entry in openings)
        causes.append(f"the same labels were already scored as {', '.join(names)}")
    return f"The test is not independent: {', and '.join(causes)}." if causes else ""
