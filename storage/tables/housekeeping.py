"""What outlives a study in the log."""

from typing import Any

from sqlalchemy import JSON
from sqlalchemy.orm import Mapped, mapped_column

from storage.tables.core import Base


class Tombstone(Base):
    """Enough to know a purged study again. It holds no patient data, and no finding."""

    __tablename__ = "tombstones"

    study_digest: Mapped[str] = mapped_column(primary_key=True)  # of its UID
    images: Mapped[int]
    versions: Mapped[list[dict[str, Any]]] = mapped_column(JSON)
