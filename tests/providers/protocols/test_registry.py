"""Protocols and back ends are selected by data, so adding one changes no other source file."""

import ast
from typing import get_args

import pytest

from branchbook.core.messages import ProtocolName
from branchbook.providers.protocols.registry import create_decoder, encode_request, get_protocol_spec
from tests.providers.protocols.request_fixtures import build_model, build_request
from tests.support import ROOT

PROTOCOL_NAMES = get_args(ProtocolName)


@pytest.mark.parametrize("protocol", PROTOCOL_NAMES)
def test_a_registered_protocol_has_a_spec_an_encoder_and_a_decoder(protocol):
    call_request = build_request(build_model(protocol))
    assert encode_request(call_request).path.startswith(get_protocol_spec(protocol).version_prefix + "/")
    assert protocol.replace("-", "_") in type(create_decoder(call_request)).__module__


def test_no_source_file_branches_on_a_protocol_name_or_the_built_in_provider():
    violations = []
    for path in (*ROOT.glob("engine/**/*.py"), *ROOT.glob("app/**/*.py")):
        source = path.read_text("utf-8")
        if '"builtin"' in source:
            violations.append(f"{path}: builtin")
        for node in ast.walk(ast.parse(source)) if "protocol" in source else ():
            if isinstance(node, ast.Compare | ast.Match):
                subject = node.left if isinstance(node, ast.Compare) else node.subject
                constants = {child.value for child in ast.walk(node) if isinstance(child, ast.Constant)}
                if ast.unparse(subject).endswith("protocol") and constants & set(PROTOCOL_NAMES):
                    violations.append(f"{path}:{node.lineno}")
    assert violations == []
