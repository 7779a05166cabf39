"""What pathology or follow-up showed. The table `outcomes` holds the pipelines' answers."""

from datetime import datetime

from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column

from storage.tables.core import Base, Study, now


class ClinicalOutcome(Base):
    __tablename__ = "clinical_outcomes"

    study_uid: Mapped[str] = mapped_column(ForeignKey(Study.uid), primary_key=True)
    lesion: Mapped[str] = mapped_column(primary_key=True)  # empty if it is of the whole study
    basis: Mapped[str] = mapped_column(primary_key=True)
    diagnosis: Mapped[str]
    grade: Mapped[str | None]
    size_mm: Mapped[float | None]
    # The study's, at the import. The outcome does not count while the study has another.
    patient_id: Mapped[str]
    imported: Mapped[datetime] = mapped_column(default=now)
