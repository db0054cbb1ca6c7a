"""Fixed limits. The limits that an operator can change are in `workup.system.settings`."""

MESSAGES = 1_000
NEW_TOKENS = 32_768
REASONING_TOKENS = 16_384
STOP_STRINGS = 16
STOP_LENGTH = 256
CHOICES = 1_000
CHOICE_LENGTH = 1_000
# The characters in one quote.
QUOTE_LENGTH = 1_000
# The characters in all the texts that one job may quote.
QUOTE_SOURCES = 1_000_000
# The locations listed for all the quotes in one result.
QUOTE_PLACES = 20_000
# The characters in all the answers that one result repeats for its quotes from questions.
QUOTE_ANSWERS = 2_000_000
LIST_ENTRIES = 200_000
LIST_MATCHES = 20
REASON_LENGTH = 2_000
PATIENT_FIELD_LENGTH = 256
NOTE_TEMPLATE_LENGTH = 100_000
FHIR_ANSWER_BYTES = 64 << 20
# The turns of an interview, the items of a stage with `for_each`, and the current jobs of one work-up.
TURNS = 100
FAN_OUT = 64
WORKUP_JOBS = 256
ANSWER_LENGTH = 20_000
TOOLS = 128
LOGIT_BIASES = 1_024
TOP_LOGPROBS = 20
SCHEMA_BYTES = 65_536
SCHEMA_DEPTH = 32
BODY_DEPTH = 64
# As a multiple of the limit on a request's body. Evidence also holds what the stage file and earlier stages added.
EVIDENCE_BODIES = 16
# The same for a release, which holds the entries of its lists.
RELEASE_BODIES = 16
METADATA_BYTES = 16_384
# The media in one request. Each page of a PDF, and each frame taken from a video, counts as a picture.
MEDIA = 32
PICTURES = 50
MEDIA_SECONDS = 1_800
# The characters extracted from all the letters of one request.
LETTER_CHARACTERS = 200_000
# The CPU time for reading one PDF or DOCX file.
LETTER_SECONDS = 10
# The pixels in one image (enough for a 200-megapixel photo) and in one video frame (enough for 8K).
PIXELS = 210_000_000
FRAME_PIXELS = 36_000_000
# A release's files are uploaded and stored in content-addressed chunks, which the API calls pieces.
PIECE_BYTES = 4 << 20
RELEASE_PIECES = 2_048
# Keys in the database that have not been revoked.
KEYS = 10_000
# The characters in an identity provider's token, and in a person's display name.
TOKEN_LENGTH = 32_768
NAME_LENGTH = 100
# The jobs that one adapter's lineage file may list, and the pieces that the file may have.
LINEAGE_JOBS = 200_000
LINEAGE_PIECES = 4
DRIFT_WEEKS = 104
WAIT_SECONDS = 60
KEEP_ALIVE_SECONDS = 10
PAGE_SIZE = 200
# RFC 8785 writes numbers as doubles, which hold no larger integer exactly.
EXACT_INTEGER = 2**53 - 1


def owner_reserve(limit: int) -> int:
    """The share of a limit (the queue, or waiting clients) that each owner may still use when others have filled it."""
    return max(1, limit // 10)
