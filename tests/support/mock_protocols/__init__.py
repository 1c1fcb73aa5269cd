"""A response encoder for each of the five protocols."""

from tests.support.mock_protocols.anthropic import AnthropicEncoder
from tests.support.mock_protocols.base import Token, create_signature
from tests.support.mock_protocols.gemini import GeminiEncoder
from tests.support.mock_protocols.ollama import OllamaEncoder
from tests.support.mock_protocols.openai import ChatEncoder, ResponsesEncoder

__all__ = ["RESPONSE_ENCODERS", "Token", "create_signature"]

RESPONSE_ENCODERS = {
    "openai-chat": ChatEncoder,
    "openai-responses": ResponsesEncoder,
    "anthropic": AnthropicEncoder,
    "gemini": GeminiEncoder,
    "ollama": OllamaEncoder,
}
