"""A fingerprint of which ids and labels stood in which slot of which step."""

import hashlib
from dataclasses import dataclass

import google_crc32c
import numpy as np

from reshuffle.data.orders.slots import BatchIds


@dataclass
class OrderDigest:
    """Running checksums, which ignore how the steps were chunked and what padded slots hold.

    They catch accidents, such as changed data, and are no proof against forgery.
    """

    steps: int = 0
    ids: int = 0
    labels: int = 0

    def add(self, batches: BatchIds) -> None:
        if batches.first_step != self.steps:
            raise ValueError(f"Steps must come in order: expected {self.steps}, but got {batches.first_step}.")
        ids, labels, filled = batches.ids, batches.labels, batches.slots.filled
        if not filled.all():
            ids, labels = np.where(filled, ids, -1), np.where(filled, labels, 0)
        self.steps += len(filled)
        self.ids = google_crc32c.extend(self.ids, np.asarray(ids, "<i8").tobytes())
        self.labels = google_crc32c.extend(self.labels, np.asarray(labels, "<f4").tobytes())

    def hex(self) -> str:
        return hashlib.blake2b(f"{self.steps},{self.ids},{self.labels}".encode(), digest_size=8).hexdigest()
