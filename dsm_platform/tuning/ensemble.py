"""The final ensemble, which combines its models' outputs into one prediction in native form."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from dsm_platform.arrays import FloatArray
from dsm_platform.tuning.configs import Config
from dsm_platform.tuning.response import Correction, Response, parse_response


@dataclass(frozen=True)
class Member:
    """One configuration of an ensemble, with its blend weight and its correction."""

    config: Config
    weight: float
    correction: Correction
    fits: tuple[str, ...]
    """The artifact key of the model for each seed."""


@dataclass(frozen=True)
class Ensemble:
    """A weighted blend of members.

    `outputs` holds one (seeds, cells, outputs) array for each member, in model space.
    """

    members: tuple[Member, ...]
    response: Response

    def predict(self, outputs: Sequence[FloatArray]) -> FloatArray:
        """Return the blend of each member's mean over its seeds, in native form."""
        return self.predict_by_seed(
            [per_seed.mean(axis=0, dtype=np.float64) for per_seed in outputs]
        )

    def predict_by_seed(self, outputs: Sequence[FloatArray]) -> FloatArray:
        """Return one blend for each seed index, in native form."""
        weighted = [
            member.weight * self.response.inverse_transform(member.correction, predicted)
            for member, predicted in zip(self.members, outputs, strict=True)
        ]
        return self.response.clip_to_bounds(np.sum(weighted, axis=0))

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON-serializable form that `from_dict` reads."""
        members = [asdict(member) | {"config": member.config.to_dict()} for member in self.members]
        return {"members": members, "response": self.response.to_dict()}

    @classmethod
    def from_dict(cls, content: dict[str, Any]) -> Self:
        """Return the ensemble that `to_dict` serialized as `content`."""
        response = parse_response(content["response"])
        members = tuple(
            Member(
                Config.from_stored(**member["config"]),
                member["weight"],
                response.correction_type(**member["correction"]),
                member["fits"],
            )
            for member in content["members"]
        )
        return cls(members, response)
