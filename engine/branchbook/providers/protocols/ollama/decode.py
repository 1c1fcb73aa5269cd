"""Decodes Ollama's newline-delimited JSON stream."""

from branchbook.core.base_model import Json
from branchbook.core.json_codec import read_count
from branchbook.core.usage import Usage
from branchbook.providers.protocols.decoder import Decoder
from branchbook.providers.protocols.usage_fields import UsageReport


class StreamDecoder(Decoder):
    def read_event(self, event: Json) -> None:
        if message := event.get("message"):
            self.write_inline(message.get("thinking"), message.get("content"))
            for call in message.get("tool_calls") or ():
                self.add_tool_call(call.get("id"), call["function"]["name"], call["function"].get("arguments"))
        if event.get("done"):
            self.set_response_metadata(event.get("model"), None)
            self.set_stop_reason(event.get("done_reason"))
            if raw := {name: n for name, n in event.items() if name.endswith(("_count", "_duration"))}:
                usage = Usage(
                    input_tokens=read_count(raw, "prompt_eval_count"), output_tokens=read_count(raw, "eval_count")
                )
                self.set_usage(UsageReport(usage), raw, is_final=True)
            self.is_complete = self.is_finished = True
