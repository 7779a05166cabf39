"""What the report on cysts says in sentences."""

from pipelines.adpkd.cysts import MAX_CYSTS
from pipelines.models.folder import Card

# The row of a card's figures that `evaluate adpkd --real-cysts --record` writes.
REAL_FIGURES = "real cysts, test"
SENSITIVITY = "Sensitivity per scan"
NO_CASES = "no cases"  # in its place, after a test without positive scans
SOLID = "Solid masses were not assessed."
PKD2 = (
    "The study is marked as ADPKD. Among patients known to have ADPKD, those with pancreatic cysts "
    "were reported to be 5.9 times more likely to have a PKD2 than a PKD1 mutation. This is no "
    "genetic diagnosis."
)


def verdict(count: int, confirmed: int) -> str:
    if not count:
        return f"No pancreatic cyst was found. This excludes nothing. {SOLID}"
    return (
        f"{count} pancreatic cyst{'s' if count > 1 else ''} found: {confirmed} confirmed in a "
        f"second plane, {count - confirmed} unconfirmed. {SOLID}"
    )


def remarks(count: int, planes: list[str], has_adpkd: bool) -> tuple[str, ...]:
    searched = f"T2 series searched: {', '.join(planes)}."
    return (searched, PKD2) if count and has_adpkd else (searched,)


def limits(
    count: int, confirmed: int, planes: list[str], doubt: str | None, card: Card
) -> tuple[str, ...]:
    lines = ["Solid masses and the ducts were not assessed on MR."]
    if doubt:
        lines.append(f"Part of the gland may have been missed: {doubt}.")
    if count > confirmed:
        only = "; no second plane could be searched" if len(set(planes)) == 1 else ""
        lines.append(f"An unconfirmed cyst was seen in one plane only{only}.")
    if count > MAX_CYSTS:
        lines.append(f"Only the largest {MAX_CYSTS} are segmented.")
    if count:
        lines.append(
            "Diameters lie within a slice. Volumes count whole slices, and so overstate a cyst "
            "that is thinner than one. Subregions are approximate."
        )
    sensitivity = card.held_out.get(REAL_FIGURES, {}).get(SENSITIVITY, NO_CASES)
    if sensitivity != NO_CASES:
        lines.append(f"On real cysts, this model's sensitivity per scan was {sensitivity}.")
    else:
        is_simulated = card.data in ("simulated", "real and simulated")
        simulated = " It learned from simulated ones." if is_simulated else ""
        lines.append(f"How many real cysts this model misses is not known.{simulated}")
    return tuple(lines)
