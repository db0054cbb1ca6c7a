"""Letters as content parts, and DOCX files written from XML.

LibreOffice 7.4 made the PDF and DOCX files in `FOLDER` from the .fodt files beside them, with
`soffice --headless --convert-to pdf referral.fodt`.
"""

import io
import zipfile

from tests.support import ROOT
from tests.support.media import encoded

FOLDER = ROOT / "tests/workup/media/letters"
_RELATIONSHIP = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
_TYPE = "application/vnd.openxmlformats-officedocument.wordprocessingml"
_NAMESPACES = (
    f'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main" xmlns:r="{_RELATIONSHIP}" '
    'xmlns:w14="http://schemas.microsoft.com/office/word/2010/wordml" xmlns:v="urn:schemas-microsoft-com:vml" '
    'xmlns:mc="http://schemas.openxmlformats.org/markup-compatibility/2006" '
    'xmlns:wp="http://schemas.openxmlformats.org/drawingml/2006/wordprocessingDrawing" '
    'xmlns:a="http://schemas.openxmlformats.org/drawingml/2006/main" xmlns:o="urn:schemas-microsoft-com:office:office" '
    'xmlns:c="http://schemas.openxmlformats.org/drawingml/2006/chart" '
    'xmlns:m="http://schemas.openxmlformats.org/officeDocument/2006/math"'
)


def file_part(data, name=None, kind=None):
    """Without a MIME type in `kind`, the data is bare base64."""
    payload = f"data:{kind};base64,{encoded(data)}" if kind else encoded(data)
    return {"type": "file", "file": {"file_data": payload} | ({"filename": name} if name else {})}


def saved_part(name):
    return file_part((FOLDER / name).read_bytes(), name)


def zipped(files):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()


def run(text, look=""):
    return f'<w:r><w:rPr>{look}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'


def paragraph(*content, settings=""):
    """Any content that is not XML is wrapped in a run."""
    runs = "".join(each if each.startswith("<") else run(each) for each in content)
    return f"<w:p><w:pPr>{settings}</w:pPr>{runs}</w:p>"


def docx(body, **parts):
    """Each part's name, such as `footnotes` or `header1`, is also the id of its relationship."""
    kinds = {name: name.rstrip("0123456789") for name in parts}
    types = {"document": "document.main", **kinds}
    roots = {"header": "hdr", "footer": "ftr"}

    def relationships(targets):
        listed = "".join(
            f'<Relationship Id="{name}" Type="{_RELATIONSHIP}/{kind}" Target="/word/{name}.xml"/>'
            for name, kind in targets.items()
        )
        return f'<Relationships xmlns="http://schemas.openxmlformats.org/package/2006/relationships">{listed}</Relationships>'

    def xml(root, content):
        return f"<w:{root} {_NAMESPACES}>{content}</w:{root}>"

    overrides = "".join(
        f'<Override PartName="/word/{name}.xml" ContentType="{_TYPE}.{kind}+xml"/>' for name, kind in types.items()
    )
    return zipped(
        {
            "[Content_Types].xml": (
                f'<Types xmlns="http://schemas.openxmlformats.org/package/2006/content-types">{overrides}</Types>'
            ),
            "_rels/.rels": relationships({"document": "officeDocument"}),
            "word/_rels/document.xml.rels": relationships(kinds),
            "word/document.xml": xml("document", f"<w:body>{body}</w:body>"),
            **{f"word/{name}.xml": xml(roots.get(kind, kind), parts[name]) for name, kind in kinds.items()},
        }
    )
