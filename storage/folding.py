"""Names as they are searched. SQLite knows the letter case of ASCII only, so Python folds them."""

import unicodedata

from anyascii import anyascii

_APOSTROPHES = dict.fromkeys(map(ord, "'`´‘’ʻʼ′"))


def folded_name(name: str) -> str:
    """Without letter case, accents or apostrophes. A change here needs a migration."""
    # The way through upper case joins Turkish's two letters i.
    letters = unicodedata.normalize("NFKD", name.translate(_APOSTROPHES).upper().casefold())
    return "".join(map(_plain, letters)).casefold().translate(_APOSTROPHES)


def _plain(letter: str) -> str:
    """Other scripts than Latin stay, since their transliterations would join different names."""
    if unicodedata.combining(letter):
        return ""
    return anyascii(letter) if unicodedata.name(letter, "").startswith("LATIN") else letter


def words_of(search: str) -> list[str]:
    return search.replace("^", " ").replace(",", " ").replace("\0", " ").split()
