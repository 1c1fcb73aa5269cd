from base64 import b64encode
from io import BytesIO

from hypothesis import given, settings
from hypothesis import strategies as st
from mcp.types import AudioContent, CallToolResult, ImageContent, TextContent
from PIL import Image

from branchbook.core.messages import ToolCall
from branchbook.core.settings import Tool
from branchbook.runs.tools.mcp_conversion import MAX_RESULT_CHARACTERS, convert_result, sanitize_tool_name


def convert_content(*content, **fields):
    return convert_result(
        ToolCall(id="c", name="t", arguments={}), CallToolResult(content=list(content), **fields)
    ).result


@settings(derandomize=True, database=None, deadline=None)
@given(st.sets(st.text("a._ é1\n", max_size=4) | st.text("ab", min_size=63, max_size=70)))
def test_names_become_legal_and_stay_distinct(names):
    assert len({Tool(name=sanitize_tool_name(name)).name for name in names}) == len(names)


def test_omitted_content_gets_a_marker():
    assert convert_content(TextContent(text="x" * (MAX_RESULT_CHARACTERS + 5))).text.endswith(
        "x\n[5 more characters were left out.]"
    )
    assert "audio was left out" in convert_content(AudioContent(data="", mime_type="audio/wav")).text
    assert "image was left out" in convert_content(ImageContent(data="bm8=", mime_type="image/png")).text
    Image.new("RGB", (2, 2)).save(png := BytesIO(), "PNG")
    many = convert_content(*[ImageContent(data=b64encode(png.getvalue()).decode(), mime_type="image/png")] * 9)
    assert len(many.images) == 8 and "at most 8" in many.text


def test_structured_content_replaces_missing_text():
    assert convert_content(structured_content={"sum": 5}).text == '{"sum":5}'
    assert convert_content(TextContent(text="5"), structured_content={"sum": 5}).text == "5"
