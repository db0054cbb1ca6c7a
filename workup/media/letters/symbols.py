"""Maps the codes of symbol fonts to Unicode. For example, "m" in the Symbol font is the μ of μg."""

# ruff: noqa: RUF001
import string
from functools import cache

UNKNOWN = "[symbol]"

_SYMBOL = {
    **{ord(same): same for same in " !#%&()+,./:;<=>?[]_{|}" + string.digits},
    **dict(zip(map(ord, string.ascii_uppercase), "ΑΒΧΔΕΦΓΗΙϑΚΛΜΝΟΠΘΡΣΤΥςΩΞΨΖ", strict=True)),
    **dict(zip(map(ord, string.ascii_lowercase), "αβχδεφγηιϕκλμνοπθρστυϖωξψζ", strict=True)),
    **dict(zip(range(0xAB, 0xBC), "↔←↑→↓°±″≥×∝∂•÷≠≡≈", strict=True)),
    **{0x2A: "*", 0x2D: "-", 0x5C: "∴", 0x7E: "~", 0xA2: "′", 0xA3: "≤", 0xA5: "∞", 0xC6: "∅", 0xD6: "√", 0xD7: "·"},
    **{0xD2: "®", 0xD4: "™", 0xDD: "⇑", 0xDE: "⇒", 0xDF: "⇓", 0xE2: "®", 0xE4: "™"},
}
_WINGDINGS = {
    **dict.fromkeys([0x6F, 0x70, 0x71, 0x72, 0xA8], "☐"),
    **dict.fromkeys([0x6C, 0x75, 0x76, 0x77, 0x9F, 0xA7, 0xD8], "•"),
    **dict(zip([0xDF, 0xE0, 0xE1, 0xE2, 0xE7, 0xE8, 0xE9, 0xEA], "←→↑↓←→↑↓", strict=True)),
    **{0x20: " ", 0x28: "☎", 0x2A: "✉", 0x6D: "○", 0x6E: "■", 0x78: "☒", 0xA1: "○", 0xA4: "◉"},
    **{0xFB: "✗", 0xFC: "✓", 0xFD: "☒", 0xFE: "☑"},
}
_WINGDINGS_2 = {0x20: " ", 0x4F: "✗", 0x50: "✓", 0x51: "☒", 0x52: "☑", 0x53: "☒", 0x54: "☒", 0xA3: "☐"}
# LibreOffice's OpenSymbol uses Unicode, but also substitutes for the other fonts under their codes. These are the codes
# for which letters use only one of those fonts.
_OPEN_SYMBOL = {
    **{code: _SYMBOL[code] for code in (0x20, 0x61, 0x62, 0x67, 0x6D, 0xAD, 0xAE, 0xAF, 0xB0, 0xB1, 0xB3, 0xB4, 0xB7)},
    **{code: _WINGDINGS[code] for code in (0x6F, 0xA7, 0xA8, 0xD8, 0xE0, 0xFB, 0xFC, 0xFD, 0xFE)},
}
# The first of these that occurs in a font's name applies.
_FONTS: dict[str, dict[int, str]] = {
    "opensymbol": _OPEN_SYMBOL,
    "wingdings2": _WINGDINGS_2,
    "wingdings3": {},
    "wingdings": _WINGDINGS,
    "webdings": {},
}


def is_private_use(character: str) -> bool:
    """Whether it is in Unicode's private use area, where only the font says what a code means."""
    return "\ue000" <= character <= "\uf8ff"


@cache
def _table(font: str) -> dict[int, str] | None:
    """None for a text font. In a PDF, the name may begin with a subset's tag and a plus sign."""
    name = font.rpartition("+")[2].lower().replace(" ", "").replace("-", "")
    if name in ("symbol", "symbolmt") or name.startswith("standardsymbols"):
        return _SYMBOL
    return next((table for known, table in _FONTS.items() if known in name), None)


def is_symbol_font(font: str) -> bool:
    return _table(font) is not None


def to_unicode(text: str, font: str) -> str:
    """Programs store a symbol font's code either unchanged or with 0xF000 added."""
    table = _table(font)

    def sign(character: str) -> str:
        if is_private_use(character):
            return (table or {}).get(ord(character) - 0xF000, UNKNOWN)
        if table is None or table is _OPEN_SYMBOL or character.isspace() or character > "\xff":
            return character
        return table.get(ord(character), UNKNOWN)

    return text if table is None and text.isascii() else "".join(map(sign, text))
