"""PDFs written object by object, for the forms, annotations and fonts that no library here writes."""

HELVETICA = "<</Type/Font/Subtype/Type1/BaseFont/Helvetica/Encoding/WinAnsiEncoding>>"
FORM = f"/AcroForm<</Fields[]/DA(/F 12 Tf 0 g)/DR<</Font<</F {HELVETICA}>>>>"


def stream(content, entries=""):
    return f"<<{entries}/Length {len(content)}>>\nstream\n{content}\nendstream"


def utf16(text):
    return f"<FEFF{text.encode('utf-16-be').hex()}>"


def document(
    content="BT /F 14 Tf 10 75 Td (Allergies:) Tj ET",
    *,
    font=HELVETICA,
    annotations=(),
    catalog="",
    more=(),
    size="300 100",
):
    """One page, whose size is in points. The objects in `more` are numbered from 5, and the first is the XObject /X."""
    resources = f"/Resources<</Font<</F {font}>>{'/XObject<</X 5 0 R>>' if more else ''}>>"
    listed = " ".join(f"{5 + len(more) + index} 0 R" for index in range(len(annotations)))
    objects = [
        f"<</Type/Catalog/Pages 2 0 R{catalog}>>",
        "<</Type/Pages/Kids[3 0 R]/Count 1>>",
        f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 {size}]/Contents 4 0 R{resources}/Annots[{listed}]>>",
        stream(content),
        *more,
        *(f"<</Type/Annot/F 4{each}>>" for each in annotations),
    ]
    text, table = "%PDF-1.7\n", "0000000000 65535 f \n"
    for number, each in enumerate(objects, 1):
        table += f"{len(text):010} 00000 n \n"
        text += f"{number} 0 obj\n{each}\nendobj\n"
    count = len(objects) + 1
    text += f"xref\n0 {count}\n{table}trailer\n<</Size {count}/Root 1 0 R>>\nstartxref\n{len(text)}\n%%EOF\n"
    return text.encode("latin-1")


def appearance(text):
    entries = f"/Subtype/Form/BBox[0 0 140 30]/Resources<</Font<</F {HELVETICA}>>>>"
    return stream(f"BT /F 18 Tf 2 8 Td ({text}) Tj ET", entries)


def field(value, entries="/T(allergy)", left=10):
    return f"/Subtype/Widget/FT/Tx/DA(/F 18 Tf 0 g)/Rect[{left} 20 {left + 140} 50]/V{utf16(value)}{entries}"


def cid_font(name, encoding, ordering, entries="", descendant=""):
    """A CID font that is not embedded."""
    info = f"/CIDSystemInfo<</Registry(Adobe)/Ordering({ordering})/Supplement 1>>"
    descriptor = f"/FontDescriptor<</Type/FontDescriptor/FontName/{name}/Flags 32>>"
    inner = f"<</Type/Font/Subtype/CIDFontType2/BaseFont/{name}{info}{descriptor}{descendant}>>"
    return f"<</Type/Font/Subtype/Type0/BaseFont/{name}/Encoding/{encoding}/DescendantFonts[{inner}]{entries}>>"


def to_unicode(codes):
    """A font's map from its codes, in hex, to characters."""
    pairs = " ".join(f"<{code}> <{ord(character):04X}>" for code, character in codes.items())
    return stream(f"begincmap {len(codes)} beginbfchar {pairs} endbfchar endcmap")
