import codecs

import pytest

from cfgx.base.files import Files
from cfgx.base.writing import rewritten, write

TEXT = "# café\nA=1\r\nB=2\r\nC=3\r\n"


@pytest.mark.parametrize(
    ("mark", "encoding"),
    [(b"", "utf-8"), (codecs.BOM_UTF8, "utf-8"), (codecs.BOM_UTF16_BE, "utf-16-be"), (b"", "latin-1")],
)
def test_an_edit_keeps_the_encoding_and_each_line_end(tmp_path, mark, encoding):
    path = tmp_path / "run.sh"
    path.write_bytes(mark + TEXT.encode(encoding))
    write([rewritten(str(path), Files().read(str(path)).text.replace("B=2", "B=4"))])
    assert path.read_bytes() == mark + TEXT.replace("B=2", "B=4").encode(encoding)


def test_an_edit_goes_through_a_link(tmp_path):
    (tmp_path / "real.sh").write_text("A=1\n")
    (tmp_path / "link.sh").symlink_to("real.sh")
    write([rewritten(str(tmp_path / "link.sh"), "A=2\n")])
    assert (tmp_path / "link.sh").is_symlink()
    assert (tmp_path / "real.sh").read_text() == "A=2\n"
