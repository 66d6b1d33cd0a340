"""The last message of a job that leaves each member with a part of the model."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ServingCertificate:
    pem: str
