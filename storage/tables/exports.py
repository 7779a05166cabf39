"""The studies that went into training datasets."""

from datetime import datetime

from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column

from storage.tables.core import Base, Study, now


class ExportedStudy(Base):
    """Only ever added. A study gets a further row if its patient's pseudonym or split changes."""

    __tablename__ = "exported_studies"

    id: Mapped[int] = mapped_column(primary_key=True)
    study_uid: Mapped[str] = mapped_column(ForeignKey(Study.uid), index=True)
    patient_id: Mapped[str]  # then, and folded; the study's may since have been corrected
    pseudonym: Mapped[str]
    split: Mapped[str]
    at: Mapped[datetime] = mapped_column(default=now)
