"""What a request may hold. Any other parameter is refused, and so is any value that pkc would have to ignore."""

import json
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from pkc.llm.engine import Engine, read_seed, read_stop
from pkc.llm.sampling import Sampling
from pkc.llm.sequence import Sequence

MOST_CHOICES = 16
MOST_ALTERNATIVES = 20
MOST_LOGPROBS = 1_100_000  # whose JSON takes about 250 MB while it is written
MOST_STOPS, LONGEST_STOP = 16, 256
COMPLETION_TOKENS, CHAT_TOKENS = 16, 4096  # by default

Stop = Annotated[str, Field(min_length=1, max_length=LONGEST_STOP)]
Tokens = Annotated[list[int], Field(fail_fast=True)]
Count = Annotated[int, Field(ge=0)]
Alternatives = Annotated[int, Field(ge=0, le=MOST_ALTERNATIVES)]


def _only(nothing: Any) -> AfterValidator:
    """Many clients send a parameter that pkc lacks, with the value that asks for nothing."""

    def check(value: Any) -> Any:
        if value != nothing:
            raise ValueError(f"pkc supports only {json.dumps(nothing)}")
        return value

    return AfterValidator(check)


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, values: Any) -> Any:
        """Clients send null for what they have not set."""
        return {name: each for name, each in values.items() if each is not None} if isinstance(values, dict) else values


class StreamOptions(_Strict):
    include_usage: bool = False


class Request(_Strict):
    model: str | None = None
    max_tokens: Count | None = None
    temperature: float = 1.0
    top_k: int | None = None
    top_p: float = 1.0
    min_p: float = 0.0
    seed: Annotated[int, Field(ge=-(2**63), lt=2**64)] | None = None
    n: Annotated[int, Field(ge=1, le=MOST_CHOICES)] = 1
    stop: Stop | Annotated[list[Stop], Field(max_length=MOST_STOPS, fail_fast=True)] = []
    ignore_eos: bool = False
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    user: str | None = None  # it names the caller, and asks for nothing
    frequency_penalty: Annotated[Any, _only(0)] = None
    presence_penalty: Annotated[Any, _only(0)] = None
    logit_bias: Annotated[Any, _only({})] = None

    def count(self) -> int:
        """Of its sequences."""
        return self.n

    def sequences(self, engine: Engine) -> list[Sequence]:
        raise NotImplementedError

    def _sequences(
        self, engine: Engine, prompts: list[list[int]], most: int | None, default: int, **options: Any
    ) -> list[Sequence]:
        """Choice i of every prompt has the seed plus i, so that a prompt's replies do not depend on the others."""
        if most is not None and (length := max(map(len, prompts))) + most > engine.context:
            raise ValueError(
                f"the prompt's {length:,} tokens and {most:,} more exceed the model's context of {engine.context:,}"
            )
        if "stream_options" in self.model_fields_set and not self.stream:
            raise ValueError("stream_options needs stream to be true")
        sampling = Sampling(self.temperature, None if self.top_k in (0, -1) else self.top_k, self.top_p, self.min_p)
        first, stop = read_seed(self.seed and self.seed % 2**64), read_stop(self.stop)
        seeds = [(first + choice) % 2**64 for choice in range(self.n)]
        most = default if most is None else most
        options["ignore_eos"] = self.ignore_eos
        made = [engine.to_draw(prompt, most, sampling, seed, stop, **options) for prompt in prompts for seed in seeds]
        if (count := sum((each.end - each.scored_from) * (each.alternatives + 1) for each in made)) > MOST_LOGPROBS:
            raise ValueError(f"a request may ask for {MOST_LOGPROBS:,} tokens and alternatives in all, got {count:,}")
        return made


class Completion(Request):
    prompt: str | Tokens | Annotated[list[str], Field(fail_fast=True)] | Annotated[list[Tokens], Field(fail_fast=True)]
    echo: bool = False
    logprobs: Alternatives | None = None
    best_of: int | None = None

    @property
    def prompts(self) -> list[Any]:
        is_one = isinstance(self.prompt, str) or not self.prompt or isinstance(self.prompt[0], int)
        return [self.prompt] if is_one else list(self.prompt)

    def count(self) -> int:
        return self.n * len(self.prompts)

    def sequences(self, engine: Engine) -> list[Sequence]:
        if self.best_of not in (None, self.n):
            raise ValueError("best_of is not supported, unless it equals n")
        prompts = [engine.prompts.encode(each) for each in self.prompts]
        options = {"scores_prompt": self.echo and self.logprobs is not None, "alternatives": self.logprobs or 0}
        return self._sequences(engine, prompts, self.max_tokens, COMPLETION_TOKENS, **options)


class TextPart(_Strict):
    type: Literal["text"]
    text: str


class Message(_Strict):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | Annotated[list[TextPart], Field(fail_fast=True)]

    def for_template(self) -> dict[str, str]:
        text = self.content if isinstance(self.content, str) else "\n".join(part.text for part in self.content)
        return {"role": "system" if self.role == "developer" else self.role, "content": text}


class Chat(Request):
    messages: Annotated[list[Message], Field(fail_fast=True)]
    max_completion_tokens: Count | None = None
    logprobs: bool = False
    top_logprobs: Alternatives = 0
    response_format: Annotated[Any, _only({"type": "text"})] = None
    tools: Annotated[Any, _only([])] = None
    tool_choice: Annotated[Any, _only("none")] = None
    store: Annotated[Any, _only(False)] = None

    def sequences(self, engine: Engine) -> list[Sequence]:
        if self.top_logprobs and not self.logprobs:
            raise ValueError("top_logprobs needs logprobs to be true")
        if len(limits := {self.max_tokens, self.max_completion_tokens} - {None}) > 1:
            raise ValueError("max_tokens and max_completion_tokens must be equal, if both are given")
        prompt = engine.prompts.encode_chat([message.for_template() for message in self.messages])
        most = next(iter(limits), None)
        return self._sequences(engine, [prompt], most, CHAT_TOKENS, alternatives=self.top_logprobs)
