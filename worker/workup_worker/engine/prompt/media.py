"""Puts a chat's media into its prompt.

While the chat is reshaped for its template, a placeholder stands in the text for each attachment. Images and audio then
go through the model's processor, and prompt embeddings take the place of tokens.
"""

import re
import secrets
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from workup.errors import JobError
from workup.system import Settings
from workup.types import Letter, MediaKind, MediaPart, Message, hash_structure
from workup_worker.engine.failures import is_out_of_memory
from workup_worker.engine.prompt import embeddings
from workup_worker.engine.prompt.templates import ChatTemplate
from workup_worker.engine.prompt.turns import Turn
from workup_worker.engine.sequence import Prompt
from workup_worker.engine.types import Media

# How a prompt's text shows embeddings.
_EMBEDDINGS_TEXT = "<prompt_embeds>"
# Audio that is longer than this is tested for whether the processor reads it to its end.
_UNTRUNCATED_AUDIO_SECONDS = 5


class MediaProcessor:
    """Knows which kinds of media the model takes, and runs its processor on them."""

    def __init__(self, settings: Settings, width: int, processor: Any = None) -> None:
        """`width` is the width of the model's embeddings, and `processor` is the processor from transformers."""
        self.settings, self.width, self._processor = settings, width, processor
        self._audio_processor = getattr(processor, "feature_extractor", None) or getattr(
            processor, "audio_processor", None
        )
        self.audio_rate: int = getattr(self._audio_processor, "sampling_rate", 0)
        self._lock = threading.Lock()

    def kinds(self, template: ChatTemplate) -> list[MediaKind]:
        takes_images = hasattr(self._processor, "image_processor") and template.shows_part(_part("image"))
        takes_audio = bool(self.audio_rate) and template.shows_part(_part("audio"))
        found: dict[MediaKind, bool] = {
            "image": takes_images,
            "pdf": takes_images,
            "video": takes_images,
            "audio": takes_audio,
            "embeddings": True,
        }
        return [kind for kind, taken in found.items() if taken]

    def process(self, text: str, pictures: list[Any], sounds: list[np.ndarray]) -> dict[str, Any]:
        made = self._call(text, pictures, sounds)
        for place, sound in enumerate(sounds):
            # Many processors silently drop everything after 30 seconds. If so, changing the end of the audio does not
            # change their output.
            if len(sound) > _UNTRUNCATED_AUDIO_SECONDS * self.audio_rate:
                other, end = sound.copy(), self.audio_rate // 10
                other[-end:] += np.sin(np.arange(end), dtype=np.float32)
                again = self._call(text, pictures, [*sounds[:place], other, *sounds[place + 1 :]])
                if all(np.array_equal(made[name], again[name]) for name in made):
                    seconds = len(sound) / self.audio_rate
                    message = f"This model would ignore the end of {seconds:.1f} seconds of audio. Send it in parts."
                    raise JobError("media_too_large", message)
        return made

    def _call(self, text: str, pictures: list[Any], sounds: list[np.ndarray]) -> dict[str, Any]:
        given = {"images": [pictures]} if pictures else {}
        given |= {"audio": sounds, "sampling_rate": self.audio_rate} if sounds else {}  # type: ignore[dict-item]
        options = {**self.settings.processor_options, "add_special_tokens": False, "return_tensors": "pt"}
        try:
            with self._lock:
                return dict(self._processor(text=[text], **given, **options))
        except Exception as error:
            if is_out_of_memory(error):
                raise
            raise JobError(
                "invalid_media", f"The model's processor refuses these media ({type(error).__name__})."
            ) from None


class ChatMedia:
    """The media of one chat, decoded."""

    def __init__(self, media_processor: MediaProcessor, media: list[MediaPart], letters: list[Letter]) -> None:
        """The `letters` have already become text, but an error message counts them when it numbers the attachments."""
        # A model that is given only text needs none of the decoders' libraries.
        from workup.media import request as files

        files.check(media, media_processor.settings)
        self._media_processor, self._placeholder = media_processor, secrets.token_hex(16)
        self._tensors = [embeddings.read(each, media_processor.width) for each in media if each.kind == "embeddings"]
        if 0 < len(self._tensors) < len(media):
            raise JobError("unsupported_media", "Prompt embeddings cannot be combined with other media.")
        taken = {letter.attachment - 1 for letter in letters}
        places = [place for place in range(len(media) + len(letters)) if place not in taken]
        self._decoded = [
            files.decode(place, each, media_processor.settings, media_processor.audio_rate)
            for place, each in zip(places, () if self._tensors else media, strict=False)
        ]

    def with_placeholders(self, messages: list[Message]) -> list[Message]:
        mark = {"type": "text", "text": self._placeholder}
        return [
            message.model_copy(update={"content": [part if part["type"] == "text" else mark for part in parts]})
            if isinstance(parts := message.content, list)
            else message
            for message in messages
        ]

    def with_media_parts(self, turns: list[Turn]) -> list[Turn]:
        """Replaces the placeholders of images and audio with content parts. The placeholders of embeddings stay."""
        if self._tensors:
            return turns
        waiting = iter(self._decoded)

        def parts_of(piece: str) -> list[dict[str, Any]]:
            if piece != self._placeholder:
                return [{"type": "text", "text": piece}] if piece else []
            return [_part("image")] * len(next(waiting).pictures) or [_part("audio")]

        def with_parts(turn: Turn) -> Turn:
            content = turn.get("content") or ""
            texts = [content] if isinstance(content, str) else [part["text"] for part in content]
            pieces = [piece for text in texts for piece in re.split(f"({self._placeholder})", text)]
            parts = [part for piece in pieces for part in parts_of(piece)]
            return {**turn, "content": parts} if self._placeholder in pieces else turn

        return list(map(with_parts, turns))

    def prompt(self, opening: list[int], text: str, encode: Callable[[str], list[int]]) -> Prompt:
        """`text` is what the template wrote, and `opening` a BOS that goes before it, if any."""
        if self._tensors:
            return splice_embeddings(opening, text.split(self._placeholder), self._tensors, encode)
        pictures = [picture for each in self._decoded for picture in each.pictures]
        sounds = [np.frombuffer(each.samples, np.float32) for each in self._decoded if not each.pictures]
        inputs = self._media_processor.process(text, pictures, sounds)
        digest = hash_structure([each.sha256() for each in self._decoded])
        return Prompt(text, inputs.pop("input_ids")[0].tolist(), Media(digest, inputs=inputs))


def splice_embeddings(
    opening: list[int], texts: list[str], tensors: list[Any], encode: Callable[[str], list[int]]
) -> Prompt:
    """Builds a prompt from the texts, with one tensor of embeddings between each two."""
    if len(texts) != len(tensors) + 1:
        raise JobError(
            "invalid_messages", "The model's chat template does not show each of the prompt embeddings once."
        )
    tokens, positions = opening + encode(texts[0]), list[int]()
    for tensor, text in zip(tensors, texts[1:], strict=True):
        positions += range(len(tokens), len(tokens) + len(tensor))
        tokens += [0] * len(tensor) + encode(text)
    return Prompt(_EMBEDDINGS_TEXT.join(texts), tokens, embeddings.as_media(positions, tensors))


def _part(kind: str) -> dict[str, Any]:
    """Some templates recognise a part by its type, and others by its key."""
    return {"type": kind, kind: ""}
