"""One lesion or duct in a radiologist's terms."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from dicom_node.results.assignment import LONG_AXIS, Subject, Term
from dicom_node.results.study_result import PipelineResult
from dicom_node.results.summary import KeyImage, Statement
from dicom_node.triage import wording
from dicom_node.triage.conclusion import Finding
from dicom_node.triage.verdicts import CYSTIC, Place
from pipelines.clinical import kyoto, staging
from pipelines.clinical.codes import AGAINST_GLAND, GREATEST
from pipelines.clinical.concerns import Answer, Criterion, Lesion, Weight
from pipelines.findings import NOT_ASSESSED

ISOATTENUATING_HU = 10  # the usual bound in the literature on PDAC
MAX_WEIGHTS = 3
# Why one of these Kyoto items was not assessed is particular to the cyst, and said nowhere else.
_EXPLAINED_ITEMS = ("nodule_5mm", "cyst_30mm", "thick_wall")
_NOUNS = {
    "solid": "solid lesion",
    "indeterminate": "indeterminate lesion (solid or cystic)",
    "cystic": "cystic lesion",
    "cystic on MR": "cyst on T2",
}
_SITES = {NOT_ASSESSED: "pancreas", "head and body and tail": "pancreatic head, body and tail"}


def printed(value: float, term: Term) -> str:
    """A reader's correction may have more decimals than the node gives."""
    number = f"{value:.{term.decimals}f}"
    unit = "degrees" if term.symbol == "deg" else term.symbol
    return f"{number if float(number) == value else f'{value:g}'} {unit}".strip()


def listed(values: Mapping[str, float], terms: Mapping[str, Term]) -> str:
    return ", ".join(f"{lower(terms[k].title)} {printed(v, terms[k])}" for k, v in values.items())


def lower(text: str) -> str:
    return text if text[:2].isupper() else text[:1].lower() + text[1:]


def upper(text: str) -> str:
    return text[:1].upper() + text[1:]


def explained(answer: Answer) -> str:
    def contribution(weight: Weight) -> str:
        value = "missing" if weight.value is None else f"{weight.value:.4g} {weight.unit}".strip()
        side = answer.positive if weight.log_odds > 0 else answer.negative
        return f"{weight.title} ({value}, towards {side})"

    text = (
        f"{answer.positive} rather than {answer.negative}, probability {answer.probability:.2f} "
        f"against a threshold of {answer.threshold:.2f}"
    )
    if weighed := [weight for weight in answer.weighed if weight.log_odds][:MAX_WEIGHTS]:
        text += f". Weighed most: {'; '.join(map(contribution, weighed))}"
    return f"{text}. Missing: {'; '.join(answer.missing)}" if answer.missing else text


@dataclass(frozen=True)
class ReportedLesion:
    """As the node found it or, with a `reading`, as the readers corrected it."""

    subject: Subject
    result: PipelineResult
    reading: Finding | None = None
    shows_class: bool = False
    is_urgent_study: bool = False  # then no interval of surveillance is suggested

    @property
    def _lesion(self) -> Lesion:
        return self.result.lesion_of(self.subject) or Lesion(label="", kind="solid")

    @property
    def image(self) -> KeyImage | None:
        return self._place.image if self._place else self.result.key_images.get(self._lesion.label)

    @property
    def _place(self) -> Place | None:
        return self.reading.verdict.place if self.reading else None

    @property
    def _assessments(self) -> dict[str, str]:
        return self.result.assessments.get(self._lesion.label, {})

    @property
    def _corrected(self) -> Collection[str]:
        return self.reading.verdict.measurements if self.reading else ()

    @property
    def _is_staged(self) -> bool:
        is_cyst = self.reading is not None and self.reading.verdict.diagnosis in CYSTIC
        return self.subject.kind in ("solid", "indeterminate") and not is_cyst

    def headline(self) -> str:
        """Once it is read, the verdict says what kind it is."""
        values, terms, kind = self.subject.measurements, self.subject.terms, self.subject.kind
        words = [printed(values[LONG_AXIS], terms[LONG_AXIS])] if LONG_AXIS in values else []
        if kind == "solid" and (hu := values.get(AGAINST_GLAND.key)) is not None:
            prefix = "iso" if abs(hu) < ISOATTENUATING_HU else "hypo" if hu < 0 else "hyper"
            words.append(f"{prefix}attenuating")
        words.append("lesion" if self.reading else _NOUNS[kind])
        site = self._assessments.get("subregion", NOT_ASSESSED)
        site = (self._place and self._place.part) or site
        words.append(f"in the {_SITES.get(site, f'pancreatic {site}')}")
        return upper(" ".join(words))

    def gravest_facts(self) -> list[str]:
        """What follows the headline in the impression."""
        facts = self._staging() if self._is_staged else []
        for grade in kyoto.ITEMS:
            present = [c for c in self._criteria("present") if c.grade == grade]
            if present:
                facts.append(f"Kyoto 2024 {grade}: {'; '.join(lower(c.title) for c in present)}")
        if self.shows_class and (classed := self.subject.classification):
            doubt = "" if classed.validated else ", by a classifier NOT validated on patients"
            facts.append(f"Classed as {classed.cyst_class}, likeliest {classed.diagnosis}{doubt}")
        if self._assessments.get("confirmation") == "unconfirmed" and not self.reading:
            facts.append("Unconfirmed: it was seen in one plane only")
        return facts

    def details(self) -> Statement:
        values, answers = self.subject.measurements, self._assessments
        sizes = {k: v for k, v in values.items() if k not in staging.CONTACT_KEYS}
        lines = [listed(sizes, self.subject.terms) or "not measured"]
        lines += self._sources(sizes)
        # A corrected size leaves the other diameters, and so the class by size, in doubt.
        is_resized = LONG_AXIS in self._corrected or GREATEST.key in self._corrected
        if self._is_staged and "t_class" in answers and not is_resized:
            lines.append(f"{answers['t_class']} by size alone. Upstream atrophy was not assessed")
        if "calcification" in answers:
            lines.append(f"Calcification: {answers['calcification']}")
        if "seen_in" in answers:
            lines.append(f"Plane: {answers['seen_in']}")
        lines += self._kyoto()
        if self.shows_class and (classed := self.subject.classification):
            lines += [upper(explained(answer)) for answer in classed.answers]
        return Statement(label=self.subject.label, sentences=lines, image=self.image)

    def _sources(self, keys: Collection[str]) -> list[str]:
        if not (reading := self.reading):
            return []
        typed = [k for k in keys if any(k in own.measurements for _, own in reading.opinions)]
        lines = [f"{self.subject.terms[k].title} {wording.source_of(reading, k)}" for k in typed]
        if set(keys) - {*typed, *self._corrected}:
            lines.append(f"{'The other' if typed else 'These'} values are the AI's")
        return lines

    def vessels(self) -> Statement | None:
        if not self._is_staged:
            return None
        degrees, at_least = staging.contacts_in(self.subject.measurements)
        lines = self._contacts()
        groups = {
            "no contact with": [name for name, angle in degrees.items() if not angle],
            "not assessed:": [name for name in staging.DECISIVE if name not in degrees | at_least],
        }
        lines += [f"{words} {', '.join(names)}" for words, names in groups.items() if names]
        categories = (f"{name} {self._category(name)}" for name in staging.CATEGORIES)
        lines.append(
            f"on vessel contact alone, with metastases not assessed: {'; '.join(categories)}"
        )
        first, *rest = lines
        return Statement(
            label=f"Vessels at {lower(self.subject.label)}", sentences=[first, *map(upper, rest)]
        )

    def comparison(self) -> Statement | None:
        if not (growth := self.subject.growth):
            return None
        lines = [str(growth)]
        if self.reading and LONG_AXIS in self._corrected:
            lines.append(f"The present size is {wording.source_of(self.reading, LONG_AXIS)}")
        return Statement(label=f"{self.subject.label}, against an earlier study", sentences=lines)

    def _category(self, guideline: str) -> str:
        if any(key in staging.CONTACT_KEYS for key in self._corrected):
            contacts = staging.contacts_in(self.subject.measurements)
            return staging.category(guideline, *contacts) or NOT_ASSESSED
        return self._assessments.get(guideline.lower(), NOT_ASSESSED)

    def _staging(self) -> list[str]:
        contacts = "; ".join(self._contacts())
        if (category := self._category("NCCN")) == NOT_ASSESSED:
            verdict = "resectability and metastases were not assessed"
        else:
            verdict = f"{category} by NCCN, on vessel contact alone; metastases were not assessed"
        return [upper(line) for line in (contacts, verdict) if line]

    def _contacts(self) -> list[str]:
        """Abutment is up to 180 degrees, and encasement more, as in the SAR/APA template."""
        degrees, at_least = staging.contacts_in(self.subject.measurements)
        unnamed = self._unnamed_contacts()
        angles = degrees | at_least | unnamed
        return [
            f"{name} {'encasement' if angle > staging.ENCASED_ABOVE_DEG else 'abutment'}, "
            f"{'at least ' if name in at_least else ''}{angle:g} degrees"
            f"{' (counted in no category)' if name in unnamed else ''}"
            for name, angle in sorted(angles.items(), key=lambda item: -item[1])
            if angle
        ]

    def _unnamed_contacts(self) -> dict[str, float]:
        """Where the most with any artery, or any vein, is more than with each that has a name."""
        unnamed = {}
        for kind, names in staging.BY_KIND.items():
            key, values = staging.CONTACTS[kind].key, self.subject.measurements
            # Correcting a named vessel leaves the node's angle behind, which is no other vessel's.
            if self.reading and key not in self._corrected:
                values = self.reading.proposed.measurements
            degrees, at_least = staging.contacts_in(values)
            if values.get(key, 0) > max((degrees | at_least).get(name, 0) for name in names):
                unnamed[f"unnamed {kind}"] = values[key]
        return unnamed

    def _criteria(self, status: str) -> list[Criterion]:
        return [item for item in self.subject.criteria if item.status == status]

    def _kyoto(self) -> list[str]:
        present = self._criteria("present")
        lines = [f"Kyoto 2024 {c.grade}: {lower(c.title)} ({c.basis})" for c in present]
        size_mm = self.subject.measurements.get(LONG_AXIS)
        is_small = any(item.key == "cyst_30mm" for item in self._criteria("absent"))
        if size_mm and is_small and not (present or self.reading or self.is_urgent_study):
            lines.append(
                "Only for a presumed branch-duct IPMN that has none of the items not assessed, "
                f"Kyoto 2024 suggests imaging {kyoto.surveillance(size_mm)}"
            )
        for status in ("absent", NOT_ASSESSED):
            if items := self._criteria(status):
                lines.append(f"Kyoto 2024, {status}: {'; '.join(map(_item, items))}")
        return lines


def _item(item: Criterion) -> str:
    is_explained = item.status == NOT_ASSESSED and item.key in _EXPLAINED_ITEMS
    return f"{lower(item.title)} ({item.basis})" if is_explained else lower(item.title)
