"""The variants' profiles on one target, side by side."""

from typing import NamedTuple

from quantbench.schema.result import LayerTime, Profile, Result


class SideBySide(NamedTuple):
    """The profiles at one point of the sweep, by variant. fp32's comes first."""

    profiles: dict[str, Profile]

    @property
    def point(self) -> str:
        return next(iter(self.profiles.values())).describe_size()

    def rows(self) -> dict[str, list[LayerTime | None]]:
        """By layer, in running order, with one entry for each variant."""
        columns = [
            {layer.layer: layer for layer in profile.layers} for profile in self.profiles.values()
        ]
        names = dict.fromkeys(name for column in columns for name in column)
        return {name: [column.get(name) for column in columns] for name in names}


def side_by_side(result: Result, target: str) -> list[SideBySide]:
    profiles = (each for variant in result.variants for each in variant.profiles)
    return [
        SideBySide(
            {
                variant.name: profile
                for variant in result.variants
                if (profile := variant.profile_at(target, reference))
            }
        )
        for reference in dict.fromkeys(each.point for each in profiles if each.target == target)
    ]
