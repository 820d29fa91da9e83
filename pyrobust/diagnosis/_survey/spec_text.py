"""Writes the spec that a survey's ordinary samples match."""

from __future__ import annotations

from collections.abc import Sequence

from pyrobust.diagnosis._survey.measure import EACH, Path
from pyrobust.diagnosis._survey.outliers import Profile
from pyrobust.diagnosis._survey.totals import key_text


def spec_text(profiles: Sequence[Profile]) -> str | None:
    """An expression that needs only ``from pyrobust import spec``."""
    by_path = {profile.path: profile for profile in profiles}
    return _text(by_path, (), "") if () in by_path else None


def _text(profiles: dict[Path, Profile], path: Path, indent: str) -> str:
    profile, inner = profiles[path], indent + "    "
    kinds = profile.kinds
    usual = profile.field.count - sum(outlier.count for outlier in profile.outliers)
    steps = [other[-1] for other in profiles if other and other[:-1] == path]
    parts = {
        step: _text(profiles, (*path, step), inner)
        for step in steps
        if step != EACH and profiles[(*path, step)].field.count >= usual
    }
    if parts and all(isinstance(step, str) for step in parts):
        lines = [f"{inner}{key_text(step)}: {text},\n" for step, text in parts.items()]
        return f"{{\n{''.join(lines)}{indent}}}"
    if parts and len(kinds) == 1:  # tuples, all of one length
        lines = [f"{inner}{text},\n" for text in parts.values()]
        return f"(\n{''.join(lines)}{indent})"
    if kinds == ["list"] and EACH in steps:
        return f"spec.Each({_text(profiles, (*path, EACH), indent)})"
    if kinds in (["str"], ["bytes"], ["list"]):
        return kinds[0]
    has_other = any(shape is None and kind in kinds for kind, shape, _ in profile.field.rows)
    return "None" if has_other else _array_text(profile)


def _array_text(profile: Profile) -> str:
    kinds, shape = profile.kinds, profile.shape
    words = ["None" if shape is None else f'"{" ".join(map(str, shape))}"']
    if all(kind.startswith(("int", "uint", "float", "bfloat", "bool")) for kind in kinds):
        names = ", ".join(f'"{kind}"' for kind in kinds)
        words.append(f"dtype={names}" if len(kinds) == 1 else f"dtype=({names})")
        if profile.is_finite and any("float" in kind for kind in kinds):
            words.append("finite=True")
    varies = any(isinstance(size, str) for size in shape or ())
    if varies and not profile.may_be_empty:
        words.append("nonempty=True")
    return f"spec.Array({', '.join(words)})"
